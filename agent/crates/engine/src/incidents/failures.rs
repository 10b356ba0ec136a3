//! Makes the incident of a process that ran out of memory or lost its context, or folds it into one
//! that it repeats.

use std::time::Duration;

use warpwatch_model::cuda::{self, DRIVER};
use warpwatch_model::incident::{FailedCall, Incident, IncidentKind, Neighbour};
use warpwatch_model::units;

use super::gpu_faults::GpuFault;
use super::gpu_user::process_title;
use super::neighbours::{Neighbourhood, neighbourhood};
use super::open_failure::{OpenFailure, Shortage};
use super::surroundings::Surroundings;
use super::table::{Announcement, IncidentTable, add_pid};

const MAX_NEIGHBOURS: usize = 32;
const MAX_NEIGHBOURS_DESCRIBED: usize = 4;
const MAX_UUIDS: usize = 64;
/// Ranks that fail within this time of each other fail for one reason.
const SAME_STEP_SECONDS: f64 = 60.0;
/// A neighbour that holds less than this is no reason for an incident of its own.
const LARGE_HOLDING: u64 = 1 << 30;
/// An error this close to a fault of the GPU may be that fault's doing.
const SYMPTOM_WINDOW: Duration = Duration::from_secs(60);

/// `fault` is the latest fault of the failure's GPU.
pub fn record(
    failure: &OpenFailure,
    fault: Option<&GpuFault>,
    around: &Surroundings,
    table: &mut IncidentTable,
) {
    let new = describe(failure, fault, around);
    let Some(earlier) = table.find_repeated(&new, |old| is_repeat(old, &new, failure)) else {
        table.add(new, Announcement::Due, around.clock);
        return;
    };
    let earlier = earlier.change();
    earlier.count = earlier.count.saturating_add(new.count);
    earlier.last_timestamp_seconds = earlier.last_timestamp_seconds.max(new.last_timestamp_seconds);
    add_pid(&mut earlier.pids, failure.process.pid);
    if let Some(uuid) = new.uuid.filter(|uuid| !earlier.uuids.contains(uuid))
        && earlier.uuids.len() < MAX_UUIDS
    {
        earlier.uuids.push(uuid);
    }
}

fn is_repeat(old: &Incident, new: &Incident, failure: &OpenFailure) -> bool {
    let is_same_gpu = new.uuid.as_ref().map_or(old.uuid.is_none(), |uuid| old.uuids.contains(uuid));
    let is_another_rank = failure.is_rank
        && !old.pids.contains(&failure.process.pid)
        && new.timestamp_seconds <= old.last_timestamp_seconds + SAME_STEP_SECONDS;
    let code = |incident: &Incident| incident.error.as_ref().map(|error| error.code);
    (is_same_gpu || is_another_rank) && code(old) == code(new) && !has_new_cause(old, new)
}

/// Whether another program now holds far more than it did. Folding would hide that.
fn has_new_cause(old: &Incident, new: &Incident) -> bool {
    let is_of_victim = |one: &&Neighbour| one.workload == new.workload && one.comm == new.comm;
    let Some(largest) = new.neighbours.iter().find(|one| !is_of_victim(one)) else { return false };
    let is_alike = |one: &&Neighbour| one.workload == largest.workload && one.comm == largest.comm;
    let before = old.neighbours.iter().find(is_alike).and_then(Neighbour::held_bytes);
    largest.held_bytes().is_some_and(|now| now >= LARGE_HOLDING && now / 2 > before.unwrap_or(0))
}

fn describe(failure: &OpenFailure, fault: Option<&GpuFault>, around: &Surroundings) -> Incident {
    let OpenFailure { user, code, .. } = failure;
    let kind = match failure.shortage {
        Some(_) => IncidentKind::OutOfMemory,
        None => IncidentKind::FatalError,
    };
    let uuid = around.gpus.uuid_or_only(failure.gpu).map(|uuid| uuid.to_string());
    let place = uuid.as_ref().map(|uuid| format!(" on {}", around.polls.title(uuid)));
    let place = place.unwrap_or_default();
    let (call, name) = (failure.api.name().to_owned(), DRIVER.error_name(*code));
    let mut incident = Incident {
        last_timestamp_seconds: around.clock.to_unix(failure.last_at).as_secs_f64(),
        count: failure.count,
        uuids: uuid.iter().cloned().collect(),
        uuid,
        evidence: vec![format!("{call} returned {name}")],
        error: Some(FailedCall { call, code: *code, name: Some(name) }),
        ..user.incident(kind, around.clock.to_unix(failure.at))
    };
    match &failure.shortage {
        Some(shortage) => {
            incident.requested_bytes = shortage.requested_bytes;
            let memory =
                if shortage.is_host_memory { "the host's pinned memory" } else { "memory" };
            incident.summary = format!("{} ran out of {memory}{place}", user.title());
            let size = shortage.requested_bytes.map(size);
            incident.summary.extend(size.map(|size| format!(", asking for {size}")));
            incident.evidence.push(aftermath(failure).to_owned());
            if !shortage.is_host_memory {
                add_memory(&mut incident, shortage, neighbourhood(failure, shortage, around));
            }
        }
        None => {
            let cause = cuda::fatal_error_cause(*code).unwrap_or_default();
            incident.summary = format!("{} had a fatal error{place}: {cause}", user.title());
            incident.evidence.push("after that CUDA refuses all work in the context".to_owned());
            if let Some(fault) =
                fault.filter(|fault| fault.at.abs_diff(failure.at) <= SYMPTOM_WINDOW)
            {
                let summary = &fault.summary;
                incident.evidence.push(format!("the job may not be at fault, since {summary}"));
            }
        }
    }
    incident
}

