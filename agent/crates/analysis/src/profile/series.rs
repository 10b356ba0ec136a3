//! Turns a profile's samples into time series, such as one GPU's power or one process's CPU use.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use warpwatch_model::capture::{Capture, SampleKind, SampleSubject, SpanDetail};
use warpwatch_model::units;

/// The kernel counts CPU time in steps of 10 ms, so a rate over a shorter period would be noise.
const CPU_PERIOD_NS: u64 = 250_000_000;

#[derive(Clone, Copy)]
pub(super) struct Point {
    pub time_ns: u64,
    pub value: f64,
}

/// The average and the peak of one time series.
#[derive(Debug, Serialize)]
pub struct SeriesSummary {
    /// A GPU's UUID, or `process PID`.
    pub subject: String,
    /// The JSON name of `kind`, which ends in the unit of the values.
    pub reading: &'static str,
    pub average: f64,
    pub peak: f64,
    #[serde(skip)]
    pub kind: SampleKind,
}

/// How one kind of sample is named and formatted.
pub(super) struct Presentation {
    /// The name in the JSON of the analysis and of the timeline.
    pub key: &'static str,
    /// The name in the text and HTML reports.
    pub title: &'static str,
    pub format: fn(f64) -> String,
}

pub(super) fn presentation(kind: SampleKind) -> Presentation {
    let (key, title, format): (_, _, fn(f64) -> String) = match kind {
        SampleKind::Utilization => ("utilization_ratio", "GPU utilization", units::percent),
        SampleKind::Temperature => ("temperature_celsius", "GPU temperature", units::celsius),
        SampleKind::Power => ("power_watts", "GPU power", units::watts),
        SampleKind::DeviceMemory => ("memory_used_bytes", "GPU memory", units::bytes),
        SampleKind::CpuTime => ("cpu_ratio", "CPU, of one core", units::percent),
        SampleKind::HostMemory => ("resident_bytes", "Host memory", units::bytes),
        SampleKind::Allocated => ("allocated_bytes", "Allocated on GPUs", units::bytes),
    };
    Presentation { key, title, format }
}

pub fn subject_name(subject: &SampleSubject) -> String {
    match subject {
        SampleSubject::Gpu(uuid) => uuid.clone(),
        SampleSubject::Process(pid) => format!("process {pid}"),
    }
}

/// Returns every series that has points, each in order of time. CPU time becomes a rate. If it is
/// known which GPUs the processes used, the other GPUs are left out.
pub(super) fn time_series(capture: &Capture) -> BTreeMap<(SampleKind, SampleSubject), Vec<Point>> {
    let used_gpus: BTreeSet<_> = (capture.info.processes.values())
        .flat_map(|process| process.gpus.values().map(String::as_str))
        .chain(capture.spans.iter().filter_map(|span| capture.gpu(span)))
        .collect();
    let is_relevant = |subject: &SampleSubject| match subject {
        SampleSubject::Gpu(uuid) => used_gpus.is_empty() || used_gpus.contains(&**uuid),
        SampleSubject::Process(_) => true,
    };
    let mut series = BTreeMap::<_, Vec<Point>>::new();
    for sample in capture.samples.iter().filter(|sample| is_relevant(&sample.subject)) {
        let point = Point { time_ns: sample.time_ns, value: sample.value };
        series.entry((sample.reading, sample.subject.clone())).or_default().push(point);
    }
    if capture.has_allocations {
        for span in &capture.spans {
            if let SpanDetail::Memory { live_bytes, .. }
            | SpanDetail::ContextFreed { live_bytes, .. } = span.detail
            {
                let key = (SampleKind::Allocated, SampleSubject::Process(span.pid));
                let point = Point { time_ns: span.end_ns(), value: live_bytes as f64 };
                series.entry(key).or_default().push(point);
            }
        }
    }
    for ((kind, _), points) in &mut series {
        points.sort_by_key(|point| point.time_ns);
        if *kind == SampleKind::CpuTime {
            points.dedup_by(|next, last| next.time_ns - last.time_ns < CPU_PERIOD_NS);
            *points = points.windows(2).map(|pair| rate(pair[0], pair[1])).collect();
        }
    }
    series.retain(|_, points| !points.is_empty());
    series
}

fn rate(from: Point, to: Point) -> Point {
    let value = (to.value - from.value) / units::seconds(to.time_ns - from.time_ns);
    Point { time_ns: to.time_ns, value }
}

pub fn summaries(capture: &Capture) -> Vec<SeriesSummary> {
    time_series(capture)
        .into_iter()
        .map(|((kind, subject), points)| SeriesSummary {
            subject: subject_name(&subject),
            reading: presentation(kind).key,
            average: average(kind, &points, capture.info.end_ns),
            peak: points.iter().map(|point| point.value).fold(f64::MIN, f64::max),
            kind,
        })
        .collect()
}

/// Allocations change at uneven times, so each of their values is weighted by how long it held,
/// and the last holds until `end_ns`. The other kinds are sampled at even intervals.
fn average(kind: SampleKind, points: &[Point], end_ns: u64) -> f64 {
    let length_ns = points.first().map_or(0, |first| end_ns.saturating_sub(first.time_ns));
    if kind != SampleKind::Allocated || length_ns == 0 {
        return points.iter().map(|point| point.value).sum::<f64>() / points.len() as f64;
    }
    let held_until = points.iter().skip(1).map(|next| end_ns.min(next.time_ns)).chain([end_ns]);
    let weighted = points
        .iter()
        .zip(held_until)
        .map(|(point, until_ns)| point.value * until_ns.saturating_sub(point.time_ns) as f64);
    weighted.sum::<f64>() / length_ns as f64
}
