//! What one workload has said about its own work on the GPU, through records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::charge::Name;
use super::histogram::{self, Histogram};
use super::totals::{Compilation, Totals};
use super::{Engine, ProcessId};
use crate::records::{Device, Kind, Metric, Record, Sender};

/// Series from records in one workload, and in all.
const MAX_OWN_SERIES: usize = 8192;
const MAX_SERIES: usize = 65_536;
const HISTOGRAM_SERIES: usize = histogram::EXECUTION_NS.len() + 3;
const MAX_OPERATIONS: usize = 16;
const MAX_GPUS: usize = 32;
/// A gauge is the mean of the records that came within this time of each other's first.
const REPORT_TIME: Duration = Duration::from_secs(5);
const GAUGE_LIFETIME: Duration = Duration::from_secs(15 * 60);

type Uuid = Option<Arc<str>>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Work {
    /// A kernel or an operation.
    pub name: Name,
    pub uuid: Uuid,
    pub failed: bool,
    pub is_from_profiler: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Value {
    sum: f64,
    weight: f64,
    since: Duration,
}

impl Value {
    pub fn get(&self) -> f64 {
        if self.weight == 0.0 { self.sum } else { self.sum / self.weight }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Reported {
    pub kernels: BTreeMap<Work, Histogram>,
    /// With their bytes.
    pub memory: BTreeMap<Work, (Histogram, Option<u128>)>,
    pub values: BTreeMap<(Metric, Name, Uuid), Value>,
    /// How many windows a profiler covered, and their nanoseconds.
    pub windows: BTreeMap<Uuid, (u64, u128)>,
    /// How many of the workload's histograms of compilations came from records.
    compilations: usize,
    kernel_names: Vec<Name>,
    operations: Vec<Name>,
    uuids: Vec<Name>,
}

/// The first `limit` texts keep their places.
fn placed(places: &mut Vec<Name>, text: &str, limit: usize) -> Option<Name> {
    let known = places.iter().find(|known| ***known == *text).cloned();
    known.or_else(|| (places.len() < limit).then(|| places.push_mut(text.into()).clone()))
}

fn other() -> Name {
    "other".into()
}

impl Reported {
    pub(super) fn series(&self) -> usize {
        (self.kernels.len() + self.memory.len() + self.compilations) * HISTOGRAM_SERIES
            + self.values.len()
    }

    pub(super) fn expire(&mut self, now: Duration) {
        self.values
            .retain(|(metric, ..), value| metric.is_sum() || now < value.since + GAUGE_LIFETIME);
    }

    /// Returns how many of its values found no room. Its time, bytes and sums always count somewhere.
    fn add(&mut self, record: &Record, uuid: Uuid, limits: (usize, usize), now: Duration) -> u64 {
        let (max_kernels, max_series) = limits;
        let is_memory = record.kind == Kind::Memory;
        let name = match is_memory {
            true => placed(&mut self.operations, &record.operation, MAX_OPERATIONS),
            false => placed(&mut self.kernel_names, &record.label(), max_kernels),
        };
        let (failed, is_from_profiler) = (record.error.is_some(), record.is_from_profiler);
        let mut work = Work { name: name.unwrap_or_else(other), uuid, failed, is_from_profiler };
        let is_known = if is_memory {
            self.memory.contains_key(&work)
        } else {
            self.kernels.contains_key(&work)
        };
        if !is_known && self.series() >= max_series {
            (work.name, work.uuid) = (other(), None);
        }

        let mut left_out = 0;
        for (metric, number) in
            record.metrics.iter().filter(|(metric, _)| metric.is_sum() || !failed)
        {
            let mut key = (*metric, work.name.clone(), work.uuid.clone());
            if self.series() >= max_series && !self.values.contains_key(&key) {
                (key.1, key.2) = (other(), None);
            }
            // A mean over unlike kernels says nothing.
            if !metric.is_sum() && *key.1 == *"other" {
                left_out += 1;
                continue;
            }
            let value = self.values.entry(key).or_insert(Value { since: now, ..Value::default() });
            if !metric.is_sum() && now >= value.since + REPORT_TIME {
                *value = Value { since: now, ..Value::default() };
            }
            let weight = if metric.is_sum() { 0.0 } else { record.duration_ns.max(1) as f64 };
            (value.sum, value.weight) =
                (value.sum + number * weight.max(1.0), value.weight + weight);
        }

        let empty = || Histogram::new(histogram::EXECUTION_NS);
        if is_memory {
            let (times, bytes) = self.memory.entry(work).or_insert_with(|| (empty(), None));
            times.record(1, record.duration_ns);
            *bytes = record.bytes.map(|more| bytes.unwrap_or(0) + u128::from(more)).or(*bytes);
        } else {
            self.kernels.entry(work).or_insert_with(empty).record(1, record.duration_ns);
        }
        left_out
    }
}

fn add(
    totals: &mut Totals,
    record: &Record,
    uuid: Option<&str>,
    limits: (usize, usize),
    now: Duration,
) -> u64 {
    let uuid = uuid.and_then(|uuid| placed(&mut totals.reported.uuids, uuid, MAX_GPUS));
    match record.kind {
        Kind::Window => {
            let (count, sum) = totals.reported.windows.entry(uuid).or_default();
            (*count, *sum) = (*count + 1, *sum + u128::from(record.duration_ns));
        }
        Kind::Compilation => {
            let program = Some(totals.program_label(&record.label().into()));
            let mut series = Compilation { program, uuid, failed: record.error.is_some() };
            if totals.reported.series() >= limits.1 && !totals.compilations.contains_key(&series) {
                series.uuid = None;
            }
            totals.reported.compilations += usize::from(!totals.compilations.contains_key(&series));
            totals.add_compilations(series, 1, record.duration_ns);
        }
        Kind::Kernel | Kind::Memory => return totals.reported.add(record, uuid, limits, now),
    }
    0
}

impl Engine {
    /// The one way in for device-side time.
    pub fn take_records(&mut self, sender: &Sender, mut records: Vec<Record>) {
        let (books, devices) = (&mut self.tracker.books, &self.tracker.devices);
        let is_sender =
            |id: &&ProcessId| id.pid != 0 && id.pid == sender.id.pid && id.listed() == sender.id;
        let process = self
            .tracker
            .processes
            .keys()
            .find(is_sender)
            .and_then(|id| self.tracker.processes.get(id));
        let only_gpu = if let [only] = devices.listing(sender.id) { *only } else { None };
        for record in &mut records {
            let gpu = match &record.device {
                Device::Uuid(uuid) => devices.with_instance(uuid),
                Device::Ordinal(ordinal) => {
                    process.map_or(only_gpu, |process| process.gpu(*ordinal))
                }
            };
            if let Some(uuid) = devices.uuid(gpu) {
                record.device = Device::Uuid(uuid.to_string());
            }
        }
        self.recorder.take_records(sender, &records, books.now);
        self.agent.records.taken += records.len() as u64;

        let room = MAX_SERIES.saturating_sub(books.workloads.reported_series());
        let id = books.workloads.open(&sender.workload, books.now);
        let Some(workload) = books.workloads.get(id) else { return };
        let limits =
            (books.limits.kernels, MAX_OWN_SERIES.min(workload.totals.reported.series() + room));
        for record in &records {
            let uuid = if let Device::Uuid(uuid) = &record.device { Some(&**uuid) } else { None };
            self.agent.records.values_left_out +=
                add(&mut workload.totals, record, uuid, limits, books.now);
        }
    }

    pub fn note_refused_records(&mut self, count: u64) {
        self.agent.records.refused += count;
    }
}
