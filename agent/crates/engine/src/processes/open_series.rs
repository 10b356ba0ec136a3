//! The series in the metric store that one process counts in.

use std::sync::Arc;
use std::time::Duration;

use agent_common::event::Comm;
use warpwatch_model::ledger::{ProbeHits, ProcessSeries};

use super::identity::comm_label;
use crate::devices::gpu_registry::GpuId;
use crate::store::MetricStore;
use crate::store::process_series::SeriesId;
use crate::store::workload_table::WorkloadId;

/// Labels seldom change more than twice, so this is enough for a process on eight GPUs.
const MAX_EARLIER_SERIES: usize = 18;

/// A process's series differ in its name, which exec changes, and in the GPU.
#[derive(Clone, Copy, PartialEq)]
pub struct SeriesKey {
    pub comm: Option<Comm>,
    pub gpu: GpuId,
}

pub struct OpenSeries {
    own: Vec<(SeriesKey, SeriesId)>,
    /// Copies of the series that it had in other workloads. The store lets those expire.
    earlier: Vec<Arc<ProcessSeries>>,
    /// Whether some of its calls may be in none of its series.
    pub may_lack_counts: bool,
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
            earlier: Vec::new(),
            may_lack_counts: false,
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
        let before = self.own.len();
        self.own.retain(|(_, id)| store.processes.is_counting(*id));
        self.may_lack_counts |= self.own.len() < before;
        self.was_refused = false;
    }

    /// Lets the series expire one retention period after `since`.
    pub fn close_all(&mut self, since: Duration, store: &mut MetricStore) {
        for (_, id) in self.own.drain(..) {
            store.processes.set_expiry(id, since + store.limits.process_retention);
        }
    }

    /// Closes the series of a process that goes on under other labels, and keeps their counts.
    pub fn close_for_new_labels(&mut self, now: Duration, store: &mut MetricStore) {
        for series in self.own.iter().filter_map(|(_, id)| store.processes.get(*id)) {
            self.earlier.retain(|kept| !kept.is_same_series(series));
            if self.earlier.len() < MAX_EARLIER_SERIES {
                self.earlier.push(Arc::new(series.clone()));
            } else {
                self.may_lack_counts = true;
            }
        }
        self.close_all(now, store);
    }

    /// The series that it counted in before it had its present workload, or before its name was known.
    pub fn earlier(&self, comm: Option<Comm>, store: &MetricStore) -> Vec<Arc<ProcessSeries>> {
        let unnamed = self.own.iter().filter(|(key, _)| key.comm.is_none() && comm.is_some());
        let unnamed = unnamed.filter_map(|(_, id)| store.processes.get(*id));
        self.earlier.iter().cloned().chain(unnamed.cloned().map(Arc::new)).collect()
    }

    /// Lets the series of the process's earlier names expire.
    pub fn close_other_names(&mut self, name: &str, now: Duration, store: &mut MetricStore) {
        self.earlier.retain(|series| series.labels.comm == name);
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
