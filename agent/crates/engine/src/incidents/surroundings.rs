//! What the engine knows about the host while it makes an incident.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use warpwatch_model::jobs::HostJob;
use warpwatch_model::process::ProcfsId;
use warpwatch_model::workload::DeviceAssignment;

use super::gpu_user::{GpuUser, RecentExits, exit_time};
use super::polls::{Poll, PolledProcess, RecentPolls};
use crate::clock::Clock;
use crate::devices::gpu_registry::GpuRegistry;
use crate::processes::table::ProcessTable;

pub struct Surroundings<'a> {
    pub processes: &'a ProcessTable,
    pub exits: &'a RecentExits,
    pub gpus: &'a GpuRegistry,
    pub polls: &'a RecentPolls,
    pub assignments: &'a [DeviceAssignment],
    pub batch_jobs: &'a [HostJob],
    pub clock: Clock,
    /// Whether the history has given its recent incidents.
    pub has_history: bool,
    /// Whether NVML, and every other source, has had its first try.
    pub has_tried_sources: bool,
    /// Whether everything is about to be stored, as before the agent stops.
    pub is_saving: bool,
}

impl Surroundings<'_> {
    /// When each traced process that has lately exited did so.
    pub fn exit_times(&self) -> FxHashMap<ProcfsId, Duration> {
        let in_table = self.processes.iter();
        let in_table = in_table.filter_map(|one| Some((one.id.procfs_id(), exit_time(one)?)));
        in_table.chain(self.exits.iter().map(|exit| (exit.user.id, exit.exited_at))).collect()
    }

    fn latest_polls(&self) -> impl Iterator<Item = &Poll> {
        self.polls.iter().filter_map(|gpu| gpu.polls_until(Duration::MAX).next().map(Arc::as_ref))
    }

    fn listing(&self, id: ProcfsId) -> Option<&PolledProcess> {
        self.latest_polls().flat_map(|poll| &poll.processes).find(|listed| listed.user.id == id)
    }

    pub fn listed_user(&self, id: ProcfsId) -> Option<GpuUser> {
        self.listing(id).map(|listed| listed.user.clone())
    }

    /// Whether NVML has been polled after this time, and no GPU lists the process any more.
    pub fn has_left_its_gpus(&self, id: ProcfsId, after: Duration) -> bool {
        self.latest_polls().any(|poll| poll.read_at > after) && self.listing(id).is_none()
    }
}
