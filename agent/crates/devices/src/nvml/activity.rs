//! How busy a GPU's parts are, from GPM on Hopper and later. A figure is the mean between two
//! samples, so the first poll has none.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nvml_wrapper::Device as Handle;
use nvml_wrapper::enums::gpm::GpmMetricId as Metric;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};
use warpwatch_model::device::{Device, Figure as F, Figures};

/// NVML wants more than 100 ms between samples.
const SHORTEST_SPAN: Duration = Duration::from_millis(120);
const MIB: f64 = (1 << 20) as f64;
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

struct Span<'nvml> {
    last_sample: GpmSample<'nvml>,
    ended: Instant,
    figures: Figures,
}

/// A GPU instance's id, and its first UUID, since ids are used again; `None` for the whole GPU.
type Part = Option<(u32, Option<String>)>;

#[derive(Default)]
pub struct Activity<'nvml>(BTreeMap<Part, Span<'nvml>>);

impl<'nvml> Activity<'nvml> {
    pub fn read(&mut self, handle: &Handle<'nvml>, is_split: bool, gpu: &mut Device) {
        let mut before = std::mem::take(&mut self.0);
        if !handle.gpm_support().unwrap_or(false) {
            return;
        }
        let whole = (!is_split).then_some((None, &mut gpu.figures));
        let parts = gpu.instances.iter_mut().filter_map(|instance| {
            Some((Some((instance.gpu_instance?, instance.uuid.clone())), &mut instance.figures))
        });
        let id = |part: &Part| part.as_ref().map(|(id, _)| *id);
        for (part, figures) in whole.into_iter().chain(parts) {
            if self.0.keys().any(|done| id(done) == id(&part)) {
                continue;
            }
            if let Some(span) = next_span(handle, id(&part), before.remove(&part)) {
                figures.extend(&span.figures);
                self.0.insert(part, span);
            }
        }
    }
}

fn next_span<'nvml>(
    handle: &Handle<'nvml>,
    gpu_instance: Option<u32>,
    before: Option<Span<'nvml>>,
) -> Option<Span<'nvml>> {
    if before.as_ref().is_some_and(|before| before.ended.elapsed() < SHORTEST_SPAN) {
        return before;
    }
    let sample = gpu_instance.map_or_else(|| handle.gpm_sample(), |id| handle.gpm_mig_sample(id));
    let mut span =
        Span { last_sample: sample.ok()?, ended: Instant::now(), figures: Figures::default() };
    super::worker::note_return();
    let metrics = METRICS.map(|(_, metric)| metric);
    let results = before.and_then(|before| {
        gpm_metrics_get(handle.nvml(), &before.last_sample, &span.last_sample, &metrics).ok()
    });
    for ((figure, _), result) in METRICS.into_iter().zip(results.unwrap_or_default()) {
        let value = result.ok().map(|result| result.value);
        if matches!(figure, F::PcieTransmit | F::PcieReceive) {
            span.figures.within(figure, value.map(|rate| rate * MIB), 0.0, MAX_BYTES_PER_SECOND);
        } else {
            span.figures.percent(figure, value);
        }
    }
    Some(span)
}
