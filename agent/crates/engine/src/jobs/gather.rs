//! The first half of a round: brings the jobs' processes and assignments up to date.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;
use warpwatch_model::device::Device;
use warpwatch_model::process::ProcfsId;
use warpwatch_model::workload::DeviceAssignment;

use super::held_gpu::GpuPart;
use super::member::{MemberProcess, has_used_gpu};
use super::member_identity::MemberIdentity;
use super::table::JobTable;
use crate::clock::Clock;
use crate::devices::assignments::assigned_devices;
use crate::incidents::Incidents;
use crate::processes::process::TracedProcess;
use crate::processes::table::ProcessTable;
use crate::processes::tracker::LATE_EVENT_TIME;
use crate::shared::SharedState;

/// A process waits this long at most for its labels, and holds back the rounds meanwhile.
const LABEL_WAIT: Duration = Duration::from_millis(2500);

/// What a round reads of the rest of the engine.
pub struct RoundInputs<'a> {
    pub processes: &'a ProcessTable,
    pub gpus: &'a [&'a Device],
    pub incidents: &'a Incidents,
    /// Whether the probes are on their way, so that the time until they are on is a gap.
    pub awaits_probes: bool,
    /// This is `None` while the kubelet does not answer.
    pub assignments: Option<&'a [DeviceAssignment]>,
}

/// Returns the time up to which all that have held a GPU are known.
pub fn gather(table: &mut JobTable, inputs: &RoundInputs, shared: &SharedState) -> f64 {
    table.members().for_each(MemberProcess::begin_round);
    let mut left_out = FxHashSet::default();
    let known_until = take_traced(table, inputs.processes, &mut left_out, shared);
    take_listed(table, inputs.gpus, &left_out, shared.clock);
    table.members().for_each(|member| member.end_if_unlisted(inputs.gpus));
    table.remove_members(|member| !member.is_present && member.ending.is_none());
    if let Some(assignments) = inputs.assignments {
        take_assignments(table, assignments, inputs.gpus, shared);
    }
    for job in table.iter_mut() {
        job.note_faults(inputs.incidents);
    }
    known_until
}

/// Adds to `left_out` the processes that a GPU's list must not bring into a job either.
fn take_traced(
    table: &mut JobTable,
    processes: &ProcessTable,
    left_out: &mut FxHashSet<ProcfsId>,
    shared: &SharedState,
) -> f64 {
    let clock = shared.clock;
    let mut known_until = clock.now;
    let has_unseen_past =
        |process: &TracedProcess| process.id.start_ns < processes.tracing_since_ns;
    let mut newcomers = Vec::new();
    for process in
        processes.iter().filter(|process| process.id.pid != 0 && process.has_made_a_call())
    {
        let id = process.id.procfs_id();
        let has_work = has_used_gpu(process) || process.activity.progress.history.steps.is_some();
        if let Some(member) = table.member(id) {
            member.take_traced(process, has_unseen_past(process), shared);
        } else if awaits_labels(process, clock) {
            known_until = known_until.min(process.first_event_at);
            left_out.insert(id);
        } else if has_work && !process.is_excluded() {
            newcomers.push(process);
        } else if process.exited_at.is_some() {
            left_out.insert(id);
        }
    }
    newcomers.sort_by_key(|process| (process.id.start_ns, process.id.pid));
    for process in newcomers {
        let identity = MemberIdentity::of_traced(process, clock);
        if process.exited_at.is_some() || !identity.awaits_pod_name(clock) {
            let member = table.join(identity, has_unseen_past(process), clock);
            member.take_traced(process, has_unseen_past(process), shared);
        }
    }
    known_until.as_secs_f64()
}

/// Whether a lookup or the process's exit may still say which job it is in.
fn awaits_labels(process: &TracedProcess, clock: Clock) -> bool {
    let has_group = process.identity.process_group.is_some() || process.exited_at.is_some();
    let is_known = process.is_identified() && has_group && process.pending.is_none();
    let is_about_to_go = process.pending.is_none()
        && process.exited_at.is_some_and(|at| clock.since(at) >= LATE_EVENT_TIME);
    !is_known && !is_about_to_go && clock.since(process.first_call_at) < LABEL_WAIT
}

fn take_listed(
    table: &mut JobTable,
    gpus: &[&Device],
    left_out: &FxHashSet<ProcfsId>,
    clock: Clock,
) {
    for gpu in gpus {
        for listed in gpu.processes.iter().flatten() {
            let Some(info) = listed.info.as_ref().filter(|info| !left_out.contains(&info.id))
            else {
                continue;
            };
            if let Some(member) = table.member(info.id) {
                member.take_listed(listed, gpu);
                continue;
            }
            let identity = MemberIdentity::of_listed(info, gpu);
            if !identity.awaits_pod_name(clock) {
                table.join(identity, false, clock).take_listed(listed, gpu);
            }
        }
    }
}

fn take_assignments(
    table: &mut JobTable,
    assignments: &[DeviceAssignment],
    gpus: &[&Device],
    shared: &SharedState,
) {
    let parts =
        assigned_devices(assignments, &shared.gpus).into_iter().flat_map(|(device, count)| {
            let mut instances = gpus.iter().flat_map(|gpu| &gpu.instances);
            let mig = instances.find(|mig| mig.uuid.is_some() && mig.uuid == device.mig_uuid);
            let instance = mig.and_then(|mig| mig.gpu_instance);
            let part = GpuPart { uuid: device.uuid.map(Arc::from), instance };
            // Several shares of one GPU are still one GPU.
            let gpus = if part.uuid.is_some() { 1 } else { count as usize };
            std::iter::repeat_n((part, device.workload), gpus)
        });
    table.assign_pods(parts, shared.clock);
}
