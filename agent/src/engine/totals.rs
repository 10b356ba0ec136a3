//! One workload's totals, which do not depend on any process staying alive.

use std::collections::BTreeMap;
use std::sync::Arc;

use agent_common::event::direction;

use super::charge::{Activity, Charge, Hits, Name};
use super::counters::{Counters, Tally};
use super::devices::{Devices, GpuId};
use super::histogram::{self, Histogram};
use super::kernels::{self, Places};
use super::reported::Reported;
use crate::config::{CustomKind, CustomMetric};
use crate::cuda;
use crate::host::Workload;

/// Compiled programs with a label of their own; the rest are `other`.
const MAX_PROGRAMS: usize = 8;

#[derive(Clone, Copy, Debug, Default)]
pub struct KernelCounts {
    pub launches: u64,
    pub threads: u128,
}

#[derive(Clone, Debug, Default)]
pub struct GpuTotals {
    gpu: GpuId,
    pub uuid: Option<Arc<str>>,
    pub all: Counters,
    /// The share of `all` that is in no process's own series.
    pub unlisted: Option<Box<Counters>>,
    /// By place: see [`Totals::kernel_names`].
    pub kernels: Vec<KernelCounts>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Compilation {
    pub program: Option<Name>,
    pub uuid: Option<Arc<str>>,
    pub failed: bool,
}

#[derive(Clone, Debug)]
pub struct Totals {
    pub labels: Arc<Workload>,
    pub by_gpu: Vec<GpuTotals>,
    /// Filled in for a snapshot.
    pub kernel_names: Vec<Name>,
    pub durations: [Histogram; Activity::TIMED.len()],
    pub copy_sizes: [Histogram; direction::COUNT],
    /// Successes, then failures.
    pub loads: [Histogram; 2],
    pub compilations: BTreeMap<Compilation, Histogram>,
    pub(super) programs: Vec<Name>,
    pub ioctls: BTreeMap<&'static str, Tally>,
    /// In the order of the configuration.
    pub custom: Vec<Histogram>,
    pub reported: Reported,
}

impl Totals {
    pub fn new(labels: Arc<Workload>, custom: &'static [CustomMetric]) -> Self {
        Self {
            labels,
            by_gpu: Vec::new(),
            kernel_names: Vec::new(),
            durations: std::array::from_fn(|_| Histogram::new(histogram::CALL_NS)),
            copy_sizes: std::array::from_fn(|_| Histogram::new(histogram::COPY_BYTES)),
            loads: std::array::from_fn(|_| Histogram::new(histogram::COMPILATION_NS)),
            compilations: BTreeMap::new(),
            programs: Vec::new(),
            ioctls: BTreeMap::new(),
            reported: Reported::default(),
            custom: custom.iter().map(|metric| Histogram::new(&metric.bounds)).collect(),
        }
    }

    /// Adds to the counters that processes have too, and to the kernel's.
    #[inline(always)]
    pub fn count(
        &mut self,
        (charge, hits): (&Charge, Hits),
        gpu: GpuId,
        places: &mut Places,
        devices: &Devices,
    ) -> &mut GpuTotals {
        let index = self.by_gpu.iter().position(|totals| totals.gpu == gpu).unwrap_or_else(|| {
            self.by_gpu.push(GpuTotals { gpu, uuid: devices.uuid(gpu), ..GpuTotals::default() });
            self.by_gpu.len() - 1
        });
        let totals = &mut self.by_gpu[index];
        totals.all.add(charge, hits);
        if let Activity::Launch(name) = &charge.activity {
            let place =
                name.as_ref().map_or(kernels::UNKNOWN, |name| places.place(name, charge.count));
            if totals.kernels.len() <= place {
                totals.kernels.resize(place + 1, KernelCounts::default());
            }
            totals.kernels[place].launches += charge.count;
            totals.kernels[place].threads += u128::from(charge.amount_done().unwrap_or(0));
        }
        totals
    }

    /// Adds to what only workloads have.
    #[inline(always)]
    pub fn measure(
        &mut self,
        charge: &Charge,
        gpu: GpuId,
        devices: &Devices,
        custom: &[CustomMetric],
    ) {
        let has_returned = charge.result.is_some();
        if let Some(operation) =
            charge.activity.timed_as().filter(|_| has_returned && !charge.was_spilled)
        {
            self.durations[operation].record(charge.count, charge.duration_ns);
        }
        let failed = charge.error().is_some();
        match &charge.activity {
            Activity::Copy { direction, .. } if !charge.was_spilled => {
                if let Some(bytes) = charge.amount_done() {
                    self.copy_sizes[usize::from(*direction) % direction::COUNT].record(1, bytes);
                }
            }
            Activity::Load if has_returned && !charge.was_spilled => {
                self.loads[usize::from(failed)].record(charge.count, charge.duration_ns)
            }
            Activity::Compile(program) if has_returned && !charge.was_spilled => {
                let program = program.as_ref().map(|name| self.program_label(name));
                let series = Compilation { program, uuid: devices.uuid(gpu), failed };
                self.add_compilations(series, charge.count, charge.duration_ns);
            }
            Activity::Ioctl(command) => {
                self.ioctls.entry(cuda::ioctl_name(*command)).or_default().add(charge)
            }
            Activity::Custom(index) => {
                let Some((metric, values)) = custom.get(*index).zip(self.custom.get_mut(*index))
                else {
                    return;
                };
                let sum = match metric.kind {
                    // Only their sum is known, which says nothing about their buckets.
                    CustomKind::Duration | CustomKind::Histogram if charge.was_spilled => None,
                    CustomKind::Calls => Some(0),
                    CustomKind::Duration => has_returned.then_some(charge.duration_ns),
                    CustomKind::Sum | CustomKind::Histogram => charge.amount,
                };
                sum.inspect(|sum| values.record(charge.count, *sum));
            }
            _ => {}
        }
    }

    pub(super) fn add_compilations(&mut self, series: Compilation, count: u64, duration_ns: u64) {
        let times = self.compilations.entry(series);
        times
            .or_insert_with(|| Histogram::new(histogram::COMPILATION_NS))
            .record(count, duration_ns);
    }

    pub(super) fn program_label(&mut self, name: &Name) -> Name {
        if !self.programs.contains(name) && self.programs.len() < MAX_PROGRAMS {
            self.programs.push(name.clone());
        }
        if self.programs.contains(name) { name.clone() } else { "other".into() }
    }
}
