//! The share of its time that each thread of a process has lately lost to the probes, call by call.

use std::time::Duration;

use agent_common::policy::ApiSet;
use rustc_hash::FxHashMap;

/// The shares are moving averages with this time constant. A burst is then within the budget if it
/// costs less than the budget allows in this time.
const AVERAGING_SECONDS: f64 = 4.0;
/// Further threads count as one, which can only overstate what one of them loses.
const MAX_ROWS: usize = 256;
const OTHER_THREADS: u32 = 0;
const NEGLIGIBLE_SHARE: f64 = 1e-6;

#[derive(Default)]
pub struct ThreadOverheads {
    /// The key is a thread's id and a call's `api`.
    shares: FxHashMap<(u32, u8), f64>,
    aged_at: Duration,
}

impl ThreadOverheads {
    pub fn add(&mut self, tid: u32, api: u8, overhead_ns: u64) {
        let has_room = self.shares.len() < MAX_ROWS || self.shares.contains_key(&(tid, api));
        let tid = if has_room { tid } else { OTHER_THREADS };
        *self.shares.entry((tid, api)).or_default() += overhead_ns as f64 / 1e9 / AVERAGING_SECONDS;
    }

    pub fn age(&mut self, now: Duration) {
        let before = std::mem::replace(&mut self.aged_at, now);
        if before.is_zero() {
            return;
        }
        let kept = (-now.saturating_sub(before).as_secs_f64() / AVERAGING_SECONDS).exp();
        self.shares.values_mut().for_each(|share| *share *= kept);
        self.shares.retain(|_, share| *share > NEGLIGIBLE_SHARE);
    }

    /// The thread that loses most to the calls outside `left_out`, and its share.
    pub fn worst_thread(&self, left_out: ApiSet) -> (u32, f64) {
        let mut by_thread = FxHashMap::<u32, f64>::default();
        for ((tid, _), share) in self.shares.iter().filter(|((_, api), _)| !left_out.contains(*api))
        {
            *by_thread.entry(*tid).or_default() += share;
        }
        by_thread.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default()
    }

    /// Each call of one thread, with its share.
    pub fn of_thread(&self, tid: u32) -> impl Iterator<Item = (u8, f64)> {
        let own = self.shares.iter().filter(move |((thread, _), _)| *thread == tid);
        own.map(|((_, api), share)| (*api, *share))
    }
}
