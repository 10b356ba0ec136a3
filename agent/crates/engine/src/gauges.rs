//! The processes' gauges. They describe the present, so their labels are worked out anew for each
//! snapshot, and they go when the process does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use agent_common::event::Call;
use rustc_hash::{FxHashMap, FxHashSet};
use warpwatch_model::cuda::Api;
use warpwatch_model::device::{Device, DeviceClass};
use warpwatch_model::ledger::ProcessLabels;
use warpwatch_model::process::{ProcessId, ProcfsId};
use warpwatch_model::scope::Coverage;
use warpwatch_model::snapshot::ProcessGauges;
use warpwatch_model::text;

use crate::classified_call::Ordinal;
use crate::fairness::{Holding, by_precedence};
use crate::in_flight::CallsInFlight;
use crate::processes::process::TracedProcess;
use crate::processes::table::ProcessTable;
use crate::shared::SharedState;
use crate::store::workload_table::WorkloadId;

/// The gauges of the processes on one class of devices.
pub struct GaugeTable<'a> {
    processes: &'a ProcessTable,
    shared: &'a SharedState,
    rows: BTreeMap<ProcessLabels, ProcessGauges>,
    /// The processes that a device lists.
    listed: FxHashSet<ProcfsId>,
}

impl<'a> GaugeTable<'a> {
    pub fn new(processes: &'a ProcessTable, shared: &'a SharedState) -> Self {
        Self { processes, shared, rows: BTreeMap::new(), listed: FxHashSet::default() }
    }

    pub fn into_rows(self) -> Vec<(ProcessLabels, ProcessGauges)> {
        self.rows.into_iter().collect()
    }

    fn row(&mut self, labels: ProcessLabels, owner: Option<ProcessId>) -> &mut ProcessGauges {
        let store = &self.shared.store;
        let mut labels = store.processes.unique_labels(owner, labels);
        let has_room = self.rows.len() < store.limits.processes || self.rows.contains_key(&labels);
        if !has_room || labels.pid == Some(0) {
            labels = ProcessLabels::overflow(Arc::default(), labels.uuid);
        }
        self.rows.entry(labels).or_default()
    }

    fn on_device(&mut self, process: &TracedProcess, device: Ordinal) -> &mut ProcessGauges {
        let uuid = self.shared.gpus.uuid(process.gpu(device));
        self.row(process.labels(process.identity.comm, uuid), Some(process.id))
    }

