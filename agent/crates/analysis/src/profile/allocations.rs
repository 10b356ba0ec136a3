//! What was allocated during a profile, and what became of it.

use std::collections::HashMap;

use serde::Serialize;
use warpwatch_model::capture::{Capture, Span, SpanDetail, SpanKind};
use warpwatch_model::units::seconds;

use super::analysis::{Class, size_classes};

const MAX_LISTED: usize = 10;
/// Fewer are no pattern.
const REPEATS: u64 = 10;

#[derive(Debug, Serialize)]
pub struct Kept {
    pub pid: u32,
    pub address: String,
    pub kind: String,
    pub bytes: u64,
    /// Since the profile began.
    pub at_seconds: f64,
}

#[derive(Debug, Default, Serialize)]
pub struct Allocations {
    /// `steady`, `one_time`, `growing` or `churning`.
    pub pattern: &'static str,
    pub allocations: u64,
    pub frees: u64,
    pub failures: u64,
    pub allocated_bytes: u64,
    pub sizes: Vec<Class>,
    /// Allocated during the profile, and not freed by its end.
    pub never_freed: u64,
    pub never_freed_bytes: u64,
    pub largest_never_freed: Vec<Kept>,
}

impl Allocations {
    pub fn of(capture: &Capture) -> Self {
        let mut calls: Vec<_> = capture
            .spans
            .iter()
            .filter(|span| {
                span.kind == SpanKind::Allocate
                    || matches!(span.detail, SpanDetail::Memory { .. } | SpanDetail::Emptied { .. })
            })
            .collect();
        // An address can be given out again as soon as its free has begun.
        calls.sort_by_key(
            |span| if span.kind == SpanKind::Free { span.start_ns } else { span.end_ns() },
        );
        let (mut this, mut live, mut sizes) =
            (Self::default(), HashMap::<_, (&Span, u64)>::new(), Vec::new());
        for span in calls {
            this.failures += u64::from(span.kind == SpanKind::Allocate && span.error().is_some());
            if let SpanDetail::Emptied { context: gone, .. } = span.detail {
                let is_gone = |made: &Span| matches!(made.detail, SpanDetail::Memory { context, .. } if context == gone);
                this.frees += live
                    .extract_if(|_, (made, _)| made.pid == span.pid && is_gone(made))
                    .count() as u64;
            }
            let SpanDetail::Memory { address, bytes, .. } = span.detail else { continue };
            if span.kind == SpanKind::Free {
                this.frees += 1;
                live.remove(&(span.pid, address));
            } else {
                sizes.push(bytes);
                live.insert((span.pid, address), (span, bytes));
            }
        }
        let mut kept: Vec<_> = live.into_iter().collect();
        kept.sort_by_key(|(_, (span, bytes))| (std::cmp::Reverse(*bytes), span.start_ns));
        let (start_ns, end_ns) = (capture.info.start_ns, capture.info.end_ns);
        // A job that is only starting allocates in the first quarters, and a leak in all.
        let is_kept_in = |quarter: u64| {
            kept.iter().any(|(_, (span, _))| {
                span.start_ns.saturating_sub(start_ns) * 4 / (end_ns - start_ns).max(1) == quarter
            })
        };
        Self {
            pattern: match sizes.len() as u64 {
                0 => "steady",
                _ if (1..4).all(is_kept_in) => "growing",
                count if count >= REPEATS && this.frees * 2 >= count => "churning",
                _ => "one_time",
            },
            allocations: sizes.len() as u64,
            allocated_bytes: sizes.iter().copied().fold(0, u64::saturating_add),
            sizes: size_classes(&sizes),
            never_freed: kept.len() as u64,
            never_freed_bytes: kept
                .iter()
                .map(|(_, (_, bytes))| *bytes)
                .fold(0, u64::saturating_add),
            largest_never_freed: (kept.iter().take(MAX_LISTED))
                .map(|((pid, address), (span, bytes))| Kept {
                    pid: *pid,
                    address: format!("{address:#x}"),
                    kind: capture.name(span.name).to_owned(),
                    bytes: *bytes,
                    at_seconds: seconds(span.start_ns.saturating_sub(start_ns)),
                })
                .collect(),
            ..this
        }
    }
}
