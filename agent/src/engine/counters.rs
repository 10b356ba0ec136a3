//! The counters that a process and a workload both have.

use agent_common::event::{Call, direction};
use agent_common::maps::{SpillKey, SpillTotals};

use crate::cuda::{Api, Operation};

/// A process can make a library of its own return any code, so codes beyond these are `other`.
const MAX_ERROR_KINDS: usize = 32;

/// One call, or a number of like calls that were counted in the kernel.
#[derive(Clone, Copy, Debug)]
pub struct Calls {
    pub api: &'static Api,
    pub count: u64,
    pub outcome: Option<i32>,
    pub direction: u8,
    pub bytes: u64,
    pub incomplete: bool,
}

impl Calls {
    #[inline]
    pub fn one(call: &Call) -> Option<Self> {
        Some(Self {
            api: Api::get(call.api)?,
            count: 1,
            outcome: call.outcome(),
            direction: call.direction,
            bytes: call.copy().bytes,
            incomplete: call.flags & Call::INCOMPLETE != 0,
        })
    }

    pub fn spilled(key: &SpillKey, totals: &SpillTotals) -> Option<Self> {
        let SpillKey { api, flags, direction, result, .. } = *key;
        let like = Self::one(&Call { api, flags, direction, result, ..Call::default() })?;
        Some(Self { count: totals.calls, bytes: totals.bytes, ..like })
    }

    #[inline]
    fn error(&self) -> Option<i32> {
        self.outcome.filter(|result| *result != 0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Copies {
    pub calls: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Errors {
    pub api: &'static Api,
    /// `None` for the codes that had no room.
    pub code: Option<i32>,
    pub count: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Counters {
    pub launches: u64,
    pub graph_launches: u64,
    /// Indexed by [`direction`].
    pub copies: [Copies; direction::COUNT],
    pub errors: Vec<Errors>,
}

impl Counters {
    #[inline(always)]
    pub fn add(&mut self, calls: &Calls) {
        match calls.api.operation {
            Operation::Launch => self.launches += calls.count,
            Operation::GraphLaunch => self.graph_launches += calls.count,
            Operation::Copy => {
                let copies = &mut self.copies[usize::from(calls.direction) % direction::COUNT];
                copies.calls += calls.count;
                if calls.error().is_none() {
                    copies.bytes = copies.bytes.saturating_add(calls.bytes);
                }
            }
        }
        if let Some(code) = calls.error() {
            self.add_errors(calls.api, Some(code), calls.count);
        }
    }

    fn add_errors(&mut self, api: &'static Api, code: Option<i32>, count: u64) {
        let has_room = code.is_none() || self.errors.len() < MAX_ERROR_KINDS;
        match self.errors.iter_mut().find(|kind| std::ptr::eq(kind.api, api) && kind.code == code) {
            Some(kind) => kind.count += count,
            None if has_room => self.errors.push(Errors { api, code, count }),
            None => self.add_errors(api, None, count),
        }
    }
}

/// Host-side durations.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    /// Not cumulative. The last holds what is above every bound.
    pub buckets: [u64; Self::BOUNDS_NS.len() + 1],
    pub sum_ns: u64,
}

impl Histogram {
    /// A launch takes a few microseconds; a synchronous copy can take seconds.
    pub const BOUNDS_NS: [u64; 10] = [
        2_500,
        5_000,
        10_000,
        25_000,
        100_000,
        1_000_000,
        10_000_000,
        100_000_000,
        1_000_000_000,
        10_000_000_000,
    ];

    #[inline]
    pub fn record(&mut self, duration_ns: u64) {
        let bucket = Self::BOUNDS_NS.iter().take_while(|bound| duration_ns > **bound).count();
        self.buckets[bucket] += 1;
        self.sum_ns = self.sum_ns.saturating_add(duration_ns);
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }
}
