//! Adds up a profile's spans by kernel name, by operation, or by a copy's direction and size.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use warpwatch_model::capture::{Capture, Outcome, RangeSpan, Span, SpanDetail, SpanKind};
use warpwatch_model::cuda::direction_name;
use warpwatch_model::units::seconds;

use super::buckets::SizeClass;
use super::steps::StepPeriods;

/// The totals of the spans that have one name.
#[derive(Debug, Serialize)]
pub struct SpanGroup {
    /// For copies, this is their direction.
    pub name: String,
    /// Only copies have a size class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<&'static str>,
    pub count: u64,
    pub failures: u64,
    pub bytes: Option<u64>,
    /// A group has host time or GPU time, and has neither unless all its spans were timed.
    pub host_seconds: Option<f64>,
    pub gpu_seconds: Option<f64>,
    /// Only a profile with whole steps has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_step: Option<PerStep>,
}

/// A group's means over the whole steps of all processes, without what came before or after those.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PerStep {
    pub count: f64,
    pub bytes: Option<f64>,
    /// This is host time or GPU time, as the group's is.
    pub seconds: Option<f64>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey<'a> {
    name: &'a str,
    size: Option<SizeClass>,
}

/// Groups the spans of these kinds by name. The group with the greatest `weight` comes first.
pub(super) fn by_name(
    capture: &Capture,
    periods: &StepPeriods,
    kinds: &[SpanKind],
    weight: fn(&SpanGroup) -> Option<f64>,
) -> Vec<SpanGroup> {
    // A span that has no name of its own takes that of its call.
    let name = |span: &Span| capture.name(if span.name == 0 { span.api } else { span.name });
    let mut groups = group_by(&capture.spans, periods, |span| {
        kinds.contains(&span.kind).then(|| GroupKey { name: name(span), size: None })
    });
    groups.sort_by(|a, b| weight(b).unwrap_or(0.0).total_cmp(&weight(a).unwrap_or(0.0)));
    groups
}

/// Groups the copy calls by direction and size class.
pub(super) fn copies(capture: &Capture, periods: &StepPeriods) -> Vec<SpanGroup> {
    group_by(&capture.spans, periods, |span| match (span.kind, span.detail) {
        (SpanKind::Copy, SpanDetail::Transfer { direction, bytes, .. }) => {
            Some(GroupKey { name: direction_name(direction), size: bytes.map(SizeClass::of) })
        }
        _ => None,
    })
}

/// Groups the finished ranges by name. The one with the most time comes first.
pub(super) fn ranges(capture: &Capture, periods: &StepPeriods) -> Vec<SpanGroup> {
    let finished = capture.ranges.iter().filter(|range| !range.is_unfinished);
    let spans: Vec<_> = finished.map(RangeSpan::as_span).collect();
    let mut groups = group_by(&spans, periods, |span| {
        Some(GroupKey { name: capture.name(span.name), size: None })
    });
    groups.sort_by(|a, b| b.host_seconds.unwrap_or(0.0).total_cmp(&a.host_seconds.unwrap_or(0.0)));
    groups
}

/// A span is left out if `key_of` returns `None`.
fn group_by<'a>(
    spans: &'a [Span],
    periods: &StepPeriods,
    key_of: impl Fn(&'a Span) -> Option<GroupKey<'a>>,
) -> Vec<SpanGroup> {
    let mut members = BTreeMap::<_, Vec<&Span>>::new();
    for span in spans {
        if let Some(key) = key_of(span) {
            members.entry(key).or_default().push(span);
        }
    }
    members.iter().map(|(key, spans)| add_up(key, spans, periods)).collect()
}

fn add_up(key: &GroupKey, spans: &[&Span], periods: &StepPeriods) -> SpanGroup {
    let is_timed = spans.iter().all(|span| span.outcome != Outcome::ReturnNotSeen);
    let time = is_timed
        .then(|| seconds(spans.iter().map(|span| span.duration_ns).fold(0, u64::saturating_add)));
    let is_on_device = spans.iter().all(|span| span.kind.is_on_device());
    let bytes = spans.iter().filter_map(|span| span.bytes_moved()).reduce(u64::saturating_add);
    let mean = |value: fn(&Span) -> f64| {
        let in_steps = spans.iter().filter(|span| periods.contains(span.pid, span.start_ns));
        in_steps.fold(0.0, |sum, span| sum + value(span)) / periods.count as f64
    };
    SpanGroup {
        name: key.name.to_owned(),
        size: key.size.map(SizeClass::label),
        count: spans.len() as u64,
        failures: spans.iter().filter(|span| span.error().is_some()).count() as u64,
        bytes,
        host_seconds: time.filter(|_| !is_on_device),
        gpu_seconds: time.filter(|_| is_on_device),
        per_step: (periods.count > 0).then(|| PerStep {
            count: mean(|_| 1.0),
            bytes: bytes.map(|_| mean(|span| span.bytes_moved().unwrap_or(0) as f64)),
            seconds: is_timed.then(|| mean(|span| seconds(span.duration_ns))),
        }),
    }
}
