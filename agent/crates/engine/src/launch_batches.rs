//! Adds up like launches before they are classified. A job launches the same hundred kernels over
//! and over, so this makes most events cost one lookup.

use agent_common::event::Call;
use agent_common::maps::SpillTotals;
use rustc_hash::FxHashMap;
use warpwatch_model::histogram;

const MAX_BATCHES: usize = 1024;

/// Launches that are alike in everything that decides where they count.
pub struct LaunchBatch {
    /// The first of them, with the time of the last.
    pub call: Call,
    pub totals: SpillTotals,
}

#[derive(Default)]
pub struct LaunchBatches {
    /// In the order of their first launches, which decides which kernels get series first.
    batches: Vec<LaunchBatch>,
    indexes: FxHashMap<(u64, u64, u64, u64, u64, u64), usize>,
}

impl LaunchBatches {
    /// Returns whether there is room for more.
    #[inline(always)]
    pub fn add(&mut self, call: &Call) -> bool {
        // Durations in one bucket have their mean in it too, so the histogram stays exact.
        let bucket = histogram::bucket(histogram::CALL_NS, call.duration_ns) as u8;
        let outcome = [call.result as u32, u32::from_ne_bytes([call.api, call.flags, bucket, 0])];
        let thread = [call.origin.pid, call.origin.tid];
        let key = (
            bytemuck::cast(outcome),
            bytemuck::cast(thread),
            call.origin.start_ns,
            call.context,
            call.stream,
            call.launch().handle,
        );
        let index = *self.indexes.entry(key).or_insert_with(|| {
            self.batches.push(LaunchBatch { call: *call, totals: SpillTotals::default() });
            self.batches.len() - 1
        });
        let LaunchBatch { call: first, totals } = &mut self.batches[index];
        first.time_ns = call.time_ns;
        totals.calls += 1;
        totals.amount = totals.amount.saturating_add(call.amount());
        totals.duration_ns += call.duration_ns;
        self.batches.len() < MAX_BATCHES
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn drain(&mut self) -> impl Iterator<Item = LaunchBatch> {
        self.indexes.clear();
        self.batches.drain(..)
    }
}
