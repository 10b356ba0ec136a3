//! The series in the metric store that one process counts in.

use std::time::Duration;

use agent_common::event::Comm;
use warpwatch_model::ledger::ProbeHits;

use super::identity::comm_label;
use crate::devices::gpu_registry::GpuId;
use crate::store::MetricStore;
use crate::store::process_series::SeriesId;
use crate::store::workload_table::WorkloadId;

/// A process's series differ in its name, which exec changes, and in the GPU.
#[derive(Clone, Copy, PartialEq)]
pub struct SeriesKey {
    pub comm: Option<Comm>,
    pub gpu: GpuId,
}

pub struct OpenSeries {
    own: Vec<(SeriesKey, SeriesId)>,
    pub workload: WorkloadId,
    /// The user of its container or job as a whole, which can run processes as any user.
    pub job_user: Option<u32>,
    /// Whether it found nobody to displace in this round. The search is too costly for every call.
    pub was_refused: bool,
    /// Whether the process is among its workload's live ones, which keep that in the table.
    is_live_member: bool,
    /// Set-up calls have no GPU yet, so their hits go with the next call that has a counter.
    pub pending_hits: ProbeHits,
}

impl Default for OpenSeries {
    fn default() -> Self {
        Self {
            own: Vec::new(),
            workload: WorkloadId::NONE,
            job_user: None,
            was_refused: false,
            is_live_member: false,
            pending_hits: ProbeHits::default(),
        }
    }
}

impl OpenSeries {
    #[inline]
    pub fn find(&self, key: SeriesKey) -> Option<SeriesId> {
        self.own.iter().find(|(known, _)| *known == key).map(|(_, id)| *id)
    }

    pub fn add(&mut self, key: SeriesKey, id: SeriesId) {
        self.own.push((key, id));
    }

    /// Forgets the series that have made way for another owner's, so that the process asks again.
    pub fn end_round(&mut self, store: &MetricStore) {
        self.own.retain(|(_, id)| store.processes.is_counting(*id));
        self.was_refused = false;
    }

    /// Lets the series expire one retention period after `since`.
    pub fn close_all(&mut self, since: Duration, store: &mut MetricStore) {
        for (_, id) in self.own.drain(..) {
            store.processes.set_expiry(id, since + store.limits.process_retention);
        }
    }

    /// Lets the series of the process's earlier names expire.
    pub fn close_other_names(&mut self, name: &str, now: Duration, store: &mut MetricStore) {
        for (_, id) in self.own.extract_if(.., |(key, _)| comm_label(key.comm) != name) {
            store.processes.set_expiry(id, now + store.limits.process_retention);
        }
    }

    pub fn join_workload(&mut self, store: &mut MetricStore) {
        store.workloads.get(self.workload).live_processes += 1;
        self.is_live_member = true;
    }

    /// The process still counts in the workload, but no longer keeps it in the table.
    pub fn leave_workload(&mut self, now: Duration, store: &mut MetricStore) {
        if std::mem::take(&mut self.is_live_member) {
            let workload = store.workloads.get(self.workload);
            workload.live_processes -= 1;
            workload.active_at = now;
        }
    }
}
