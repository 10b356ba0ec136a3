//! How busy a GPU's units are, from NVML's GPU performance monitoring (GPM) on Hopper and later.
//! A figure is the mean between two samples, so the first poll has none.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nvml_wrapper::Device as Handle;
use nvml_wrapper::enums::gpm::GpmMetricId as Metric;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};
use warpwatch_model::device::{Device, Figure as F, Figures};

/// NVML wants more than 100 ms between samples.
const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(120);
const MIB: f64 = (1 << 20) as f64;
/// A PCIe rate above this is the driver's mistake, and is left out.
const MAX_BYTES_PER_SECOND: f64 = 1e13;

const METRICS: [(F, Metric); 10] = [
    (F::EngineActivity, Metric::GraphicsUtil),
    (F::SmActivity, Metric::SmUtil),
    (F::SmOccupancy, Metric::SmOccupancy),
    (F::TensorActivity, Metric::AnyTensorUtil),
    (F::Fp64Activity, Metric::Fp64Util),
    (F::Fp32Activity, Metric::Fp32Util),
    (F::Fp16Activity, Metric::Fp16Util),
    (F::MemoryBandwidth, Metric::DramBwUtil),
    (F::PcieTransmit, Metric::PcieTxPerSec),
    (F::PcieReceive, Metric::PcieRxPerSec),
];

/// A GPM sample, with the figures for the time between the sample before it and itself.
struct Measurement<'nvml> {
    sample: GpmSample<'nvml>,
    taken_at: Instant,
    figures: Figures,
}

/// What GPM is asked to measure.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SampleTarget {
    WholeGpu,
    /// The UUID of its first MIG device tells it from an earlier instance that had the same id.
    GpuInstance {
        id: u32,
        first_uuid: Option<String>,
    },
}

/// Keeps the last measurement of a GPU, or of each of its GPU instances under MIG.
#[derive(Default)]
pub struct ActivitySampler<'nvml>(BTreeMap<SampleTarget, Measurement<'nvml>>);

impl<'nvml> ActivitySampler<'nvml> {
    /// Adds the figures to `gpu`, whose MIG mode and MIG devices must have been read already.
    pub fn read(&mut self, handle: &Handle<'nvml>, gpu: &mut Device) {
        let mut previous = std::mem::take(&mut self.0);
        if !handle.gpm_support().unwrap_or(false) {
            return;
        }
        let mut targets = Vec::new();
        if gpu.figures.get(F::MigEnabled) != Some(1.0) {
            targets.push((SampleTarget::WholeGpu, &mut gpu.figures));
        }
        for instance in &mut gpu.instances {
            if let Some(id) = instance.gpu_instance {
                let target = SampleTarget::GpuInstance { id, first_uuid: instance.uuid.clone() };
                targets.push((target, &mut instance.figures));
            }
        }
        let instance_id = |target: &SampleTarget| match target {
            SampleTarget::WholeGpu => None,
            SampleTarget::GpuInstance { id, .. } => Some(*id),
        };
        for (target, figures) in targets {
            // MIG devices can share a GPU instance, and only the first of them gets its figures.
            let id = instance_id(&target);
            if self.0.keys().any(|measured| instance_id(measured) == id) {
                continue;
            }
            if let Some(measurement) = measure(handle, id, previous.remove(&target)) {
                figures.extend(&measurement.figures);
                self.0.insert(target, measurement);
            }
        }
    }
}

/// Returns `previous` again if it is too soon for a new sample.
fn measure<'nvml>(
    handle: &Handle<'nvml>,
    gpu_instance: Option<u32>,
    previous: Option<Measurement<'nvml>>,
) -> Option<Measurement<'nvml>> {
    if previous.as_ref().is_some_and(|previous| previous.taken_at.elapsed() < MIN_SAMPLE_INTERVAL) {
        return previous;
    }
    let sample = gpu_instance.map_or_else(|| handle.gpm_sample(), |id| handle.gpm_mig_sample(id));
    let mut current =
        Measurement { sample: sample.ok()?, taken_at: Instant::now(), figures: Figures::default() };
    super::progress::note_return();
    let metrics = METRICS.map(|(_, metric)| metric);
    let results = previous.and_then(|previous| {
        gpm_metrics_get(handle.nvml(), &previous.sample, &current.sample, &metrics).ok()
    });
    for ((figure, _), result) in METRICS.into_iter().zip(results.unwrap_or_default()) {
        let value = result.ok().map(|result| result.value);
        if matches!(figure, F::PcieTransmit | F::PcieReceive) {
            current.figures.within(figure, value.map(|rate| rate * MIB), 0.0, MAX_BYTES_PER_SECOND);
        } else {
            current.figures.percent(figure, value);
        }
    }
    Some(current)
}
