//! The processes' gauges. They describe the present, so their labels are worked out anew for each
//! snapshot, and they go when the process does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use agent_common::event::Call;
use rustc_hash::FxHashMap;

use super::charge::Ordinal;
use super::launched::Launched;
use super::process::{Process, Stage};
use super::tracker::Tracker;
use super::{ProcessId, ProcessLabels};
use crate::cuda::{Api, MemoryKind, Operation};
use crate::devices::Device;
use crate::text;

#[derive(Clone, Copy, Debug, Default)]
pub struct Allocated {
    pub live_bytes: u64,
    pub peak_bytes: u64,
}

/// `None` is a figure that is not known.
#[derive(Clone, Debug, Default)]
pub struct Gauges {
    /// These three are the device's. Memory is by the UUID and the GPU instance of a MIG device.
    pub memory_used_bytes: BTreeMap<(Option<String>, Option<u32>), u64>,
    pub utilization: Option<f64>,
    pub is_mps_client: bool,
    /// Indexed by [`MemoryKind`].
    pub allocated: [Option<Allocated>; MemoryKind::ALL.len()],
    pub allocations_are_partial: Option<bool>,
    pub blocked: Option<Duration>,
    /// The call whose age that is.
    pub blocked_in: Option<&'static str>,
    /// The ages of the waits that have not returned, added up.
    pub waiting: Duration,
    /// The whole process's, on one of its rows.
    pub launched: Option<Arc<Launched>>,
    /// These two are in Unix time.
    pub last_submission: Option<Duration>,
    pub observed_since: Option<Duration>,
}

struct Table<'a> {
    tracker: &'a Tracker,
    rows: BTreeMap<ProcessLabels, Gauges>,
    unix_offset: Duration,
}

