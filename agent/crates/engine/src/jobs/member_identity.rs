//! Who a process is, which decides the job that it belongs to.

use std::sync::Arc;
use std::time::Duration;

use warpwatch_model::device::Device;
use warpwatch_model::jobs::JobKey;
use warpwatch_model::process::{ProcessInfo, ProcfsId};
use warpwatch_model::text;
use warpwatch_model::workload::{Workload, WorkloadInstance};

use crate::clock::Clock;
use crate::processes::process::TracedProcess;

/// A process joins its job this long after it has first used a GPU at most: a round, and the wait for
/// its labels.
const JOINS_WITHIN: Duration = Duration::from_millis(3500);
/// The name of a pod is looked for until this long after a process's start.
const POD_NAME_WAIT_SECONDS: f64 = 12.0;

/// Times here are on the monotonic clock.
pub struct MemberIdentity {
    pub id: ProcfsId,
    pub comm: String,
    pub uid: Option<u32>,
    pub process_group: u32,
    pub workload: Arc<Workload>,
    pub instance: Arc<WorkloadInstance>,
    pub started_at: f64,
    /// When it was first seen to use a GPU.
    pub seen_at: f64,
}

impl MemberIdentity {
    pub fn of_traced(process: &TracedProcess, clock: Clock) -> Self {
        let (id, identity) = (process.id.procfs_id(), &process.identity);
        // A script may ask for the GPUs long before it uses one.
        let lately = clock.now.saturating_sub(JOINS_WITHIN);
        let used_at = process.driver.contexts.first_context_at.unwrap_or(lately);
        let seen_at = used_at.max(process.first_event_at).as_secs_f64();
        Self {
            id,
            comm: identity.comm_label(),
            uid: identity.uid,
            process_group: identity.process_group.unwrap_or(id.pid),
            workload: identity.workload.clone(),
            instance: identity.instance.clone(),
            // A start time includes the time that the host was suspended, and an event's does not.
            started_at: Duration::from_nanos(process.id.start_ns).as_secs_f64().min(seen_at),
            seen_at,
        }
    }

    pub fn of_listed(info: &ProcessInfo, gpu: &Device) -> Self {
        let seen_at = gpu.read_at.as_secs_f64();
        Self {
            id: info.id,
            comm: text::label_until_nul(&info.comm),
            uid: info.uid,
            process_group: info.process_group.unwrap_or(info.id.pid),
            workload: info.workload.clone(),
            instance: info.instance.clone(),
            started_at: info.id.since_boot().as_secs_f64().min(seen_at),
            seen_at,
        }
    }

    pub fn key(&self) -> JobKey {
        JobKey::of(&self.workload, &self.instance, self.process_group)
    }

    /// The kubelet writes a pod's name only after it has started the pod, and the key needs it.
    pub fn awaits_pod_name(&self, clock: Clock) -> bool {
        self.instance.pod_uid.is_some()
            && self.workload.pod.is_none()
            && clock.now.as_secs_f64() - self.started_at < POD_NAME_WAIT_SECONDS
    }
}
