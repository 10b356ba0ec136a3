//! A trace's calls, added up. Like calls that lie close together make one burst, and what counts as
//! close doubles whenever there are too many.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::span::{GpuRef, Outcome, Span, SpanDetail, SpanKind};
use super::strings::StringId;

const MAX_BURSTS: usize = 2000;
const FIRST_GAP_NS: u64 = 10_000_000;
const MAX_NAMES: usize = 8;
/// In each of the tables. A process chooses some of their keys.
const MAX_KEYS: usize = 4096;

/// Whose calls, where, and of what kind.
type Lane = (u32, GpuRef, SpanKind);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Burst {
    pub start_ns: u64,
    pub end_ns: u64,
    pub count: u64,
    /// How many of them were timed, and their time.
    pub timed: u64,
    pub busy_ns: u64,
    pub bytes: u64,
    pub errors: u64,
    pub is_unfinished: bool,
    /// The first few.
    pub names: Vec<StringId>,
}

impl Burst {
    pub fn absorb(&mut self, other: &Self) {
        self.start_ns =
            if self.count == 0 { other.start_ns } else { self.start_ns.min(other.start_ns) };
        self.end_ns = self.end_ns.max(other.end_ns);
        self.count += other.count;
        self.timed += other.timed;
        self.busy_ns = self.busy_ns.saturating_add(other.busy_ns);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.errors += other.errors;
        self.is_unfinished |= other.is_unfinished;
        other.names.iter().for_each(|name| self.add_name(*name));
    }

    fn add_name(&mut self, name: StringId) {
        if name != 0 && self.names.len() < MAX_NAMES && !self.names.contains(&name) {
            self.names.push(name);
        }
    }

    fn is_near(&self, other: &Self, gap_ns: u64) -> bool {
        other.start_ns <= self.end_ns.saturating_add(gap_ns)
            && self.start_ns <= other.end_ns.saturating_add(gap_ns)
    }
}

/// Copies of one process in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CopyRoute {
    pub pid: u32,
    pub gpu_ref: GpuRef,
    pub direction: u8,
    pub ends: [Option<u8>; 2],
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ThreadActivity {
    pub submits: bool,
    pub wait_ns: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Bursts {
    /// By process and thread.
    pub threads: BTreeMap<(u32, u32), ThreadActivity>,
    pub lanes: BTreeMap<Lane, Vec<Burst>>,
    /// Calls and bytes.
    pub copies: BTreeMap<CopyRoute, (u64, u64)>,
    /// By process, call or kernel, and error.
    pub errors: BTreeMap<(u32, StringId, StringId), u64>,
    /// Spans that found a table full.
    pub left_out: u64,
    count: usize,
    doublings: u32,
}

fn entry<K: Ord, V: Default>(table: &mut BTreeMap<K, V>, key: K) -> Option<&mut V> {
    (table.len() < MAX_KEYS || table.contains_key(&key)).then(|| table.entry(key).or_default())
}

impl Bursts {
    pub fn add(&mut self, span: &Span) {
        self.left_out += u64::from(self.try_add(span).is_none());
    }

    fn try_add(&mut self, span: &Span) -> Option<()> {
        let Span { pid, gpu_ref, .. } = *span;
        // The driver makes ioctls that fail in the normal course of things.
        if let Some(error) = span.error().filter(|_| span.kind != SpanKind::Ioctl) {
            let what = if span.api == 0 { span.name } else { span.api };
            *entry(&mut self.errors, (pid, what, error))? += 1;
        }
        if (span.kind.is_submission() || span.kind == SpanKind::Wait)
            && let Some(thread) = entry(&mut self.threads, (pid, span.tid))
        {
            thread.submits |= span.kind.is_submission();
            thread.wait_ns += if span.kind == SpanKind::Wait { span.duration_ns } else { 0 };
        }
        let bytes = span.bytes_moved().unwrap_or(0);
        if let (SpanKind::Copy, SpanDetail::Transfer { direction, ends, .. }) =
            (span.kind, span.detail)
        {
            let (calls, sum) =
                entry(&mut self.copies, CopyRoute { pid, gpu_ref, direction, ends })?;
            (*calls, *sum) = (*calls + 1, sum.saturating_add(bytes));
        }
        let kind = match span.kind {
            SpanKind::GraphLaunch => SpanKind::Launch,
            SpanKind::Captured
            | SpanKind::Memset
            | SpanKind::Allocate
            | SpanKind::Free
            | SpanKind::Ioctl
            | SpanKind::Other => return Some(()),
            kind => kind,
        };
        let one = Burst {
            start_ns: span.start_ns,
            end_ns: span.end_ns(),
            count: 1,
            timed: (span.outcome != Outcome::Unseen).into(),
            busy_ns: span.duration_ns,
            bytes,
            errors: span.error().is_some().into(),
            is_unfinished: span.outcome == Outcome::Unfinished,
            names: Vec::new(),
        };
        let (gap_ns, lane) = (self.gap_ns(), entry(&mut self.lanes, (pid, gpu_ref, kind))?);
        if !lane.last().is_some_and(|last| last.is_near(&one, gap_ns)) {
            lane.push(Burst::default());
            self.count += 1;
        }
        let last = lane.last_mut()?;
        last.absorb(&one);
        last.add_name(if span.name == 0 { span.api } else { span.name });
        while self.count > MAX_BURSTS + self.lanes.len() {
            self.coarsen();
        }
        Some(())
    }

    fn gap_ns(&self) -> u64 {
        FIRST_GAP_NS.saturating_mul(2u64.saturating_pow(self.doublings))
    }

    fn coarsen(&mut self) {
        self.doublings += 1;
        let gap_ns = self.gap_ns();
        for lane in self.lanes.values_mut() {
            lane.sort_by_key(|burst| burst.start_ns);
            lane.dedup_by(|next, last| {
                last.is_near(next, gap_ns).then(|| last.absorb(next)).is_some()
            });
        }
        self.count = self.lanes.values().map(Vec::len).sum();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_launches_makes_a_bounded_number_of_bursts_and_none_is_lost() {
        let (mut bursts, mut start_ns) = (Bursts::default(), 0);
        for number in 0..200_000 {
            start_ns += (number * 7919 % 1000_u64).pow(4);
            bursts.add(&Span { kind: SpanKind::Launch, start_ns, ..Span::default() });
        }
        let lane = bursts.lanes.values().next().unwrap();
        assert!(lane.len() <= MAX_BURSTS + 1 && lane.is_sorted_by(|a, b| a.end_ns < b.start_ns));
        assert_eq!(lane.iter().map(|burst| burst.count).sum::<u64>(), 200_000);
    }
}
