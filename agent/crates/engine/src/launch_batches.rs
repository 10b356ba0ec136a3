//! Adds up launches that are alike before they are classified. A job launches the same hundred kernels over
//! and over, so this makes most events cost one lookup.

use agent_common::event::Call;
use agent_common::maps::SpillTotals;
use rustc_hash::FxHashMap;
use warpwatch_model::histogram;

const MAX_BATCHES: usize = 1024;

/// Launches that are alike in everything that decides where they count.
pub struct LaunchBatch {
    /// This is the first of the launches, with the time of the last.
    pub call: Call,
    pub first_time_ns: u64,
    pub totals: SpillTotals,
}

/// The fields are packed into whole words, because each word costs the hot path one round of hashing.
#[derive(PartialEq, Eq, Hash)]
struct BatchKey {
    /// The result, the call, its flags and the bucket of its duration.
    outcome: u64,
    pid_and_tid: u64,
    process_start_ns: u64,
    context: u64,
    stream: u64,
    kernel_handle: u64,
}

#[derive(Default)]
pub struct LaunchBatches {
    /// These are in the order of their first launches, which decides which kernels get series first.
    batches: Vec<LaunchBatch>,
    indexes: FxHashMap<BatchKey, usize>,
}

impl LaunchBatches {
    /// Returns whether there is room for more.
    #[inline(always)]
    pub fn add(&mut self, call: &Call) -> bool {
        // Durations in one bucket have their mean in it too, so the histogram stays exact.
        let bucket = histogram::bucket(histogram::CALL_NS, call.duration_ns) as u8;
        let outcome = [call.result as u32, u32::from_ne_bytes([call.api, call.flags, bucket, 0])];
        let key = BatchKey {
            outcome: bytemuck::cast(outcome),
            pid_and_tid: bytemuck::cast([call.origin.pid, call.origin.tid]),
            process_start_ns: call.origin.start_ns,
            context: call.context,
            stream: call.stream,
            kernel_handle: call.launch().handle,
        };
        // Nearly every key is known, and `get` costs less than `entry`, which is not inlined.
        let index = self.indexes.get(&key).copied().unwrap_or_else(|| {
            self.indexes.insert(key, self.batches.len());
            self.batches.push(LaunchBatch {
                call: *call,
                first_time_ns: call.time_ns,
                totals: SpillTotals::default(),
            });
            self.batches.len() - 1
        });
        let LaunchBatch { call: first, totals, .. } = &mut self.batches[index];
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
