//! Turns a job's processes and assignments into its claims on GPUs for one round.

use std::collections::BTreeSet;
use std::sync::Arc;

use warpwatch_model::device::Device;
use warpwatch_model::workload::Workload;

use super::held_gpu::{GpuPart, HeldGpu, RoundClaim};
use super::member::{MemberGpu, MemberProcess};
use super::span::TimeSpan;
use crate::devices::gpu_registry::GpuRegistry;

/// A process waits this long for a poll to tell its GPU, and is then counted on an unknown one.
const GPU_WAIT_SECONDS: f64 = 3.0;

#[derive(PartialEq)]
pub enum AssignedBy {
    Kubelet,
    /// Slurm names GPUs by their device nodes, and NVML may not have been polled yet.
    Slurm {
        minors: Vec<u32>,
        workload: Arc<Workload>,
    },
}

/// The GPUs that the kubelet or Slurm has given a job.
pub struct GpuAssignment {
    pub by: AssignedBy,
    /// A GPU that cannot be told is here once for each.
    pub parts: Vec<(GpuPart, Arc<Workload>)>,
    /// From its start to the latest time at which it is known to have stood.
    pub span: TimeSpan,
}

impl GpuAssignment {
    pub fn resolve_minors(&mut self, gpus: &GpuRegistry) {
        if let AssignedBy::Slurm { minors, workload } = &self.by {
            let uuid = |minor: &u32| gpus.uuid(gpus.with_minor(u8::try_from(*minor).ok()?));
            let part = |minor| (GpuPart { uuid: uuid(minor), instance: None }, workload.clone());
            self.parts = minors.iter().map(part).collect();
        }
    }
}

/// A job's entries for its GPUs.
#[derive(Default)]
pub struct HeldGpus(pub Vec<HeldGpu>);

impl HeldGpus {
    fn entry(&mut self, part: &GpuPart, workload: &Arc<Workload>) -> &mut HeldGpu {
        let index = self.0.iter().position(|gpu| gpu.part == *part).unwrap_or_else(|| {
            self.0.push(HeldGpu::new(part.clone(), workload.clone()));
            self.0.len() - 1
        });
        let gpu = &mut self.0[index];
        if gpu.claim.held.is_empty() {
            gpu.workload = workload.clone();
        }
        gpu
    }

    /// Claims the time up to `until`, and none from before `watching_since`. Returns whether a process
    /// waits with its claim for a poll to tell its GPU.
    pub fn claim<'a>(
        &mut self,
        members: impl Iterator<Item = &'a mut MemberProcess>,
        assignment: Option<&GpuAssignment>,
        TimeSpan { start: watching_since, end: until }: TimeSpan,
        gpus: &[&Device],
    ) -> bool {
        let assigned = assignment.map_or(&[][..], |assignment| &assignment.parts);
        let known_assigned =
            || assigned.iter().map(|(part, _)| part).filter(|part| part.uuid.is_some());
        let mut unknown_ordinals = BTreeSet::new();
        let can_be_told =
            gpus.iter().any(|gpu| gpu.processes.is_some()) && known_assigned().count() != 1;
        let mut awaits_poll = false;
        for member in members {
            let is_new =
                member.ending.is_none() && until - member.identity.seen_at < GPU_WAIT_SECONDS;
            if can_be_told && is_new && member.gpus.iter().any(|gpu| gpu.part.uuid.is_none()) {
                awaits_poll = true;
                continue;
            }
            let end = member.ended_at().unwrap_or(until).min(until);
            let span = TimeSpan { start: member.claimed_until.max(watching_since), end };
            member.claimed_until = member.claimed_until.max(end);
            for gpu in &member.gpus {
                // A process can only be on what its job was given.
                let fits = |part: &&GpuPart| gpu.part.uuid.is_none() || part.uuid == gpu.part.uuid;
                let is_told = gpu.part.uuid.is_some() && gpu.listing.is_some();
                let mut parts: Vec<_> =
                    known_assigned().filter(|part| !is_told && fits(part)).collect();
                if parts.len() > 1 {
                    for part in parts.into_iter().filter(|_| span.seconds() > 0.0) {
                        let entry = self.entry(part, &member.identity.workload);
                        entry.claim.activity.may_have_process = true;
                    }
                    continue;
                }
                let part = parts.pop().unwrap_or(&gpu.part);
                let reading =
                    gpus.iter().find(|gpu| gpu.identity.uuid.as_deref() == part.uuid.as_deref());
                let polled_at = reading.map(|gpu| gpu.read_at.as_secs_f64());
                let entry = self.entry(part, &member.identity.workload);
                entry.has_had_process = true;
                add_process(&mut entry.claim, member, gpu, span, polled_at);
                if part.uuid.is_none() && span.seconds() > 0.0 {
                    unknown_ordinals.insert(gpu.ordinal);
                }
            }
        }

        // Where the kubelet does not name its GPUs, those that have a process are among them.
        let in_use =
            self.0.iter().filter(|gpu| gpu.part.uuid.is_some() && !gpu.claim.used.is_empty());
        let unknown_assigned =
            assigned.len().saturating_sub(in_use.count().max(known_assigned().count()));
        let unknown_gpus = unknown_assigned.max(unknown_ordinals.len());
        if let Some(GpuAssignment { parts, span, .. }) = assignment {
            let span = TimeSpan { start: span.start.max(watching_since), end: span.end.min(until) };
            for (part, workload) in parts {
                let entry = self.entry(part, workload);
                entry.figures.is_assigned = true;
                entry.claim.held.push(span);
            }
        }
        self.0.iter_mut().for_each(|gpu| gpu.claim.unknown_gpus = unknown_gpus);
        awaits_poll
    }
}

