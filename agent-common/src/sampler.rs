//! Adaptive sampling of the results of launches and async copies.
//!
//! Seeing a call's result takes a return probe, which doubles the call's cost. So a thread that
//! calls slowly has every result seen, and a hot thread, one above 2,000 calls a second, has only a
//! sample seen. A hot thread also reads the clock only once in each kernel tick. Every call is
//! still counted.

use bytemuck::{Pod, Zeroable};

const SECOND_NS: u64 = 1_000_000_000;
/// A thread is slow if its calls are at least this far apart on average: 2,000 calls a second.
const SLOW_GAP_NS: u64 = 500_000;
/// More than this many calls at a higher rate make a thread hot for a second.
const WINDOW_CALLS: u64 = 512;
/// The sample is every 225th to 288th call. The jitter keeps it from always hitting the same call
/// of a loop.
const MIN_SKIPS: u64 = 224;
const SKIP_JITTER: u64 = 63;
const UNSAMPLED_CALLS_AFTER_ERROR: u64 = 256;

/// One thread's sampling state.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct ResultSampler {
    /// The kernel tick in which the clock was last read. `now_ns` is that reading.
    pub tick: u64,
    pub now_ns: u64,
    /// How many calls go without a result before the next sample.
    pub skips_left: u64,
    /// `skips_left` at the last clock reading. The difference is the number of calls since then.
    skips_at_clock_read: u64,
    window_start_ns: u64,
    window_calls: u64,
    hot_until_ns: u64,
    unsampled_calls_left: u64,
    ignore_errors_until_ns: u64,
}

impl ResultSampler {
    /// Whether this call needs neither the clock nor its result. If not, ask [`Self::wants_result`].
    #[inline(always)]
    pub fn skips(&mut self, tick: u64) -> bool {
        let skips = self.tick == tick && self.skips_left > 0;
        if skips {
            self.skips_left -= 1;
        }
        skips
    }

    /// Updates the thread's call rate from a new clock reading, and returns whether this call's
    /// result should be seen.
    #[inline(always)]
    pub fn wants_result(&mut self, tick: u64, now_ns: u64) -> bool {
        let calls = 1 + self.skips_at_clock_read - self.skips_left;
        let is_slow = now_ns - self.now_ns >= calls * SLOW_GAP_NS;
        (self.tick, self.now_ns) = (tick, now_ns);
        if now_ns - self.window_start_ns >= WINDOW_CALLS * SLOW_GAP_NS {
            (self.window_start_ns, self.window_calls) = (now_ns, 0);
        }
        self.window_calls += calls;
        if self.window_calls > WINDOW_CALLS {
            self.hot_until_ns = now_ns + SECOND_NS;
        }

        let samples = now_ns < self.hot_until_ns && !is_slow && self.unsampled_calls_left == 0;
        let wants_result = !samples || self.skips_left == 0;
        self.unsampled_calls_left = self.unsampled_calls_left.saturating_sub(1);
        self.skips_left = match self.skips_left {
            _ if !samples => 0,
            0 => MIN_SKIPS + (now_ns >> 4 & SKIP_JITTER),
            left => left - 1,
        };
        self.skips_at_clock_read = self.skips_left;
        wants_result
    }

    /// Suspends sampling for the next calls, because errors come in runs. It does so at most once a
    /// second, or a thread that always fails would pay for a return probe on every call.
    #[inline(always)]
    pub fn note_error(&mut self, now_ns: u64) {
        if now_ns >= self.ignore_errors_until_ns {
            (self.unsampled_calls_left, self.ignore_errors_until_ns) =
                (UNSAMPLED_CALLS_AFTER_ERROR, now_ns + SECOND_NS);
            self.stop_skipping();
        }
    }

    /// Makes the next call read the clock and have its result seen.
    #[inline(always)]
    pub fn stop_skipping(&mut self) {
        self.skips_at_clock_read -= core::mem::take(&mut self.skips_left);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct ThreadEntry {
        sampler: ResultSampler,
        now_ns: u64,
    }

    impl ThreadEntry {
        fn new() -> Self {
            Self { sampler: ResultSampler::default(), now_ns: 77 * SECOND_NS }
        }

        /// Makes calls, and returns how many had their result seen. A tick here is 10 ms, the
        /// longest that a kernel has.
        fn call(&mut self, calls: u64, per_second: u64, fails: bool) -> usize {
            let mut call = || {
                self.now_ns += SECOND_NS / per_second;
                let tick = self.now_ns / 10_000_000;
                let is_seen =
                    !self.sampler.skips(tick) && self.sampler.wants_result(tick, self.now_ns);
                assert!(self.now_ns - self.sampler.now_ns < 10_000_000);
                if is_seen && fails {
                    self.sampler.note_error(self.now_ns);
                }
                is_seen
            };
            (0..calls).filter(|_| call()).count()
        }
    }

    #[test]
    fn a_slow_thread_and_a_short_burst_have_every_result_seen() {
        assert_eq!(ThreadEntry::new().call(20_000, 1900, false), 20_000);
        assert_eq!(ThreadEntry::new().call(500, 1_000_000, false), 500);
    }

    #[test]
    fn a_hot_thread_is_sampled_until_it_slows_down() {
        for per_second in [3000, 25_000, 450_000] {
            let mut thread = ThreadEntry::new();
            thread.call(1000, per_second, false);
            let seen = thread.call(100_000, per_second, false);
            assert!((340..450).contains(&seen), "{seen} at {per_second}");
            thread.call(1, 10, false);
            assert_eq!(thread.call(3000, 1500, false), 3000);
        }
    }

    #[test]
    fn an_error_suspends_sampling_at_most_once_a_second() {
        let mut thread = ThreadEntry::new();
        thread.call(1000, 100_000, false);
        while thread.call(1, 100_000, true) == 0 {}
        assert_eq!(thread.call(256, 100_000, true), 256);
        assert!(thread.call(99_000, 100_000, true) < 450);
        assert!(thread.call(2000, 100_000, true) > 256);
    }
}
