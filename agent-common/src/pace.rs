//! Which of a thread's launches and async copies take a return probe, which doubles their cost: all
//! while the thread is slow, and a sample while it is hot. A hot thread also reads the clock only
//! once in each of the kernel's ticks.

use bytemuck::{Pod, Zeroable};

const SECOND_NS: u64 = 1_000_000_000;
/// 2,000 calls a second.
const SLOW_GAP_NS: u64 = 500_000;
/// More than this many calls at a higher rate make a thread hot for a second.
const WINDOW_CALLS: u64 = 512;
/// A sample is every 225th to 288th call. The spread keeps it from falling in step with a loop.
const LEAST_SKIPS: u64 = 224;
const SKIP_SPREAD: u64 = 63;
const CALLS_EARNED_BY_AN_ERROR: u64 = 256;

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Pace {
    /// When the clock was last read.
    pub tick: u64,
    pub now_ns: u64,
    pub skips_left: u64,
    skips_at_reading: u64,
    window_start_ns: u64,
    window_calls: u64,
    hot_until_ns: u64,
    earned_calls: u64,
    earns_after_ns: u64,
}

impl Pace {
    /// Whether this call needs neither the clock nor its result. If not, ask [`Self::wants_result`].
    #[inline(always)]
    pub fn skips(&mut self, tick: u64) -> bool {
        let skips = self.tick == tick && self.skips_left > 0;
        if skips {
            self.skips_left -= 1;
        }
        skips
    }

    #[inline(always)]
    pub fn wants_result(&mut self, tick: u64, now_ns: u64) -> bool {
        let calls = 1 + self.skips_at_reading - self.skips_left;
        let is_slow = now_ns - self.now_ns >= calls * SLOW_GAP_NS;
        (self.tick, self.now_ns) = (tick, now_ns);
        if now_ns - self.window_start_ns >= WINDOW_CALLS * SLOW_GAP_NS {
            (self.window_start_ns, self.window_calls) = (now_ns, 0);
        }
        self.window_calls += calls;
        if self.window_calls > WINDOW_CALLS {
            self.hot_until_ns = now_ns + SECOND_NS;
        }

        let samples = now_ns < self.hot_until_ns && !is_slow && self.earned_calls == 0;
        let wants_result = !samples || self.skips_left == 0;
        self.earned_calls = self.earned_calls.saturating_sub(1);
        self.skips_left = match self.skips_left {
            _ if !samples => 0,
            0 => LEAST_SKIPS + (now_ns >> 4 & SKIP_SPREAD),
            left => left - 1,
        };
        self.skips_at_reading = self.skips_left;
        wants_result
    }

    /// Errors come in runs. Without the limit, a thread that always fails would never be sampled.
    #[inline(always)]
    pub fn note_error(&mut self, now_ns: u64) {
        if now_ns >= self.earns_after_ns {
            (self.earned_calls, self.earns_after_ns) =
                (CALLS_EARNED_BY_AN_ERROR, now_ns + SECOND_NS);
            self.stop_skipping();
        }
    }

    #[inline(always)]
    pub fn stop_skipping(&mut self) {
        self.skips_at_reading -= core::mem::take(&mut self.skips_left);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Thread {
        pace: Pace,
        now_ns: u64,
    }

    impl Thread {
        fn new() -> Self {
            Self { pace: Pace::default(), now_ns: 77 * SECOND_NS }
        }

        /// Returns how many had their result seen. Ticks are the longest that a kernel has.
        fn call(&mut self, calls: u64, per_second: u64, fails: bool) -> usize {
            let mut call = || {
                self.now_ns += SECOND_NS / per_second;
                let tick = self.now_ns / 10_000_000;
                let is_seen = !self.pace.skips(tick) && self.pace.wants_result(tick, self.now_ns);
                assert!(self.now_ns - self.pace.now_ns < 10_000_000);
                if is_seen && fails {
                    self.pace.note_error(self.now_ns);
                }
                is_seen
            };
            (0..calls).filter(|_| call()).count()
        }
    }

    #[test]
    fn a_slow_thread_and_a_short_burst_have_every_result_seen() {
        assert_eq!(Thread::new().call(20_000, 1900, false), 20_000);
        assert_eq!(Thread::new().call(500, 1_000_000, false), 500);
    }

    #[test]
    fn a_hot_thread_is_sampled_until_it_slows_down() {
        for per_second in [3000, 25_000, 450_000] {
            let mut thread = Thread::new();
            thread.call(1000, per_second, false);
            let seen = thread.call(100_000, per_second, false);
            assert!((340..450).contains(&seen), "{seen} at {per_second}");
            thread.call(1, 10, false);
            assert_eq!(thread.call(3000, 1500, false), 3000);
        }
    }

    #[test]
    fn an_error_earns_the_next_calls_once_a_second() {
        let mut thread = Thread::new();
        thread.call(1000, 100_000, false);
        while thread.call(1, 100_000, true) == 0 {}
        assert_eq!(thread.call(256, 100_000, true), 256);
        assert!(thread.call(99_000, 100_000, true) < 450);
        assert!(thread.call(2000, 100_000, true) > 256);
    }
}