fn add_process(
    claim: &mut RoundClaim,
    member: &MemberProcess,
    gpu: &MemberGpu,
    span: TimeSpan,
    polled_at: Option<f64>,
) {
    let is_live = member.ended_at().is_none_or(|at| at > span.end);
    let add = |sum: Option<u64>, more: Option<u64>| {
        sum.into_iter().chain(more).reduce(u64::saturating_add)
    };
    claim.held.push(span);
    claim.used.push(span);
    claim.has_process |= is_live;
    if is_live {
        claim.allocated_bytes = add(claim.allocated_bytes, gpu.live_bytes);
    }
    claim.peak_bytes = claim.peak_bytes.max(gpu.peak_bytes);

    // A poll takes a while, so only its list can show that it came before an exit.
    let outlived_poll = member.ending.is_none() || gpu.listing.is_some();
    let life = member.identity.seen_at..member.ended_at().unwrap_or(f64::MAX);
    if outlived_poll && polled_at.is_some_and(|at| life.contains(&at)) {
        let (bytes, utilization) = gpu.listing.unwrap_or_default();
        claim.listed_bytes = add(claim.listed_bytes, bytes);
        let so_far = if claim.was_polled { claim.utilization } else { Some(0.0) };
        claim.utilization = so_far.zip(utilization).map(|(sum, own)| sum + own);
        claim.was_polled = true;
    }

    let (all, own) = (&mut claim.activity, &member.activity);
    all.has_submitted |= gpu.last_submission.is_some();
    all.has_unseen_past |= own.has_unseen_past;
    if span.seconds() <= 0.0 {
        return;
    }
    all.has_traced_process |= own.has_traced_process;
    all.has_untraced_process |= own.has_untraced_process;
    all.is_stuck |= member.stuck_since.is_some();
    all.data_wait_seconds = all.data_wait_seconds.max(own.data_wait_seconds);
    all.gpu_wait_seconds = all.gpu_wait_seconds.max(own.gpu_wait_seconds);
    // A process's launches are not kept by GPU, but the time of its last work on each is.
    let run = own.launch_run.zip(gpu.last_submission);
    let run = run.map(|(run, last)| TimeSpan { start: run.start, end: run.end.min(last + 1e-3) });
    if let Some(run) = run.filter(|run| run.end >= run.start.max(span.start)) {
        all.launch_run = Some(all.launch_run.unwrap_or(run).covering(run));
        all.launches += own.launches;
    }
}
