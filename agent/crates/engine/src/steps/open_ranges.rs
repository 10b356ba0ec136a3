//! Pairs the ends of one process's ranges with their beginnings.
//!
//! Ranges need not nest: a generator can hold one open across others, and any thread can end one. So
//! they are paired by id, and by their order in the thread only where the library shows no id.

use std::time::Duration;

use agent_common::range::{NAME_BYTES, RangeMark};
use warpwatch_model::losses::{Loss, Losses};
use warpwatch_model::steps::RangeKind;

/// This is for all threads together, and also bounds the work for each mark.
const MAX_OPEN: usize = 64;

/// A range's name as the process gave it: any bytes, perhaps cut short.
#[derive(Clone, Copy)]
pub struct RangeName {
    bytes: [u8; NAME_BYTES],
    length: usize,
}

impl RangeName {
    pub fn new(name: &[u8]) -> Self {
        let (mut bytes, length) = ([0; NAME_BYTES], name.len().min(NAME_BYTES));
        bytes[..length].copy_from_slice(&name[..length]);
        Self { bytes, length }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

struct OpenRange {
    id: u64,
    tid: u32,
    name: RangeName,
    kind: RangeKind,
    began: Duration,
}

pub struct FinishedRange {
    /// The thread that began it.
    pub tid: u32,
    pub name: RangeName,
    pub kind: RangeKind,
    /// This is on the monotonic clock.
    pub began: Duration,
    pub duration: Duration,
    /// Whether it lies in another of its kind, as the step of an optimizer that another wraps does.
    pub is_nested: bool,
}

impl FinishedRange {
    pub fn ended(&self) -> Duration {
        self.began + self.duration
    }
}

/// The oldest comes first.
#[derive(Default)]
pub struct OpenRanges(Vec<OpenRange>);

impl OpenRanges {
    pub fn begin(&mut self, mark: &RangeMark, name: &[u8], losses: &mut Losses) {
        // An id is an address, so one that comes again belongs to a range that was freed unended.
        self.0.retain(|open| open.id == 0 || open.id != mark.id);
        if self.0.len() == MAX_OPEN {
            let oldest_other = self.0.iter().position(|open| open.kind == RangeKind::Other);
            self.0.remove(oldest_other.unwrap_or(0));
            losses.add(Loss::RangeTableFull, 1);
        }
        self.0.push(OpenRange {
            id: mark.id,
            tid: mark.origin.tid,
            name: RangeName::new(name),
            kind: RangeKind::of(name),
            began: Duration::from_nanos(mark.time_ns),
        });
    }

    /// Returns `None` for a range that began unseen: before the probes, or in a forked child's parent.
    pub fn end(&mut self, mark: &RangeMark) -> Option<FinishedRange> {
        let index = self.0.iter().rposition(|open| {
            if mark.id == 0 { open.tid == mark.origin.tid } else { open.id == mark.id }
        })?;
        let OpenRange { tid, name, kind, began, .. } = self.0.remove(index);
        let is_nested = self.0[..index].iter().any(|open| (open.tid, open.kind) == (tid, kind));
        let duration = Duration::from_nanos(mark.time_ns).saturating_sub(began);
        Some(FinishedRange { tid, name, kind, began, duration, is_nested })
    }

    pub fn until(&self, now: Duration) -> impl Iterator<Item = FinishedRange> {
        self.0.iter().map(move |&OpenRange { tid, name, kind, began, .. }| {
            let duration = now.saturating_sub(began);
            FinishedRange { tid, name, kind, began, duration, is_nested: false }
        })
    }

    pub fn fetching_since(&self, tid: u32) -> Option<Duration> {
        let mut fetches = self.0.iter().filter(|open| open.kind == RangeKind::Fetch);
        fetches.find(|open| open.tid == tid).map(|open| open.began)
    }
}
