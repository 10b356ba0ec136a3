//! Gathers what the diagnosis needs to know about each process, including those that a GPU lists
//! and that have made no call. A job that hung before the agent started is one of those.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use warpwatch_model::cuda::MemoryKind;
use warpwatch_model::device::{Device, DeviceClass};
use warpwatch_model::ledger::ProcessLabels;
use warpwatch_model::probes::CallInFlight;
use warpwatch_model::process::{ProcessId, ProcessInfo, ProcfsId};
use warpwatch_model::scope::Coverage;
use warpwatch_model::snapshot::{BlockedCall, DriverStay, ProcessObservation};
use warpwatch_model::text;

use crate::in_flight::CallsInFlight;
use crate::processes::process::TracedProcess;
use crate::processes::table::ProcessTable;
use crate::sampling::Visibility;
use crate::shared::SharedState;

/// The probes look at the mappings of this many silent processes at most.
const MAX_SILENT_PROCESSES: usize = 1024;

#[derive(Default)]
pub struct ProcessObserver {
    /// The processes that a GPU lists and that have made no call.
    pub silent: BTreeSet<ProcfsId>,
    /// Since when each process that was silent is known to have a libcuda with probes.
    watched_since: FxHashMap<ProcfsId, Duration>,
    pub driver_stays: FxHashMap<ProcfsId, DriverStay>,
}

impl ProcessObserver {
    pub fn note_poll(&mut self, gpus: &[Device], processes: &ProcessTable) {
        let mut listed: FxHashSet<_> =
            gpus.iter().flat_map(Device::identified_processes).map(|info| info.id).collect();
        self.watched_since.retain(|id, _| listed.contains(id));
        for process in processes.iter().filter(|process| process.activity.uses_cuda) {
            listed.remove(&process.id.procfs_id());
        }
        self.silent = listed.into_iter().take(MAX_SILENT_PROCESSES).collect();
    }

    pub fn note_watched(&mut self, processes: Vec<ProcfsId>, now: Duration) {
        for id in processes.into_iter().filter(|id| self.silent.contains(id)) {
            self.watched_since.entry(id).or_insert(now);
        }
    }

    /// These processes' libcuda has got or lost its probes, so the probes will look at them again.
    pub fn note_probe_change(&mut self, users: &[ProcfsId]) {
        for id in users {
            self.watched_since.remove(id);
        }
    }

    pub fn forget_watched(&mut self) {
        self.watched_since.clear();
    }

    /// `in_flight` is `None` if calls in flight cannot be seen.
    pub fn observe(
        &self,
        processes: &ProcessTable,
        devices: &[Device],
        in_flight: Option<&CallsInFlight>,
        shared: &SharedState,
    ) -> Vec<ProcessObservation> {
        let mut calls_of: FxHashMap<ProcessId, Vec<BlockedCall>> = FxHashMap::default();
        for CallInFlight { call, registers } in
            in_flight.into_iter().flat_map(CallsInFlight::with_registers)
        {
            if let Some(process) = processes.get(call.origin.into())
                && !process.may_have_returned_unseen(call)
            {
                let blocked = process.activity.progress.blocked_call(call, *registers);
                calls_of.entry(process.id).or_default().extend(blocked);
            }
        }
        // An observation is large, so the processes are sorted first and the list never grows twice.
        let mut traced: Vec<_> = processes.iter().filter(|process| process.id.pid != 0).collect();
        traced.sort_by_cached_key(|process| process.id.pid);
        let mut observations = Vec::with_capacity(traced.len());
        let mut seen = FxHashSet::default();
        seen.reserve(traced.len());
        for process in traced {
            let calls = calls_of.remove(&process.id).unwrap_or_default();
            if process.exited_at.is_some() {
                seen.insert(process.id.procfs_id());
            } else if process.has_settled_labels()
                && (process.activity.uses_cuda || !calls.is_empty())
            {
                seen.insert(process.id.procfs_id());
                observations.push(self.traced(process, calls, in_flight.is_some(), shared));
            }
        }
        for gpu in devices.iter().filter(|device| device.kind.class == DeviceClass::Gpu) {
            for info in gpu.identified_processes() {
                if seen.insert(info.id) {
                    observations.push(self.untraced(info, gpu, shared.coverage_of_listed(info)));
                }
            }
        }
        observations
    }