    /// Adds what the devices say about their processes. A traced process gets the labels that its
    /// counters have, so that the two can be joined.
    pub fn add_device_readings<'d>(&mut self, devices: impl Iterator<Item = &'d Device>) {
        let identified = self.processes.iter().filter(|process| process.is_identified());
        let traced: FxHashMap<_, _> =
            identified.map(|process| (process.id.procfs_id(), process)).collect();
        let mut holdings = Vec::new();
        for device in devices {
            let uuid: Option<Arc<str>> = device.identity.uuid.as_deref().map(Arc::from);
            for listed in device.processes.iter().flatten() {
                let Some(info) = &listed.info else { continue };
                let untraced = WorkloadId::NONE.owner(info.uid);
                let owner = traced.get(&info.id).map_or(untraced, |process| process.owner());
                holdings.push(Holding {
                    owner,
                    amount: 1,
                    item: (device, uuid.clone(), listed, info),
                });
            }
        }
        for Holding { item: (device, uuid, listed, info), .. } in
            by_precedence(holdings.into_iter())
        {
            self.listed.insert(info.id);
            let is_excluded = self.shared.coverage_of_listed(info) == Coverage::Excluded;
            let row = match traced.get(&info.id) {
                Some(process) if process.exited_at.is_some() => continue,
                Some(process) => {
                    self.row(process.labels(process.identity.comm, uuid.clone()), Some(process.id))
                }
                None => {
                    let comm = text::label_until_nul(&info.comm);
                    let workload = info.workload.clone();
                    self.row(ProcessLabels::new(info.id.pid, comm, workload, uuid.clone()), None)
                }
            };
            if let Some(bytes) = listed.memory_bytes {
                let instance = listed.instance.and_then(|index| device.instances.get(index));
                let instance = instance.map(|mig| (mig.uuid.clone(), mig.gpu_instance));
                let used = row.memory_used_bytes.entry(instance.unwrap_or_default()).or_default();
                *used = used.saturating_add(bytes);
            }
            row.is_excluded |= is_excluded && device.kind.class == DeviceClass::Gpu;
            row.is_mps_client |= listed.is_mps_client;
            if let Some(ratio) = listed.utilization {
                *row.utilization.get_or_insert(0.0) += ratio;
            }
        }
    }

    /// Adds what the probes show. `in_flight` is `None` if calls in flight cannot be seen.
    pub fn add_traced_processes(&mut self, in_flight: Option<&CallsInFlight>) {
        let mut calls_of: FxHashMap<ProcessId, Vec<&Call>> = FxHashMap::default();
        for call in in_flight.into_iter().flat_map(CallsInFlight::iter) {
            calls_of.entry(call.origin.into()).or_default().push(call);
        }
        let is_shown =
            |process: &&TracedProcess| process.exited_at.is_none() && process.has_settled_labels();
        let mut shown: Vec<_> = self.processes.iter().filter(is_shown).collect();
        // Each owner's oldest come first, so that the same ones overflow from one scrape to the next.
        shown.sort_by_key(|process| (process.id.start_ns, process.id.pid));
        let holdings =
            shown.into_iter().map(|item| Holding { owner: item.owner(), amount: 1, item });
        for Holding { item: process, .. } in by_precedence(holdings) {
            if process.is_excluded() {
                self.add_exclusion(process);
                continue;
            }
            self.add_allocations(process);
            // A process whose calls are no longer seen must not seem idle for that.
            if process.activity.has_lost_probes || !process.coverage.is_traced() {
                continue;
            }
            self.add_activity(process);
            let calls = calls_of.get(&process.id).map_or(&[][..], Vec::as_slice);
            if in_flight.is_some()
                && !calls.iter().any(|call| process.may_have_returned_unseen(call))
            {
                self.add_calls_in_flight(process, calls);
            }
        }
    }

    /// A process that a GPU lists has its rows already.
    fn add_exclusion(&mut self, process: &TracedProcess) {
        if process.activity.uses_cuda && !self.listed.contains(&process.id.procfs_id()) {
            self.on_device(process, None).is_excluded = true;
        }
    }

    fn add_allocations(&mut self, process: &TracedProcess) {
        let memory = &process.driver.memory;
        let mut peaks_shown = FxHashMap::<_, u64>::default();
        for usage in &memory.usage {
            // Devices that share a series need not have peaked together, so their sum is capped.
            let kind = usage.location.kind as usize;
            let shown = peaks_shown.entry((process.gpu(usage.location.device), kind)).or_default();
            let peak_bytes = usage.peak_bytes.min(memory.peak_bytes[kind] - *shown);
            *shown += peak_bytes;
            let row = self.on_device(process, usage.location.device);
            let allocated = row.allocated[kind].get_or_insert_default();
            allocated.live_bytes = allocated.live_bytes.saturating_add(usage.live_bytes);
            allocated.peak_bytes = allocated.peak_bytes.saturating_add(peak_bytes);
            row.allocations_are_partial = row.allocations_are_partial.max(Some(memory.is_partial));
        }
    }

    fn add_activity(&mut self, process: &TracedProcess) {
        let activity = &process.activity;
        let first_submitted_to = activity.last_submissions.first().map(|(device, _)| *device);
        if activity.uses_cuda {
            let device =
                process.driver.contexts.used_devices().next().or(first_submitted_to.flatten());
            let since =
                self.shared.clock.to_unix(process.first_call_at.max(process.probes_changed_at));
            let earlier_series = process.series.earlier(process.identity.comm, &self.shared.store);
            let row = self.on_device(process, device);
            row.observed_since = row.observed_since.max(Some(since));
            row.earlier_series = earlier_series;
            row.may_lack_counts = process.series.may_lack_counts;
        }
        if let Some(device) = first_submitted_to {
            self.on_device(process, device).kernel_launches =
                Some(activity.kernel_launches.clone());
        }
        for (device, time) in &activity.last_submissions {
            let row = self.on_device(process, *device);
            row.last_submission = row.last_submission.max(Some(*time));
        }
    }

    fn add_calls_in_flight(&mut self, process: &TracedProcess, calls: &[&Call]) {
        for call in calls {
            let age = self.shared.clock.since(Duration::from_nanos(call.time_ns));
            let api = Api::get(call.api);
            let row = self.on_device(process, process.driver.device_of(call));
            if Some(age) > row.blocked {
                row.blocked = Some(age);
                row.blocked_in = api.map(Api::name);
            }
            if api.is_some_and(Api::is_timed_as_wait) {
                row.waiting += age;
            }
        }
        // On each of its other devices, the process is known not to be blocked.
        let submitted_to = process.activity.last_submissions.iter().map(|(device, _)| *device);
        let mut devices: Vec<_> =
            process.driver.contexts.used_devices().map(Some).chain(submitted_to).collect();
        if devices.is_empty() && calls.is_empty() && process.activity.uses_cuda {
            devices.push(None);
        }
        for device in devices {
            self.on_device(process, device).blocked.get_or_insert(Duration::ZERO);
        }
    }
}
