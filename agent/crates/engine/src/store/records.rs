//! Adds records to a workload's totals, within the limits on the series that they may make.

use std::time::Duration;

use warpwatch_model::histogram::{self, Histogram};
use warpwatch_model::ledger::{
    CompilationLabels, RecordLabels, RecordTotals, RecordValue, WorkloadTotals,
};
use warpwatch_model::records::{Record, RecordDevice, RecordKind};

use super::label_values::{LabelValues, OTHER_LABEL};

/// A histogram has its last bucket, its sum and its count beside the buckets with bounds.
const SERIES_PER_HISTOGRAM: usize = histogram::EXECUTION_NS.len() + 3;
const MAX_OPERATIONS: usize = 16;
const MAX_GPUS: usize = 32;
/// A gauge is the mean of the records that came within this time of the first of them.
const GAUGE_WINDOW: Duration = Duration::from_secs(5);
const GAUGE_LIFETIME: Duration = Duration::from_secs(15 * 60);

pub struct RecordLabelLimits {
    kernels: LabelValues,
    operations: LabelValues,
    uuids: LabelValues,
    /// How many of the workload's histograms of compilations came from records.
    compilations: usize,
}

impl RecordLabelLimits {
    pub fn new(max_kernels: usize) -> Self {
        Self {
            kernels: LabelValues::new(max_kernels),
            operations: LabelValues::new(MAX_OPERATIONS),
            uuids: LabelValues::new(MAX_GPUS),
            compilations: 0,
        }
    }

    pub fn series(&self, totals: &RecordTotals) -> usize {
        let histograms = totals.kernels.len() + totals.memory.len() + self.compilations;
        histograms * SERIES_PER_HISTOGRAM + totals.values.len()
    }

    /// Returns how many of the record's values found no room. Its time, its bytes and its sums
    /// always count somewhere.
    pub fn add(
        &mut self,
        record: &Record,
        totals: &mut WorkloadTotals,
        programs: &mut LabelValues,
        max_series: usize,
        now: Duration,
    ) -> u64 {
        let uuid = match &record.device {
            RecordDevice::Uuid(uuid) => self.uuids.admit(uuid),
            RecordDevice::Ordinal(_) => None,
        };
        let is_full = self.series(&totals.records) >= max_series;
        let failed = record.error.is_some();
        let name = match record.kind {
            RecordKind::Kernel => self.kernels.admit_or_other(&record.label()),
            RecordKind::Memory => self.operations.admit_or_other(&record.operation),
            RecordKind::Window => {
                let (count, nanoseconds) = totals.records.windows.entry(uuid).or_default();
                *count += 1;
                *nanoseconds += u128::from(record.duration_ns);
                return 0;
            }
            RecordKind::Compilation => {
                let program = Some(programs.admit_or_other(&record.label()));
                let mut labels = CompilationLabels { program, uuid, failed };
                if is_full && !totals.compilations.contains_key(&labels) {
                    labels.uuid = None;
                }
                self.compilations += usize::from(!totals.compilations.contains_key(&labels));
                totals.add_compilations(labels, 1, record.duration_ns);
                return 0;
            }
        };

        let totals = &mut totals.records;
        let mut labels =
            RecordLabels { name, uuid, failed, is_from_profiler: record.is_from_profiler };
        let is_memory = record.kind == RecordKind::Memory;
        let has_series = if is_memory {
            totals.memory.contains_key(&labels)
        } else {
            totals.kernels.contains_key(&labels)
        };
        if is_full && !has_series {
            labels = RecordLabels { name: OTHER_LABEL.into(), uuid: None, ..labels };
        }
        let left_out = self.add_values(record, &labels, totals, max_series, now);
        let empty = || Histogram::new(histogram::EXECUTION_NS);
        if is_memory {
            let (times, bytes) = totals.memory.entry(labels).or_insert_with(|| (empty(), None));
            times.record(1, record.duration_ns);
            if let Some(more) = record.bytes {
                *bytes.get_or_insert(0) += u128::from(more);
            }
        } else {
            totals.kernels.entry(labels).or_insert_with(empty).record(1, record.duration_ns);
        }
        left_out
    }

    /// Returns how many of the values found no room.
    fn add_values(
        &self,
        record: &Record,
        labels: &RecordLabels,
        totals: &mut RecordTotals,
        max_series: usize,
        now: Duration,
    ) -> u64 {
        let mut left_out = 0;
        for (metric, number) in &record.metrics {
            if labels.failed && !metric.is_sum() {
                continue;
            }
            let mut key = (*metric, labels.name.clone(), labels.uuid.clone());
            if self.series(totals) >= max_series && !totals.values.contains_key(&key) {
                key = (*metric, OTHER_LABEL.into(), None);
            }
            // A mean over unlike kernels says nothing.
            if !metric.is_sum() && *key.1 == *OTHER_LABEL {
                left_out += 1;
                continue;
            }
            let fresh = RecordValue { since: now, ..RecordValue::default() };
            let value = totals.values.entry(key).or_insert(fresh);
            if metric.is_sum() {
                value.sum += number;
                continue;
            }
            if now >= value.since + GAUGE_WINDOW {
                *value = fresh;
            }
            let weight = record.duration_ns.max(1) as f64;
            value.sum += number * weight;
            value.weight += weight;
        }
        left_out
    }
}

pub fn expire_gauges(totals: &mut RecordTotals, now: Duration) {
    totals
        .values
        .retain(|(metric, ..), value| metric.is_sum() || now < value.since + GAUGE_LIFETIME);
}
