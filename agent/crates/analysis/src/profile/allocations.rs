//! Summarises the allocations that were made during a profile, and finds those never freed.

use std::collections::HashMap;

use serde::Serialize;
use warpwatch_model::capture::{Capture, RecordingInfo, Span, SpanDetail, SpanKind};
use warpwatch_model::units::seconds;

use super::buckets::{LabelledBucket, size_histogram};

/// The summary lists this many of the allocations that were never freed.
const MAX_LISTED: usize = 10;
const MIN_ALLOCATIONS_FOR_CHURN: u64 = 10;

/// How the processes' memory behaved during the profile.
#[derive(Clone, Copy, Debug, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "kebab-case")]
pub enum AllocationPattern {
    /// Nothing was allocated.
    Steady,
    /// Memory was allocated, and it neither grew throughout nor churned.
    OneTime,
    /// Each of the profile's last three quarters has an allocation that was never freed.
    Growing,
    /// There were many allocations, and at least half as many frees.
    Churning,
}

/// An allocation that was made during the profile and not freed by its end.
#[derive(Debug, Serialize)]
pub struct UnfreedAllocation {
    pub pid: u32,
    pub address: String,
    /// The kind of memory, such as `device`.
    pub kind: String,
    pub bytes: u64,
    /// The time from the start of the profile to the allocation.
    pub at_seconds: f64,
}

/// The allocations and frees of all processes in a profile.
#[derive(Debug, Serialize)]
pub struct AllocationSummary {
    pub pattern: AllocationPattern,
    pub allocations: u64,
    pub frees: u64,
    pub failures: u64,
    pub allocated_bytes: u64,
    pub sizes: Vec<LabelledBucket>,
    /// How many allocations were made during the profile and not freed by its end.
    pub never_freed: u64,
    pub never_freed_bytes: u64,
    pub largest_never_freed: Vec<UnfreedAllocation>,
}

struct LiveAllocation<'a> {
    call: &'a Span,
    address: u64,
    bytes: u64,
    context: u64,
}

impl AllocationSummary {
    pub fn of(capture: &Capture) -> Self {
        let mut calls: Vec<_> = capture
            .spans
            .iter()
            .filter(|span| {
                span.kind == SpanKind::Allocate
                    || matches!(
                        span.detail,
                        SpanDetail::Memory { .. } | SpanDetail::ContextFreed { .. }
                    )
            })
            .collect();
        // The driver can reuse an address as soon as its free has begun.
        calls.sort_by_key(
            |span| if span.kind == SpanKind::Free { span.start_ns } else { span.end_ns() },
        );
        let mut live = HashMap::<_, LiveAllocation>::new();
        let mut sizes = Vec::new();
        let mut frees = 0;
        let mut failures = 0;
        for call in calls {
            if call.kind == SpanKind::Allocate && call.error().is_some() {
                failures += 1;
            }
            match call.detail {
                SpanDetail::ContextFreed { context, .. } => {
                    let freed = live
                        .extract_if(|_, old| old.call.pid == call.pid && old.context == context);
                    frees += freed.count() as u64;
                }
                SpanDetail::Memory { address, .. } if call.kind == SpanKind::Free => {
                    frees += 1;
                    live.remove(&(call.pid, address));
                }
                SpanDetail::Memory { address, bytes, context, .. } => {
                    sizes.push(bytes);
                    live.insert(
                        (call.pid, address),
                        LiveAllocation { call, address, bytes, context },
                    );
                }
                _ => {}
            }
        }
        let mut unfreed: Vec<_> = live.into_values().collect();
        unfreed.sort_by_key(|live| (std::cmp::Reverse(live.bytes), live.call.start_ns));
        let describe = |live: &LiveAllocation| UnfreedAllocation {
            pid: live.call.pid,
            address: format!("{:#x}", live.address),
            kind: capture.name(live.call.name).to_owned(),
            bytes: live.bytes,
            at_seconds: seconds(live.call.start_ns.saturating_sub(capture.info.start_ns)),
        };
        let allocations = sizes.len() as u64;
        Self {
            pattern: if allocations == 0 {
                AllocationPattern::Steady
            } else if is_growing(&unfreed, &capture.info) {
                AllocationPattern::Growing
            } else if allocations >= MIN_ALLOCATIONS_FOR_CHURN && frees * 2 >= allocations {
                AllocationPattern::Churning
            } else {
                AllocationPattern::OneTime
            },
            allocations,
            frees,
            failures,
            allocated_bytes: sizes.iter().copied().fold(0, u64::saturating_add),
            sizes: size_histogram(&sizes),
            never_freed: unfreed.len() as u64,
            never_freed_bytes: unfreed.iter().map(|live| live.bytes).fold(0, u64::saturating_add),
            largest_never_freed: unfreed.iter().take(MAX_LISTED).map(describe).collect(),
        }
    }
}

/// A job that is only starting allocates early in the profile, while a leak goes on to its end.
fn is_growing(unfreed: &[LiveAllocation], info: &RecordingInfo) -> bool {
    let length_ns = (info.end_ns - info.start_ns).max(1);
    let quarter_of = |call: &Span| call.start_ns.saturating_sub(info.start_ns) * 4 / length_ns;
    (1..4).all(|quarter| unfreed.iter().any(|live| quarter_of(live.call) == quarter))
}
