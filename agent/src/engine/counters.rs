//! The counters that a process and a workload both have.

use agent_common::event::direction;

use super::charge::{Activity, Charge, Hits};
use crate::cuda::{Api, MemoryKind};

/// A process can make a library of its own return any code, so codes beyond these are `other`.
const MAX_ERROR_KINDS: usize = 32;

#[derive(Clone, Copy, Debug, Default)]
pub struct Copies {
    pub calls: u64,
    pub bytes: u128,
    /// Of those that were seen to succeed, and that return only when the data has moved.
    pub timed_bytes: u128,
    pub timed_ns: u64,
}

/// Calls of one kind.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub calls: u64,
    pub failures: u64,
    pub duration_ns: u64,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, charge: &Charge) {
        self.calls += charge.count;
        self.failures += charge.error().map_or(0, |_| charge.count);
        self.duration_ns = self.duration_ns.saturating_add(charge.duration_ns);
    }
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
    /// Without this, the process may be using a libcuda that is not traced.
    pub has_driver_calls: bool,
    pub launches: u64,
    pub graph_launches: u64,
    pub captured_launches: u64,
    pub instantiations: u64,
    /// Indexed by [`direction`].
    pub copies: [Copies; direction::COUNT],
    pub memsets: u64,
    /// Indexed by [`MemoryKind`].
    pub allocations: [Tally; MemoryKind::ALL.len()],
    pub frees: u64,
    pub waits: Tally,
    pub ioctls: Tally,
    pub errors: Vec<Errors>,
    pub hits: Hits,
}

impl Counters {
    /// Whether [`Self::add`] would change anything.
    #[inline]
    pub fn are_changed_by(charge: &Charge) -> bool {
        match charge.activity {
            Activity::Load | Activity::Compile(_) | Activity::Custom(_) | Activity::Other => {
                charge.api.is_some() && charge.error().is_some()
            }
            _ => true,
        }
    }

    #[inline(always)]
    pub fn add(&mut self, charge: &Charge, hits: Hits) {
        self.hits.add(hits);
        match charge.activity {
            Activity::Launch(_) => self.launches += charge.count,
            Activity::GraphLaunch => self.graph_launches += charge.count,
            Activity::Captured => self.captured_launches += charge.count,
            Activity::Instantiate => self.instantiations += charge.count,
            Activity::Copy { direction, blocks_until_done } => {
                let copies = &mut self.copies[usize::from(direction) % direction::COUNT];
                let bytes = charge.amount_done().map(u128::from);
                copies.calls += charge.count;
                copies.bytes += bytes.unwrap_or(0);
                if let Some(bytes) = bytes.filter(|_| blocks_until_done && charge.result.is_some())
                {
                    copies.timed_bytes += bytes;
                    copies.timed_ns = copies.timed_ns.saturating_add(charge.duration_ns);
                }
            }
            Activity::Memset => self.memsets += charge.count,
            Activity::Allocate(kind) => self.allocations[kind as usize].add(charge),
            Activity::Free => self.frees += charge.count,
            Activity::Wait => self.waits.add(charge),
            Activity::Ioctl(_) => self.ioctls.add(charge),
            Activity::Load | Activity::Compile(_) | Activity::Custom(_) | Activity::Other => {}
        }
        if let Some(api) = charge.api {
            self.has_driver_calls = true;
            if let Some(code) = charge.error() {
                self.add_errors(api, Some(code), charge.count);
            }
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
