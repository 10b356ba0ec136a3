//! The processes that have turned out to belong to a recording, and what is known about them.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use warpwatch_model::capture::{RecordedProcess, RecordingScope, Span};
use warpwatch_model::device::Device;
use warpwatch_model::process::{ProcessId, ProcfsId};
use warpwatch_model::text;

use super::selection::{Membership, Selection};
use crate::devices::gpu_registry::GpuRegistry;
use crate::processes::process::TracedProcess;
use crate::processes::table::ProcessTable;
use crate::shared::SharedState;

const MAX_PROCESSES: usize = 2048;
const MAX_UNDECIDED_SPANS: usize = 1 << 16;

pub struct Members {
    pub selection: Selection,
    /// Every process that the recording has had, by pid.
    pub recorded: BTreeMap<u32, RecordedProcess>,
    /// The members that are still in the process table.
    tracked: FxHashSet<ProcessId>,
    /// The spans of processes whose labels, and so whose membership, are not known yet.
    undecided: Vec<(ProcessId, Span)>,
    pub has_overflowed: bool,
}

impl Members {
    pub fn new(scope: RecordingScope) -> Self {
        Self {
            selection: Selection::new(scope),
            recorded: BTreeMap::new(),
            tracked: FxHashSet::default(),
            undecided: Vec::new(),
            has_overflowed: false,
        }
    }

    pub fn may_include(&self, process: &TracedProcess) -> bool {
        self.selection.membership(process) != Membership::No
    }

    /// A process stays a member even if its labels change later.
    pub fn membership(&self, process: &TracedProcess) -> Membership {
        if self.tracked.contains(&process.id) {
            Membership::Yes
        } else {
            self.selection.membership(process)
        }
    }

    /// `None` if the process is new and there is no room for it.
    pub fn entry(&mut self, pid: u32) -> Option<&mut RecordedProcess> {
        if self.recorded.len() >= MAX_PROCESSES && !self.recorded.contains_key(&pid) {
            self.has_overflowed = true;
            return None;
        }
        Some(self.recorded.entry(pid).or_default())
    }

    /// Returns whether the process is a member now.
    pub fn admit(&mut self, id: ProcessId) -> bool {
        if !self.tracked.contains(&id) && self.entry(id.pid).is_some() {
            self.tracked.insert(id);
        }
        self.tracked.contains(&id)
    }

    /// Adds the matching processes that the GPUs list. One that hung before the agent started has
    /// never made a call, and is known in no other way.
    pub fn add_listed(&mut self, gpus: &[Device]) {
        for info in gpus.iter().flat_map(Device::identified_processes) {
            if self.selection.includes(info.id, &info.workload)
                && let Some(recorded) = self.entry(info.id.pid)
                && recorded.comm.is_empty()
            {
                recorded.comm = text::label_until_nul(&info.comm);
                recorded.workload.clone_from(&info.workload);
            }
        }
    }

    /// Keeps a span until its process's membership is known. Returns whether there was room.
    pub fn defer(&mut self, id: ProcessId, span: Span) -> bool {
        let has_room = self.undecided.len() < MAX_UNDECIDED_SPANS;
        if has_room {
            self.undecided.push((id, span));
        }
        has_room
    }

    pub fn undecided_spans(&self) -> usize {
        self.undecided.len()
    }

    pub fn live(&self) -> impl Iterator<Item = ProcfsId> {
        let is_live =
            |id: &&ProcessId| self.recorded.get(&id.pid).is_some_and(|one| !one.has_exited);
        self.tracked.iter().filter(is_live).map(|id| id.procfs_id())
    }

    /// The pids that the probes have to watch, which include descendants that have not called yet.
    pub fn live_pids(&self) -> impl Iterator<Item = u32> {
        self.selection.live_descendants().chain(self.live()).map(|id| id.pid)
    }

    /// Admits the processes that have come to match, and notes what has been learnt about all
    /// members. Returns the deferred spans that have turned out to belong to the recording.
    pub fn update(&mut self, processes: &ProcessTable, shared: &SharedState) -> Vec<Span> {
        self.selection.forget_exited(shared.clock.now);
        self.tracked.retain(|id| processes.get(*id).is_some());
        let with_spans: FxHashSet<_> = self.undecided.iter().map(|(id, _)| *id).collect();
        for process in processes.iter().filter(|process| process.has_made_a_call()) {
            let is_member = self.tracked.contains(&process.id)
                || (self.selection.membership(process) == Membership::Yes
                    && (process.exited_at.is_none() || with_spans.contains(&process.id)));
            if is_member && self.admit(process.id) {
                self.describe(process, &shared.gpus);
            }
        }
        let mut decided = Vec::new();
        self.undecided.retain(|(id, span)| {
            if self.tracked.contains(id) {
                decided.push(*span);
                return false;
            }
            processes.get(*id).is_some_and(|process| {
                self.selection.membership(process) == Membership::NotKnownYet
            })
        });
        decided
    }

    fn describe(&mut self, process: &TracedProcess, gpus: &GpuRegistry) {
        let Some(recorded) = self.entry(process.id.pid) else { return };
        recorded.comm = process.identity.comm_label();
        recorded.workload.clone_from(&process.identity.workload);
        recorded.has_exited = process.exited_at.is_some();
        for ordinal in process.driver.contexts.used_devices().map(Some).chain([None]) {
            if let Some(uuid) = gpus.uuid(process.gpu(ordinal)) {
                recorded.gpus.insert(ordinal, uuid.to_string());
            }
        }
    }
}
