//! A capture's readings over time.

use std::collections::{BTreeMap, BTreeSet};

use warpwatch_model::capture::{Capture, SampleKind, SampleSubject, SpanDetail};
use warpwatch_model::units;

/// The kernel counts CPU time in steps of 10 ms, so a shorter period would be mostly noise.
const CPU_PERIOD_NS: u64 = 250_000_000;

pub type Points = Vec<(u64, f64)>;

/// How a reading is named and shown.
pub struct Presentation {
    pub key: &'static str,
    pub title: &'static str,
    pub show: fn(f64) -> String,
}

pub fn presentation(reading: SampleKind) -> Presentation {
    let (key, title, show): (_, _, fn(f64) -> String) = match reading {
        SampleKind::Utilization => ("utilization_ratio", "GPU utilization", units::percent),
        SampleKind::Temperature => ("temperature_celsius", "GPU temperature", units::celsius),
        SampleKind::Power => ("power_watts", "GPU power", units::watts),
        SampleKind::DeviceMemory => ("memory_used_bytes", "GPU memory", units::bytes),
        SampleKind::CpuTime => ("cpu_ratio", "CPU, of one core", units::percent),
        SampleKind::HostMemory => ("resident_bytes", "Host memory", units::bytes),
        SampleKind::Allocated => ("allocated_bytes", "Allocated on GPUs", units::bytes),
    };
    Presentation { key, title, show }
}

pub fn subject_name(subject: &SampleSubject) -> String {
    match subject {
        SampleSubject::Gpu(uuid) => uuid.clone(),
        SampleSubject::Process(pid) => format!("process {pid}"),
    }
}

/// Only of the GPUs that the processes used, if any of those is known. CPU time becomes its rate.
pub fn all(capture: &Capture) -> BTreeMap<(SampleKind, SampleSubject), Points> {
    let known = capture
        .info
        .processes
        .values()
        .flat_map(|process| process.gpus.values().map(String::as_str));
    let used: BTreeSet<_> =
        known.chain(capture.spans.iter().filter_map(|span| capture.gpu(span))).collect();
    let mut series = BTreeMap::<_, Points>::new();
    for sample in &capture.samples {
        if !matches!(&sample.subject, SampleSubject::Gpu(uuid) if !used.is_empty() && !used.contains(&**uuid))
        {
            series
                .entry((sample.reading, sample.subject.clone()))
                .or_default()
                .push((sample.time_ns, sample.value));
        }
    }
    for span in capture.spans.iter().filter(|_| capture.has_allocations) {
        if let SpanDetail::Memory { live_bytes: bytes, .. }
        | SpanDetail::Emptied { live_bytes: bytes, .. } = span.detail
        {
            series
                .entry((SampleKind::Allocated, SampleSubject::Process(span.pid)))
                .or_default()
                .push((span.end_ns(), bytes as f64));
        }
    }
    for ((reading, _), points) in &mut series {
        points.sort_by_key(|(time, _)| *time);
        if *reading == SampleKind::CpuTime {
            points.dedup_by(|next, last| next.0 - last.0 < CPU_PERIOD_NS);
            let rate = |pair: &[(u64, f64)]| {
                (pair[1].0, (pair[1].1 - pair[0].1) / units::seconds(pair[1].0 - pair[0].0))
            };
            *points = points.windows(2).map(rate).collect();
        }
    }
    series.retain(|_, points| !points.is_empty());
    series
}

/// Each value counts for as long as it stood, and the last one until `end_ns`.
pub fn average(reading: SampleKind, points: &Points, end_ns: u64) -> f64 {
    let span_ns = points.first().map_or(0, |(first, _)| end_ns.saturating_sub(*first));
    // The others are sampled at even intervals.
    if reading != SampleKind::Allocated || span_ns == 0 {
        return points.iter().map(|(_, value)| value).sum::<f64>() / points.len() as f64;
    }
    let ends = points.iter().skip(1).map(|(time, _)| end_ns.min(*time)).chain([end_ns]);
    points
        .iter()
        .zip(ends)
        .map(|((from, value), to)| value * to.saturating_sub(*from) as f64)
        .sum::<f64>()
        / span_ns as f64
}
