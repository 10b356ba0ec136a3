//! Advice on how a job ended. It rests on what was seen to happen, so a job of any length gets it.

use warpwatch_model::incident::{Incident, IncidentKind, Neighbour};
use warpwatch_model::jobs::EndingKind;

use super::job::MergedJob;
use super::row::JobAdvice;
use crate::plain_text::{bytes, duration};

/// The `CUresult`s that a kernel's own mistake causes: a bad address, an assertion, and the
/// exceptions from a stack overflow to a failed launch.
const KERNEL_MISTAKES: [i32; 8] = [700, 710, 714, 715, 716, 717, 718, 719];

pub fn ending_advice(job: &MergedJob) -> Option<JobAdvice> {
    let last = |kind| job.incidents.iter().rfind(|incident| incident.kind == kind).copied();
    match job.ending()? {
        EndingKind::OutOfMemory => out_of_memory(job, last(IncidentKind::OutOfMemory)?),
        EndingKind::FatalError => kernel_mistake(last(IncidentKind::FatalError)?),
        EndingKind::GpuFault => Some(gpu_fault(job, last(IncidentKind::GpuFault))),
        EndingKind::Hang => Some(hang(job, last(IncidentKind::Hang))),
        _ => None,
    }
}

fn held_bytes(allocated: Option<u64>, by_nvml: Option<u64>) -> u64 {
    allocated.max(by_nvml).unwrap_or(0)
}

/// Others are named only if the allocation would have fitted without them.
fn out_of_memory(job: &MergedJob, incident: &Incident) -> Option<JobAdvice> {
    let requested = incident.requested_bytes?;
    let own = held_bytes(incident.allocated_bytes, incident.memory_used_bytes);
    let is_own = |neighbour: &Neighbour| {
        let mut on_host = job.records.iter().filter(|record| record.hostname == incident.hostname);
        // A record has only its first few pids.
        let has_labels = neighbour.workload.title().is_some();
        on_host.any(|record| {
            record.pids.contains(&neighbour.pid)
                || (has_labels && record.workload == neighbour.workload)
        })
    };
    let (mut of_job, mut of_others) = (0u64, 0u64);
    for neighbour in &incident.neighbours {
        let sum = if is_own(neighbour) { &mut of_job } else { &mut of_others };
        *sum = sum.saturating_add(neighbour.held_bytes().unwrap_or(0));
    }
    let alone = own.saturating_add(requested);
    let fits_beside = |rest: u64| {
        incident.memory_total_bytes.is_some_and(|total| alone.saturating_add(rest) <= total)
    };
    // Where all of it seems to fit, some memory was not seen, and only a large holder is a cause.
    let is_cause = |held: u64, rest: u64| {
        fits_beside(rest) && (held >= requested || !fits_beside(rest.saturating_add(held)))
    };
    let asked = format!("It asked for {}", bytes(requested));
    let (kind, text) = if of_others > 0 && is_cause(of_others, of_job) {
        let text = format!(
            "{asked} while other jobs held {} of that GPU. Run it on a GPU of its own.",
            bytes(of_others)
        );
        ("memory_taken_by_others", text)
    } else if of_job > 0 && is_cause(of_job, of_others) {
        let text = format!(
            "{asked} while its own other processes held {} of that GPU. Check that each process \
             picks its own GPU, or start fewer on each.",
            bytes(of_job)
        );
        ("memory_taken_by_own_processes", text)
    } else {
        let total = incident.memory_total_bytes?;
        let held = if own > 0 { format!(" while it held {}", bytes(own)) } else { String::new() };
        let text = format!(
            "{asked}{held}, on a GPU with {}. Use a smaller batch, recompute activations, or take a \
             GPU with more memory.",
            bytes(total)
        );
        ("out_of_memory", text)
    };
    Some(JobAdvice { kind, text })
}

fn kernel_mistake(incident: &Incident) -> Option<JobAdvice> {
    let error = incident.error.as_ref().filter(|error| KERNEL_MISTAKES.contains(&error.code))?;
    let name = error.name.clone().unwrap_or(format!("error {}", error.code));
    let text = format!(
        "{} returned {name}, which is most often a mistake in an earlier kernel. Run it again with \
         CUDA_LAUNCH_BLOCKING=1, or under compute-sanitizer, to find that kernel.",
        error.call
    );
    Some(JobAdvice { kind: "kernel_error", text })
}

fn gpu_fault(job: &MergedJob, incident: Option<&Incident>) -> JobAdvice {
    let hostname = job.last_records().first().map_or("", |record| &record.hostname);
    let xid = incident.and_then(|incident| incident.xid).map(|xid| format!(" (Xid {xid})"));
    let text = format!(
        "One of its GPUs on {hostname} had a fault{} just before it ended. Submit it again, and \
         tell that host's operator.",
        xid.unwrap_or_default()
    );
    JobAdvice { kind: "gpu_fault", text }
}

fn hang(job: &MergedJob, incident: Option<&Incident>) -> JobAdvice {
    let stuck = job.gpus().map(|gpu| gpu.time_use_seconds.stuck).fold(0.0, f64::max);
    let seconds = incident.and_then(|incident| incident.duration_seconds).unwrap_or(stuck);
    let text = format!(
        "It ended while it was stuck, after {} without progress. Next time, `warpwatch why` says \
         which rank the others wait for, and a shorter timeout on its collectives frees the GPUs \
         sooner.",
        duration(seconds)
    );
    JobAdvice { kind: "hang", text }
}