fn aftermath(failure: &OpenFailure) -> &'static str {
    if failure.is_out_of_sight && !failure.is_certain() {
        "the agent paused or stopped just after it, so it may have missed a retry that succeeded"
    } else if failure.has_launched_since {
        "no retry succeeded soon afterwards, but the process went on launching; this is harmless \
         if a library only asked for an optional workspace"
    } else if failure.exited_at.is_some() {
        "no retry succeeded soon afterwards, and the process exited"
    } else {
        "no retry succeeded soon afterwards"
    }
}

fn size(bytes: u64) -> String {
    units::bytes(bytes as f64)
}

fn add_memory(incident: &mut Incident, shortage: &Shortage, found: Neighbourhood) {
    let Neighbourhood { victim, mut neighbours, unplaced, memory, reading_age, instance } = found;
    let title = |one: &Neighbour| {
        process_title(one.pid, one.comm.as_deref().unwrap_or_default(), &one.workload)
    };
    if let Some(largest) = neighbours.first()
        && let Some(bytes) = largest.held_bytes()
        && bytes > 0
        && bytes >= shortfall(shortage, &victim, &neighbours, memory.total_bytes) / 2
    {
        incident.summary += &format!(", while {} held {}", title(largest), size(bytes));
    }
    let evidence = &mut incident.evidence;
    evidence.extend(holding(&victim).map(|held| format!("it {held}")));
    for one in neighbours.iter().take(MAX_NEIGHBOURS_DESCRIBED) {
        let held = holding(one).unwrap_or_else(|| "held an amount that is not known".to_owned());
        evidence.push(format!("{} {held}", title(one)));
    }
    if neighbours.len() > MAX_NEIGHBOURS_DESCRIBED {
        evidence.push(format!("and {} more", neighbours.len() - MAX_NEIGHBOURS_DESCRIBED));
    }
    if let (Some(used), Some(total), Some(age)) =
        (memory.used_bytes, memory.total_bytes, reading_age)
    {
        let place =
            instance.map_or("the GPU".to_owned(), |number| format!("MIG instance {number}"));
        let (used, total, age) = (size(used), size(total), units::time(age.as_secs_f64()));
        evidence.push(format!(
            "at NVML's last poll, {age} before, {place} had {used} of {total} in use"
        ));
    }
    if incident.uuid.is_none() {
        evidence.push(
            "its GPU is not known, so the other processes on that GPU cannot be named".to_owned(),
        );
    }
    if unplaced > 0 {
        evidence.push(format!(
            "other processes that may have used that GPU, and are not listed: {unplaced}"
        ));
    }
    if shortage.is_late {
        evidence.push("the allocations were read a moment after the failed call".to_owned());
    }
    neighbours.truncate(MAX_NEIGHBOURS);
    incident.allocated_bytes = victim.allocated_bytes;
    incident.memory_used_bytes = victim.memory_used_bytes;
    incident.memory_total_bytes = memory.total_bytes;
    incident.neighbours = neighbours;
}

/// How much was lacking. Where all that is known would have fitted, some memory was not seen, and
/// all that was asked for may have been lacking.
fn shortfall(
    shortage: &Shortage,
    victim: &Neighbour,
    neighbours: &[Neighbour],
    total_bytes: Option<u64>,
) -> u64 {
    let requested = shortage.requested_bytes.unwrap_or(LARGE_HOLDING);
    let held = neighbours.iter().chain([victim]).filter_map(Neighbour::held_bytes);
    let needed = held.fold(requested, u64::saturating_add);
    let excess = total_bytes.map(|total| needed.saturating_sub(total)).filter(|bytes| *bytes > 0);
    excess.map_or(requested, |bytes| bytes.min(requested))
}

/// Gives `had allocated 40 GiB, and held 2 GiB by NVML 3 s before`.
fn holding(process: &Neighbour) -> Option<String> {
    let at_least = if process.is_partial { "at least " } else { "" };
    let allocated =
        process.allocated_bytes.map(|bytes| format!("had allocated {at_least}{}", size(bytes)));
    let reading = process.memory_used_bytes.zip(process.memory_used_age_seconds);
    let reading = reading.map(|(bytes, age)| {
        format!("held {} according to NVML {} before", size(bytes), units::time(age))
    });
    allocated.into_iter().chain(reading).reduce(|first, second| format!("{first}, and {second}"))
}