    /// The processes that make steps, and are not among those `on_gpus`.
    pub fn cpu_trainers(
        &self,
        processes: &ProcessTable,
        on_gpus: &[ProcessObservation],
        shared: &SharedState,
    ) -> Vec<ProcessObservation> {
        let trainers = processes.iter().filter(|process| {
            process.activity.progress.history.steps.is_some()
                && !process.activity.uses_cuda
                && process.exited_at.is_none()
                && process.has_settled_labels()
        });
        let mut trainers: Vec<_> =
            trainers.map(|process| self.traced(process, Vec::new(), false, shared)).collect();
        if !trainers.is_empty() {
            let on_gpus: FxHashSet<_> = on_gpus.iter().map(|seen| seen.id).collect();
            trainers.retain(|trainer| !on_gpus.contains(&trainer.id));
        }
        trainers
    }

    fn traced(
        &self,
        process: &TracedProcess,
        mut calls_in_flight: Vec<BlockedCall>,
        sees_returns: bool,
        shared: &SharedState,
    ) -> ProcessObservation {
        let id = process.id.procfs_id();
        let activity = &process.activity;
        let windows = process.windows();
        let visibility = windows.map(|windows| windows.visibility(shared.clock.now));
        let has_probes = !activity.has_lost_probes
            && process.coverage.is_traced()
            && visibility != Some(Visibility::Overdue);
        calls_in_flight.retain(|_| has_probes);
        calls_in_flight.sort_by_key(|call| call.began);
        let since_first_call = process.first_call_at.max(process.probes_changed_at);
        let mut watched_since = self.watched_since.get(&id).copied().unwrap_or(since_first_call);
        if let Some(Visibility::Since(at)) = visibility {
            watched_since = watched_since.max(at);
        }
        watched_since = watched_since.max(process.coverage.since());
        let on_devices = process.driver.memory.usage.iter();
        let is_excluded = process.is_excluded();
        // What it did before it was left out says nothing about it now.
        let work = if is_excluded { Default::default() } else { activity.progress.history };
        ProcessObservation {
            id,
            labels: process.labels(process.identity.comm, shared.gpus.uuid(process.only_gpu())),
            uid: process.identity.uid,
            process_group: process.identity.process_group,
            watched_since: has_probes.then_some(watched_since),
            is_traced: has_probes && (sees_returns || work.last_submission.is_some()),
            is_excluded,
            is_between_samples: has_probes && visibility == Some(Visibility::BetweenSamples),
            may_be_in_unseen_wait: windows
                .is_some_and(|windows| windows.may_hide_wait_after(work.last_launch)),
            work,
            calls_in_flight,
            driver_stay: self.driver_stays.get(&id).cloned(),
            failures: if is_excluded { Default::default() } else { activity.failures.clone() },
            allocated_bytes: on_devices
                .filter(|usage| usage.location.kind == MemoryKind::Device && !is_excluded)
                .map(|usage| usage.live_bytes)
                .reduce(u64::saturating_add),
        }
    }

    fn untraced(&self, info: &ProcessInfo, gpu: &Device, coverage: Coverage) -> ProcessObservation {
        let comm = text::label_until_nul(&info.comm);
        let uuid = gpu.identity.uuid.as_deref().map(Arc::from);
        let watched_since = self.watched_since.get(&info.id).filter(|_| coverage.is_traced());
        ProcessObservation {
            id: info.id,
            labels: ProcessLabels::new(info.id.pid, comm, info.workload.clone(), uuid),
            uid: info.uid,
            process_group: info.process_group,
            watched_since: watched_since.map(|since| coverage.since().max(*since)),
            is_traced: false,
            is_excluded: coverage == Coverage::Excluded,
            is_between_samples: false,
            may_be_in_unseen_wait: false,
            work: Default::default(),
            calls_in_flight: Vec::new(),
            driver_stay: self.driver_stays.get(&info.id).cloned(),
            failures: Default::default(),
            allocated_bytes: None,
        }
    }
}
