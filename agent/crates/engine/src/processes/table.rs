//! The bounded table of traced processes, and which of them the probes have seen from their start.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use warpwatch_model::losses::Loss;
use warpwatch_model::probes::ProbeChange;
use warpwatch_model::process::{ProcessId, ProcfsId};
use warpwatch_model::records::{Record, RecordKind};

use super::process::TracedProcess;
use crate::driver::state::DriverState;
use crate::ranks::late_users::LateNcclUsers;
use crate::ranks::state::RankState;

/// Calls are counted here when the process table is full. It is exported as `pid="other"`.
pub const OVERFLOW_PROCESS: ProcessId = ProcessId { pid: 0, start_ns: 0 };

pub struct ProcessTable {
    processes: FxHashMap<ProcessId, Box<TracedProcess>>,
    capacity: usize,
    /// The time since boot at which the probes were attached, in nanoseconds. An older process
    /// may have made calls that were not seen.
    pub tracing_since_ns: u64,
    /// Processes that had a library mapped before it got its probes, and have not called since.
    attached_late: FxHashSet<ProcfsId>,
    late_nccl_users: LateNcclUsers,
}

impl ProcessTable {
    /// The probes' map bounds the live processes. As many again may have just exited.
    pub fn new(max_live_processes: usize) -> Self {
        Self {
            processes: FxHashMap::default(),
            capacity: 2 * max_live_processes,
            tracing_since_ns: u64::MAX,
            attached_late: FxHashSet::default(),
            late_nccl_users: LateNcclUsers::default(),
        }
    }

    #[inline]
    pub fn get(&self, id: ProcessId) -> Option<&TracedProcess> {
        self.processes.get(&id).map(Box::as_ref)
    }

    #[inline]
    pub fn get_mut(&mut self, id: ProcessId) -> Option<&mut TracedProcess> {
        self.processes.get_mut(&id).map(Box::as_mut)
    }

    pub fn iter(&self) -> impl Iterator<Item = &TracedProcess> {
        self.processes.values().map(Box::as_ref)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut TracedProcess> {
        self.processes.values_mut().map(Box::as_mut)
    }

    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }

    pub fn remove(&mut self, id: ProcessId) {
        self.processes.remove(&id);
    }

    pub fn remove_if(
        &mut self,
        is_over: impl Fn(&TracedProcess) -> bool,
    ) -> impl Iterator<Item = Box<TracedProcess>> {
        self.processes.extract_if(move |_, process| is_over(process)).map(|(_, process)| process)
    }

    /// Gives the entry of [`OVERFLOW_PROCESS`] for a new process if the table is full.
    pub fn get_or_insert(&mut self, id: ProcessId) -> &mut TracedProcess {
        let has_room = self.processes.len() < self.capacity || self.processes.contains_key(&id);
        if !has_room {
            self.late_nccl_users.doubt_all_until(Duration::from_nanos(id.start_ns));
        }
        let id = if has_room { id } else { OVERFLOW_PROCESS };
        let is_partly_seen =
            self.attached_late.remove(&id.procfs_id()) || id.start_ns < self.tracing_since_ns;
        self.processes.entry(id).or_insert_with(|| {
            let driver =
                if is_partly_seen { DriverState::partly_seen() } else { DriverState::default() };
            let mut completeness = self.late_nccl_users.take(id);
            if id.start_ns < self.tracing_since_ns {
                completeness.note_gap();
            }
            Box::new(TracedProcess::new(id, driver, RankState::new(completeness)))
        })
    }

    /// Takes an exec. In a process that is older than the probes, it may have come before they were on.
    pub fn replace_program(&mut self, id: ProcessId) {
        let is_older = id.start_ns < self.tracing_since_ns;
        let Some(process) = self.get_mut(id) else { return };
        process.replace_program();
        if is_older || !process.coverage.is_traced() {
            process.rank.completeness.note_gap();
        }
    }

    /// Keeps what a child inherits from a traced parent, in case the child ever calls the driver.
    pub fn fork(&mut self, parent: ProcessId, child: ProcessId) {
        if self.processes.len() < self.capacity
            && let Some(parent) = self.get(parent)
        {
            let rank = RankState::new(parent.rank.completeness.for_child());
            let mut process = TracedProcess::new(child, parent.driver.fork(), rank);
            process.identity.uid = parent.identity.uid;
            self.processes.entry(child).or_insert_with(|| Box::new(process));
        }
    }

    /// A compilation that a process reports itself counts as one that the probes saw does.
    pub fn note_records(&mut self, sender: ProcfsId, records: &[Record]) {
        let count = records.iter().filter(|record| record.kind == RecordKind::Compilation).count();
        if count > 0
            && let Some(process) = self.iter_mut().find(|process| process.id.procfs_id() == sender)
        {
            process.activity.progress.history.totals.compilations += count as u64;
        }
    }

    /// Notes that a library got or lost its probes while these processes had it mapped.
    pub fn note_probe_change(&mut self, users: Vec<ProcfsId>, change: ProbeChange) {
        let mut users: FxHashSet<_> = users.into_iter().take(self.capacity).collect();
        for process in self.iter_mut().filter(|process| users.remove(&process.id.procfs_id())) {
            if process.first_call_at < change.at {
                process.driver.forget_what_may_be_stale();
            }
            process.driver.memory.is_partial = true;
            process.probes_changed_at = change.at;
            process.activity.has_lost_probes = !change.has_probes_now;
        }
        if self.attached_late.len() >= self.capacity {
            self.attached_late.clear();
        }
        self.attached_late.extend(users);
    }

    /// Notes that NCCL got or lost its probes while these processes had it mapped.
    pub fn note_nccl_probe_change(&mut self, users: Vec<ProcfsId>, change: ProbeChange) {
        let mut users = FxHashSet::from_iter(users);
        for process in self.iter_mut().filter(|process| users.remove(&process.id.procfs_id())) {
            process.rank.completeness.note_probe_change(change);
        }
        users.into_iter().for_each(|user| self.late_nccl_users.add(user, change));
    }

    /// The probes cannot say whose calls they have lost, so those may be any rank's.
    pub fn note_loss(&mut self, loss: Loss, now: Duration) {
        let may_hit_known_process = matches!(loss, Loss::SpillMapFull | Loss::Malformed);
        if may_hit_known_process {
            self.iter_mut().for_each(|process| process.rank.completeness.note_gap());
        }
        if may_hit_known_process || loss == Loss::ProcessMapFull {
            self.late_nccl_users.doubt_all_until(now);
        }
    }
}