impl Table<'_> {
    fn row(&mut self, labels: ProcessLabels, owner: Option<ProcessId>) -> &mut Gauges {
        let mut labels = self.tracker.books.series.labels_of(owner, labels);
        let has_room = self.rows.len() < self.tracker.books.limits.processes
            || self.rows.contains_key(&labels);
        if !has_room || labels.pid == Some(0) {
            labels = ProcessLabels::overflow(Arc::default(), labels.uuid);
        }
        self.rows.entry(labels).or_default()
    }

    fn on_device(&mut self, process: &Process, device: Ordinal) -> &mut Gauges {
        let uuid = self.tracker.devices.uuid(process.gpu(device));
        self.row(process.labels_with(process.comm, uuid), Some(process.id))
    }

    /// A traced process lends its labels to its device's figures, so that the two can be joined.
    fn add_residents<'a>(&mut self, devices: impl Iterator<Item = &'a Device>) {
        let identified =
            self.tracker.processes.values().filter(|process| process.stage == Stage::Identified);
        let traced: FxHashMap<_, _> =
            identified.map(|process| (process.id.listed(), process)).collect();
        for device in devices {
            let uuid = device.identity.uuid.as_deref().map(Arc::from);
            for resident in device.processes.iter().flatten() {
                let Some(info) = &resident.info else { continue };
                let row = match traced.get(&info.id) {
                    Some(process) if process.exited_at.is_some() => continue,
                    Some(process) => {
                        self.row(process.labels_with(process.comm, uuid.clone()), Some(process.id))
                    }
                    None => {
                        let comm = text::label_until_nul(&info.comm);
                        self.row(
                            ProcessLabels::new(
                                info.id.pid,
                                comm,
                                info.workload.clone(),
                                uuid.clone(),
                            ),
                            None,
                        )
                    }
                };
                if let Some(bytes) = resident.memory_bytes {
                    let instance = resident.instance.and_then(|place| device.instances.get(place));
                    let instance = instance.map(|part| (part.uuid.clone(), part.gpu_instance));
                    let used =
                        row.memory_used_bytes.entry(instance.unwrap_or_default()).or_default();
                    *used = used.saturating_add(bytes);
                }
                row.is_mps_client |= resident.is_mps_client;
                if let Some(ratio) = resident.utilization {
                    *row.utilization.get_or_insert(0.0) += ratio;
                }
            }
        }
    }

    fn add_probes(&mut self, process: &Process, in_flight: Option<&[&Call]>) {
        let memory = &process.driver.memory;
        let mut peaks = FxHashMap::<_, u64>::default();
        for usage in &memory.usage {
            // Places that share a series need not have peaked together.
            let kind = usage.location.kind as usize;
            let shown = peaks.entry((process.gpu(usage.location.device), kind)).or_default();
            let peak_bytes = usage.peak_bytes.min(memory.peak_bytes[kind] - *shown);
            *shown += peak_bytes;
            let row = self.on_device(process, usage.location.device);
            let allocated = row.allocated[kind].get_or_insert_default();
            allocated.live_bytes = allocated.live_bytes.saturating_add(usage.live_bytes);
            allocated.peak_bytes = allocated.peak_bytes.saturating_add(peak_bytes);
            row.allocations_are_partial = row.allocations_are_partial.max(Some(memory.is_partial));
        }
        // What it does now is not seen, and it must not seem idle for that.
        if process.has_lost_probes {
            return;
        }
        if process.uses_cuda {
            let device = process
                .driver
                .contexts
                .used_devices()
                .next()
                .or(process.last_submissions.first().and_then(|(device, _)| *device));
            let since = process.first_seen.max(process.interrupted_at) + self.unix_offset;
            let row = self.on_device(process, device);
            row.observed_since = row.observed_since.max(Some(since));
        }
        if let Some((device, _)) = process.last_submissions.first() {
            self.on_device(process, *device).launched = Some(process.launched.clone());
        }
        for (device, time) in &process.last_submissions {
            let row = self.on_device(process, *device);
            row.last_submission = row.last_submission.max(Some(*time));
        }

        // A call from before the probes were taken off may have returned unseen.
        let is_in_doubt =
            |call: &&Call| Duration::from_nanos(call.time_ns) < process.interrupted_at;
        let Some(in_flight) = in_flight.filter(|calls| !calls.iter().any(is_in_doubt)) else {
            return;
        };
        let now = self.tracker.books.now;
        let age = |call: &&Call| {
            (
                process.driver.device_of(call),
                now.saturating_sub(Duration::from_nanos(call.time_ns)),
                Api::get(call.api),
            )
        };
        let mut ages: Vec<_> = in_flight.iter().map(age).collect();
        let submitted = process.last_submissions.iter().map(|(device, _)| *device);
        ages.extend(
            process
                .driver
                .contexts
                .used_devices()
                .map(Some)
                .chain(submitted)
                .map(|device| (device, Duration::ZERO, None)),
        );
        if ages.is_empty() && process.uses_cuda {
            ages.push((None, Duration::ZERO, None));
        }
        for (device, age, api) in ages {
            let row = self.on_device(process, device);
            if Some(age) > row.blocked {
                (row.blocked, row.blocked_in) = (Some(age), api.map(Api::name));
            }
            if api.is_some_and(|api| api.operation == Operation::Wait) {
                row.waiting += age;
            }
        }
    }
}

pub fn collect_npus(tracker: &Tracker, npus: &[Device]) -> Vec<(ProcessLabels, Gauges)> {
    let mut table = Table { tracker, rows: BTreeMap::new(), unix_offset: Duration::ZERO };
    table.add_residents(npus.iter());
    table.rows.into_iter().collect()
}

/// `in_flight` is `None` if calls in flight cannot be seen.
pub fn collect(
    tracker: &Tracker,
    in_flight: Option<&[Call]>,
    unix_offset: Duration,
) -> Vec<(ProcessLabels, Gauges)> {
    let mut by_process: FxHashMap<ProcessId, Vec<&Call>> = FxHashMap::default();
    for call in in_flight.into_iter().flatten() {
        by_process.entry(call.origin.into()).or_default().push(call);
    }
    let mut table = Table { tracker, rows: BTreeMap::new(), unix_offset };
    table.add_residents(tracker.devices.readings.iter());
    let is_shown = |process: &&Process| {
        process.exited_at.is_none()
            && (process.stage == Stage::Identified
                || (process.stage == Stage::Unidentified && process.hold.is_none()))
    };
    let mut live: Vec<_> = tracker.processes.values().map(Box::as_ref).filter(is_shown).collect();
    // The oldest first, so that the same ones overflow from one scrape to the next.
    live.sort_by_key(|process| (process.id.start_ns, process.id.pid));
    for process in live {
        table.add_probes(
            process,
            in_flight.map(|_| by_process.get(&process.id).map_or(&[][..], Vec::as_slice)),
        );
    }
    table.rows.into_iter().collect()
}
