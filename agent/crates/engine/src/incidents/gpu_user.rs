//! Who a process on a GPU is, in a form that outlives the process.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use agent_common::event::Comm;
use warpwatch_model::cuda::MemoryKind;
use warpwatch_model::incident::{Incident, IncidentKind};
use warpwatch_model::jobs::JobKey;
use warpwatch_model::losses::{Loss, Losses};
use warpwatch_model::process::{ExitStatus, ProcessInfo, ProcfsId};
use warpwatch_model::workload::{Workload, WorkloadInstance};

use crate::classified_call::Ordinal;
use crate::devices::gpu_registry::GpuId;
use crate::processes::identity::comm_label;
use crate::processes::process::TracedProcess;

/// A fault can be reported this long after it has ended a process.
pub const EXIT_KEPT_FOR: Duration = Duration::from_secs(15);
const MAX_EXITS: usize = 16_384;

#[derive(Clone)]
pub struct GpuUser {
    pub id: ProcfsId,
    comm: Option<Comm>,
    pub uid: Option<u32>,
    process_group: Option<u32>,
    pub workload: Arc<Workload>,
    instance: Arc<WorkloadInstance>,
}

impl GpuUser {
    pub fn of_traced(process: &TracedProcess) -> Self {
        let identity = &process.identity;
        Self {
            id: process.id.procfs_id(),
            comm: identity.comm,
            uid: identity.uid,
            process_group: identity.process_group,
            workload: identity.workload.clone(),
            instance: identity.instance.clone(),
        }
    }

    pub fn of_listed(info: &ProcessInfo) -> Self {
        Self {
            id: info.id,
            comm: Some(info.comm),
            uid: info.uid,
            process_group: info.process_group,
            workload: info.workload.clone(),
            instance: info.instance.clone(),
        }
    }

    pub fn comm(&self) -> String {
        comm_label(self.comm)
    }

    pub fn job(&self) -> JobKey {
        JobKey::of(&self.workload, &self.instance, self.process_group.unwrap_or(self.id.pid))
    }

    /// Incidents of one kind fold only if this is the same. Outside a pod, container or batch job,
    /// only processes of one name are taken for one job.
    pub fn fold_key(&self) -> String {
        let JobKey { kind, name } = self.job();
        let comm = if self.workload.can_recur() { self.comm() } else { String::new() };
        format!("{} {name} {comm}", <&str>::from(kind)).trim_end().to_owned()
    }

    pub fn title(&self) -> String {
        process_title(self.id.pid, &self.comm(), &self.workload)
    }

    /// An incident that has happened to this process once, with no details yet.
    pub fn incident(&self, kind: IncidentKind, unix_time: Duration) -> Incident {
        Incident {
            kind,
            timestamp_seconds: unix_time.as_secs_f64(),
            last_timestamp_seconds: unix_time.as_secs_f64(),
            count: 1,
            pid: Some(self.id.pid),
            comm: Some(self.comm()),
            workload: (*self.workload).clone(),
            job: Some(self.job()),
            uid: self.uid,
            pids: vec![self.id.pid],
            fold_key: self.fold_key(),
            ..Incident::default()
        }
    }
}

/// Gives `process 7 (python3) of job 77`.
pub fn process_title(pid: u32, comm: &str, workload: &Workload) -> String {
    let job = workload.title().map(|job| format!(" of {job}")).unwrap_or_default();
    format!("process {pid} ({comm}){job}")
}

/// Whether the process has had contexts on the device, and has released or destroyed each.
pub fn has_released(process: &TracedProcess, device: Ordinal) -> bool {
    let contexts = &process.driver.contexts;
    let is_it = |other| Some(other) == device;
    contexts.used_devices().any(is_it) && !contexts.held_devices().any(is_it)
}

/// The GPUs on which the process has a context, memory or work. One may be unknown.
pub fn gpus_in_use(process: &TracedProcess) -> Vec<GpuId> {
    // A process that a fault has hit may release all its contexts on its way out.
    let has_cleaned_up = process.driver.contexts.held_devices().next().is_none()
        && (process.exited_at.is_some() || process.activity.failures.fatal.is_some());
    let usage = process.driver.memory.usage.iter();
    let usage = usage.filter(|usage| usage.location.kind == MemoryKind::Device);
    let with_memory = usage.clone().filter(|usage| usage.live_bytes > 0);
    let devices = (process.driver.contexts.used_devices().map(Some))
        .chain(usage.map(|usage| usage.location.device))
        .chain(process.activity.last_submissions.iter().map(|(device, _)| *device))
        .filter(|device| has_cleaned_up || !has_released(process, *device))
        .chain(with_memory.map(|usage| usage.location.device));
    let mut gpus: Vec<_> = devices.map(|device| process.gpu(device)).collect();
    gpus.sort_unstable();
    gpus.dedup();
    gpus
}

/// The probes' stamp is the more exact, and is missing if the exit's event was lost.
pub fn exit_time(process: &TracedProcess) -> Option<Duration> {
    process.exit_event_at.or(process.exited_at)
}

/// A traced process that has exited.
#[derive(Clone)]
pub struct ExitedUser {
    pub user: GpuUser,
    pub gpus: Vec<GpuId>,
    pub first_call_at: Duration,
    pub exited_at: Duration,
    pub status: Option<ExitStatus>,
    pub had_fatal_error: bool,
}

impl ExitedUser {
    pub fn of(process: &TracedProcess) -> Option<Self> {
        Some(Self {
            exited_at: exit_time(process)?,
            first_call_at: process.first_event_at,
            user: GpuUser::of_traced(process),
            gpus: gpus_in_use(process),
            status: process.exit_status,
            had_fatal_error: process.activity.failures.fatal.is_some(),
        })
    }
}

/// The processes that have lately left the table of processes. The earliest comes first.
#[derive(Default)]
pub struct RecentExits(VecDeque<ExitedUser>);

impl RecentExits {
    pub fn add(&mut self, process: &TracedProcess, losses: &mut Losses) {
        self.0.extend(ExitedUser::of(process).filter(|_| process.activity.uses_cuda));
        if self.0.len() > MAX_EXITS {
            self.0.pop_front();
            losses.add(Loss::IncidentDropped, 1);
        }
    }

    pub fn expire(&mut self, now: Duration) {
        while self.0.front().is_some_and(|exit| exit.exited_at + EXIT_KEPT_FOR < now) {
            self.0.pop_front();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &ExitedUser> {
        self.0.iter()
    }
}
