//! Finds the jobs that were on a GPU, or had been assigned it, when it had a fault.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashSet;
use warpwatch_model::incident::HitJob;
use warpwatch_model::jobs::JobKey;
use warpwatch_model::process::{ExitStatus, ProcfsId};
use warpwatch_model::workload::{Workload, WorkloadInstance};

use super::gpu_user::{EXIT_KEPT_FOR, ExitedUser, GpuUser, gpus_in_use};
use super::surroundings::Surroundings;
use super::table::add_pid;
use crate::devices::assignments::assigned_devices;
use crate::devices::gpu_registry::GpuId;

/// A fault can end a process this long before it is reported. A process that reported success is
/// given less, and one that had a fatal error as long as it is remembered.
const REPORT_DELAY: Duration = Duration::from_secs(5);
const REPORT_DELAY_AFTER_SUCCESS: Duration = Duration::from_secs(1);
/// A list of processes that is older than this says nothing about the fault.
const OLDEST_LIST: Duration = Duration::from_secs(60);

#[derive(Default)]
struct HitJobs(BTreeMap<JobKey, HitJob>);

impl HitJobs {
    fn entry(&mut self, job: JobKey, workload: &Workload) -> &mut HitJob {
        let workload = workload.clone();
        self.0.entry(job.clone()).or_insert(HitJob { job, workload, ..HitJob::default() })
    }

    fn add_process(&mut self, user: &GpuUser, has_exited: bool) {
        let job = self.entry(user.job(), &user.workload);
        job.had_exited = has_exited && (job.had_exited || job.pids.is_empty());
        job.comm.get_or_insert_with(|| user.comm());
        add_pid(&mut job.pids, user.id.pid);
    }
}

/// `at` is on the monotonic clock.
pub fn jobs_hit(uuid: &str, at: Duration, around: &Surroundings) -> Vec<HitJob> {
    let is_on_it = |gpus: &[GpuId]| {
        gpus.iter().any(|gpu| around.gpus.uuid_or_only(*gpu).as_deref() == Some(uuid))
    };
    let mut jobs = HitJobs::default();
    // Whether these were hit is known better than NVML's lists could tell.
    let mut decided = FxHashSet::<ProcfsId>::default();
    let traced = || around.processes.iter().filter(|process| process.id.pid != 0);
    for process in traced().filter(|process| process.exited_at.is_none()) {
        if process.first_event_at <= at && is_on_it(&gpus_in_use(process)) {
            decided.insert(process.id.procfs_id());
            jobs.add_process(&GpuUser::of_traced(process), false);
        }
    }
    let just_exited: Vec<_> = traced().filter_map(ExitedUser::of).collect();
    for exit in just_exited.iter().chain(around.exits.iter()) {
        let delay = match exit.status {
            _ if exit.had_fatal_error => EXIT_KEPT_FOR,
            Some(ExitStatus::Code(0)) => REPORT_DELAY_AFTER_SUCCESS,
            _ => REPORT_DELAY,
        };
        if exit.exited_at + delay < at || exit.first_call_at > at {
            decided.insert(exit.user.id);
        } else if is_on_it(&exit.gpus) {
            decided.insert(exit.user.id);
            jobs.add_process(&exit.user, exit.exited_at <= at);
        }
    }

    let gpu = around.polls.with_uuid(uuid);
    for (index, poll) in gpu.iter().flat_map(|gpu| gpu.polls_until(at)).enumerate() {
        let is_latest = index == 0;
        if poll.read_at + if is_latest { OLDEST_LIST } else { REPORT_DELAY } < at {
            break;
        }
        for listed in poll.processes.iter().filter(|listed| decided.insert(listed.user.id)) {
            jobs.add_process(&listed.user, !is_latest);
        }
    }

    for assigned in assigned_devices(around.assignments, around.gpus).into_keys() {
        if assigned.uuid.as_deref() == Some(uuid) {
            let job = JobKey::of(&assigned.workload, &WorkloadInstance::default(), 0);
            jobs.entry(job, &assigned.workload).is_assigned = true;
        }
    }
    let minor = gpu.and_then(|gpu| gpu.identity.minor);
    for job in around.batch_jobs {
        let has_it = minor.is_some_and(|minor| job.gpu_minors.contains(&minor));
        if has_it && job.started_at <= around.clock.to_unix(at) {
            jobs.entry(job.key.clone(), &job.workload).is_assigned = true;
        }
    }
    jobs.0.into_values().collect()
}
