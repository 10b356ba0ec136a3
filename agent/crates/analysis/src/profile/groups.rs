//! Adds up a profile's spans by kernel name, by operation, or by a copy's direction and size.

use std::collections::BTreeMap;

use serde::Serialize;
use warpwatch_model::capture::{Capture, Outcome, Span, SpanDetail, SpanKind};
use warpwatch_model::cuda::direction_name;
use warpwatch_model::units::seconds;

use super::buckets::SizeClass;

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
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey<'a> {
    name: &'a str,
    size: Option<SizeClass>,
}

/// Groups the spans of these kinds by name. The group with the greatest `weight` comes first.
pub fn by_name(
    capture: &Capture,
    kinds: &[SpanKind],
    weight: fn(&SpanGroup) -> Option<f64>,
) -> Vec<SpanGroup> {
    // A span that has no name of its own takes that of its call.
    let name = |span: &Span| capture.name(if span.name == 0 { span.api } else { span.name });
    let mut groups = group_by(capture, |span| {
        kinds.contains(&span.kind).then(|| GroupKey { name: name(span), size: None })
    });
    groups.sort_by(|a, b| weight(b).unwrap_or(0.0).total_cmp(&weight(a).unwrap_or(0.0)));
    groups
}

/// Groups the copy calls by direction and size class.
pub fn copies(capture: &Capture) -> Vec<SpanGroup> {
    group_by(capture, |span| match (span.kind, span.detail) {
        (SpanKind::Copy, SpanDetail::Transfer { direction, bytes, .. }) => {
            Some(GroupKey { name: direction_name(direction), size: bytes.map(SizeClass::of) })
        }
        _ => None,
    })
}

/// A span is left out if `key_of` returns `None`.
fn group_by<'a>(
    capture: &'a Capture,
    key_of: impl Fn(&'a Span) -> Option<GroupKey<'a>>,
) -> Vec<SpanGroup> {
    let mut members = BTreeMap::<_, Vec<&Span>>::new();
    for span in &capture.spans {
        if let Some(key) = key_of(span) {
            members.entry(key).or_default().push(span);
        }
    }
    members.iter().map(|(key, spans)| add_up(key, spans)).collect()
}

fn add_up(key: &GroupKey, spans: &[&Span]) -> SpanGroup {
    let is_timed = spans.iter().all(|span| span.outcome != Outcome::ReturnNotSeen);
    let time = is_timed
        .then(|| seconds(spans.iter().map(|span| span.duration_ns).fold(0, u64::saturating_add)));
    let is_on_device = spans.iter().all(|span| span.kind.is_on_device());
    SpanGroup {
        name: key.name.to_owned(),
        size: key.size.map(SizeClass::label),
        count: spans.len() as u64,
        failures: spans.iter().filter(|span| span.error().is_some()).count() as u64,
        bytes: spans.iter().filter_map(|span| span.bytes_moved()).reduce(u64::saturating_add),
        host_seconds: time.filter(|_| !is_on_device),
        gpu_seconds: time.filter(|_| is_on_device),
    }
}
