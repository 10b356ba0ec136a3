//! Adds calls and records to one workload's totals.

use std::sync::Arc;
use std::time::Duration;

use agent_common::event::direction;
use warpwatch_model::cuda;
use warpwatch_model::custom_metric::{CustomKind, CustomMetric};
use warpwatch_model::jobs::{JobOwner, WorkloadUsage};
use warpwatch_model::ledger::{CompilationLabels, GpuTotals, ProbeHits, WorkloadTotals};
use warpwatch_model::process::ProcessId;
use warpwatch_model::records::Record;
use warpwatch_model::workload::Workload;

use super::counting;
use super::kernel_slots::{KernelSlots, Launches};
use super::label_values::LabelValues;
use super::records::{RecordLabelLimits, expire_gauges};
use super::retention::Retention;
use crate::classified_call::{CallKind, ClassifiedCall};
use crate::clock::Clock;
use crate::config::Limits;
use crate::devices::gpu_registry::{GpuId, GpuRegistry};

/// How many compiled programs have a label of their own. The rest are `other`.
const MAX_PROGRAMS: usize = 8;

/// Who made a call, and on which GPU.
#[derive(Clone, Copy)]
pub struct Caller {
    pub process: ProcessId,
    pub gpu: GpuId,
}

pub struct WorkloadEntry {
    pub totals: WorkloadTotals,
    /// The id of each GPU in `totals.by_gpu`, which is cheaper to compare than its UUID.
    gpus: Vec<GpuId>,
    pub kernels: KernelSlots,
    pub usage: Vec<WorkloadUsage>,
    pub owner: JobOwner,
    /// Whether the probes or a record have told of it, and not only a GPU or a scheduler.
    pub has_totals: bool,
    programs: LabelValues,
    records: RecordLabelLimits,
    /// The first user that was seen in it, whose share of the limits it uses.
    pub user: Option<u32>,
    /// Whether it has made way for another user's, and only waits for its last counts to be seen.
    pub is_retired: bool,
    pub live_processes: usize,
    /// When it last had a process, or its totals last changed.
    pub active_at: Duration,
    /// A sender of records need not be a traced process, so it may be alive without one.
    pub last_record_at: Option<Duration>,
}

impl WorkloadEntry {
    pub fn new(labels: Arc<Workload>, limits: &Limits, clock: Clock) -> Self {
        Self {
            totals: WorkloadTotals::new(labels, limits.custom_metrics, clock.unix_now()),
            gpus: Vec::new(),
            kernels: KernelSlots::new(limits.kernels),
            usage: Vec::new(),
            owner: JobOwner::default(),
            has_totals: false,
            programs: LabelValues::new(MAX_PROGRAMS),
            records: RecordLabelLimits::new(limits.kernels),
            user: None,
            is_retired: false,
            live_processes: 0,
            active_at: clock.now,
            last_record_at: None,
        }
    }

    /// Where the GPU is in `totals.by_gpu`. It is added if it is not there yet.
    #[inline(always)]
    pub fn index_of_gpu(&mut self, gpu: GpuId, gpus: &GpuRegistry, clock: Clock) -> usize {
        self.gpus.iter().position(|known| *known == gpu).unwrap_or_else(|| {
            let (uuid, created_at) = (gpus.uuid(gpu), clock.unix_now());
            self.totals.by_gpu.push(GpuTotals { uuid, created_at, ..GpuTotals::default() });
            self.gpus.push(gpu);
            self.gpus.len() - 1
        })
    }

    /// Adds to the counters that processes have too, and to the kernel's.
    #[inline(always)]
    pub fn add_to_counters(
        &mut self,
        call: &ClassifiedCall,
        hits: ProbeHits,
        caller: Caller,
        gpus: &GpuRegistry,
        clock: Clock,
    ) -> &mut GpuTotals {
        let index = self.index_of_gpu(caller.gpu, gpus, clock);
        let by_gpu = &mut self.totals.by_gpu;
        if let CallKind::Launch(name) = &call.kind {
            let launches = Launches { name: name.as_ref(), count: call.count, by: caller.process };
            let series = self.kernels.series(&launches, by_gpu, index, clock);
            series.launches += call.count;
            series.threads += u128::from(call.amount_done().unwrap_or(0));
        }
        counting::add_call(&mut by_gpu[index].all, call, hits);
        &mut by_gpu[index]
    }

    /// Adds to what only workloads have: histograms, ioctls by command and custom metrics.
    #[inline(always)]
    pub fn add_to_breakdowns(
        &mut self,
        call: &ClassifiedCall,
        gpu: GpuId,
        gpus: &GpuRegistry,
        custom: &[CustomMetric],
    ) {
        let totals = &mut self.totals;
        // Of spilled calls only the sum is known, which says nothing about their buckets.
        let has_duration = call.result.is_some() && !call.was_spilled;
        if has_duration && let Some(operation) = call.kind.timed_operation() {
            totals.durations[operation].record(call.count, call.duration_ns);
        }
        let failed = call.error().is_some();
        match &call.kind {
            CallKind::Copy { direction, .. } if !call.was_spilled => {
                if let Some(bytes) = call.amount_done() {
                    totals.copy_sizes[usize::from(*direction) % direction::COUNT].record(1, bytes);
                }
            }
            CallKind::Load if has_duration => {
                totals.loads[usize::from(failed)].record(call.count, call.duration_ns);
            }
            CallKind::Compile(program) if has_duration => {
                let program = program.as_ref().map(|name| self.programs.admit_or_other(&name.text));
                let labels = CompilationLabels { program, uuid: gpus.uuid(gpu), failed };
                totals.add_compilations(labels, call.count, call.duration_ns);
            }
            CallKind::Ioctl(command) => {
                let name = cuda::ioctl_name(*command).into();
                counting::add_timed_call(totals.ioctls.entry(name).or_default(), call);
            }
            CallKind::Custom(index) => {
                let Some(metric) = custom.get(*index) else { return };
                let sum = match metric.kind {
                    CustomKind::Calls => Some(0),
                    CustomKind::Sum => call.amount,
                    CustomKind::Duration => has_duration.then_some(call.duration_ns),
                    CustomKind::Histogram => call.amount.filter(|_| !call.was_spilled),
                };
                if let Some(sum) = sum {
                    totals.custom[*index].record(call.count, sum);
                }
            }
            _ => {}
        }
    }

    /// How many series the workload's records have made.
    pub fn record_series(&self) -> usize {
        self.records.series(&self.totals.records)
    }

    /// Returns how many of the record's values found no room within `max_series`.
    pub fn add_record(&mut self, record: &Record, max_series: usize, now: Duration) -> u64 {
        self.last_record_at = Some(now);
        self.records.add(record, &mut self.totals, &mut self.programs, max_series, now)
    }

    pub fn end_round(&mut self, retention: Retention, clock: Clock) {
        if self.live_processes > 0 {
            self.active_at = clock.now;
        }
        self.kernels.end_round(&mut self.totals.by_gpu, retention, clock);
        expire_gauges(&mut self.totals.records, clock.now);
    }
}
