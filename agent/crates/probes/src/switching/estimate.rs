//! Estimates from short windows how many calls a process makes while it has no probes.
//!
//! The probes slow a thread that does fixed work between its calls, but not one that keeps to a
//! clock. A window tells the two apart: its first phase has one trap in each call, its second has
//! two, and the difference in pace is what one trap adds.

use std::collections::VecDeque;
use std::time::Duration;

use warpwatch_model::probes::ProbeCosts;

/// Each change of links disturbs every user of the library a little, so windows are no closer.
const SHORTEST_PERIOD: Duration = Duration::from_millis(500);
const LONGEST_PERIOD: Duration = Duration::from_secs(1024);
const SHORTEST_PHASE: Duration = Duration::from_micros(1500);
const LONGEST_PHASE: Duration = Duration::from_millis(40);
/// The phases get this much of a window's time. The rest is for attaching and removing.
const SHARE_FOR_PHASES: f64 = 0.5;
const WINDOWS_FOR_RATE: usize = 8;
const WINDOWS_FOR_COST: usize = 32;
const WINDOWS_FOR_SLOWDOWN: usize = 64;
/// The second phase costs twice what the first does. Once this many windows have shown the
/// slowdown, only one window in [`WINDOWS_PER_SECOND_PHASE`] has it.
const WINDOWS_TO_LEARN_SLOWDOWN: usize = 8;
const WINDOWS_PER_SECOND_PHASE: u64 = 3;
/// A phase with fewer calls says little about their pace.
const MIN_CALLS_FOR_PACE: u64 = 20;
/// If the usual slowdown is below this share of a trap's cost, the job keeps to a clock.
const MIN_SLOWDOWN: f64 = 0.4;
/// A window that differs from the usual slowdown by more than this share of it met a preemption.
const MAX_DEVIATION: f64 = 1.5;
/// A real launch takes longer than a trap. A window in which the probes seem to take more than this
/// share has caught a job catching up after a delay, and its rate must not be raised without end.
const MAX_PROBED_SHARE: f64 = 0.5;
/// Steps of the golden ratio spread the windows evenly over any rhythm that a job may have.
const PHASE_STEP: f64 = 0.618_033_988_749_895;

/// One part of a window, with the same probes throughout.
#[derive(Clone, Copy, Default)]
pub struct Phase {
    pub length: Duration,
    pub entries: u64,
    pub exits: u64,
}

impl Phase {
    fn gap_seconds(self) -> Option<f64> {
        (self.entries >= MIN_CALLS_FOR_PACE)
            .then(|| self.length.as_secs_f64() / self.entries as f64)
    }
}

pub struct Estimator {
    entry_seconds: f64,
    exit_seconds: f64,
    /// What one exit added to the gap between calls, in each of the latest windows.
    slowdowns: VecDeque<f64>,
    rates: VecDeque<f64>,
    window_costs: VecDeque<f64>,
    windows: u64,
    longest_phase: Duration,
    /// Where in its period the last window was, from 0 to 1.
    position: f64,
    /// The calls that are estimated and neither seen nor reported. A surplus is kept for later.
    balance: f64,
}

impl Estimator {
    /// `position` is random, from 0 to 1.
    pub fn new(costs: ProbeCosts, position: f64) -> Self {
        Self {
            entry_seconds: costs.entry.as_secs_f64(),
            exit_seconds: costs.at_return.unwrap_or(costs.entry).as_secs_f64(),
            slowdowns: VecDeque::new(),
            rates: VecDeque::new(),
            window_costs: VecDeque::new(),
            windows: 0,
            longest_phase: SHORTEST_PHASE,
            position,
            balance: 0.0,
        }
    }

    /// The seconds that these traps have taken from the process.
    pub fn cost(&self, entries: u64, exits: u64) -> f64 {
        entries as f64 * self.entry_seconds + exits as f64 * self.exit_seconds
    }

    /// The next period's length, and how far into it the window begins. The length changes only by
    /// doubling, since any other change would undo the even spread.
    pub fn next_period(&mut self, overhead: f64) -> (Duration, Duration) {
        let mean = self.window_costs.iter().sum::<f64>() / self.window_costs.len().max(1) as f64;
        // The mean is steady under a load that comes and goes, and slow to follow one that rises.
        let cost = mean.max(self.window_costs.front().map_or(0.0, |latest| latest / 4.0));
        let mut period = SHORTEST_PERIOD;
        while cost > overhead * period.as_secs_f64() && period < LONGEST_PERIOD {
            period *= 2;
        }
        self.position = (self.position + PHASE_STEP).fract();
        // Until one window's cost is known, the period may be too short to wait for.
        let position = if self.window_costs.is_empty() { 0.0 } else { self.position };
        (period, period.mul_f64(position))
    }

    /// How long each phase of the next window may be, if the process is as busy as it has lately
    /// been. The length at most doubles, since the first windows may all have fallen between bursts.
    pub fn next_phase_length(&mut self, overhead: f64) -> Duration {
        let Some(peak_rate) = self.rates.iter().copied().reduce(f64::max) else {
            return SHORTEST_PHASE;
        };
        self.longest_phase = LONGEST_PHASE.min(self.longest_phase * 2);
        let allowed = overhead * SHORTEST_PERIOD.as_secs_f64() * SHARE_FOR_PHASES;
        let cost = if self.wants_second_phase() { self.cost(2, 1) } else { self.cost(1, 0) };
        let length = Duration::try_from_secs_f64(allowed / (peak_rate * cost));
        length.unwrap_or(LONGEST_PHASE).clamp(SHORTEST_PHASE, self.longest_phase)
    }

    pub fn wants_second_phase(&self) -> bool {
        self.slowdowns.len() < WINDOWS_TO_LEARN_SLOWDOWN
            || self.windows.is_multiple_of(WINDOWS_PER_SECOND_PHASE)
    }

    /// Returns the calls a second that the process would have made in this window without probes.
    pub fn add_window(&mut self, first: Phase, second: Phase) -> f64 {
        if let (Some(before), Some(after)) = (first.gap_seconds(), second.gap_seconds())
            && second.exits * 2 > second.entries
        {
            let slowdown = (after - before) * second.entries as f64 / second.exits as f64;
            push_bounded(&mut self.slowdowns, slowdown, WINDOWS_FOR_SLOWDOWN);
        }
        self.windows += 1;
        let entries = first.entries + second.entries;
        let length = (first.length + second.length).as_secs_f64();
        let lost = self.cost(entries, first.exits + second.exits) * self.slowdown_ratio();
        let rate = entries as f64 / (length - lost.min(length * MAX_PROBED_SHARE));
        push_bounded(&mut self.rates, rate, WINDOWS_FOR_RATE);
        rate
    }

    /// How much of the traps' measured cost shows in the pace of the calls. A trap's cost varies with
    /// the load on the machine, so this is a mean.
    fn slowdown_ratio(&self) -> f64 {
        let mut sorted = Vec::from(self.slowdowns.clone());
        sorted.sort_by(f64::total_cmp);
        let median = sorted.get(sorted.len() / 2).copied().unwrap_or(0.0);
        if median <= MIN_SLOWDOWN * self.exit_seconds {
            return 0.0;
        }
        // A first window that met a preemption must not pass for the usual one.
        let usual = median.min(self.exit_seconds * (1.0 + MAX_DEVIATION));
        let limit = usual * MAX_DEVIATION;
        let sum: f64 = sorted.iter().map(|one| one.clamp(usual - limit, usual + limit)).sum();
        sum / sorted.len() as f64 / self.exit_seconds
    }

    pub fn add_window_cost(&mut self, seconds: f64) {
        push_bounded(&mut self.window_costs, seconds, WINDOWS_FOR_COST);
    }

    /// Returns how many calls of a period to add to the `seen` ones, which are counted already.
    pub fn unseen_calls(&mut self, rate: f64, period: Duration, seen: u64) -> u64 {
        self.balance += rate * period.as_secs_f64() - seen as f64;
        let unseen = self.balance.max(0.0) as u64;
        self.balance -= unseen as f64;
        unseen
    }
}

fn push_bounded(values: &mut VecDeque<f64>, value: f64, limit: usize) {
    values.truncate(limit - 1);
    values.push_front(value);
}

#[cfg(test)]
mod tests {
    use super::*;

    const OVERHEAD: f64 = 0.006;
    const MEASURED_TRAP: Duration = Duration::from_nanos(1400);
    /// A trap costs the job more than it cost the agent's own test.
    const REAL_TRAP: f64 = 1.8e-6;

    /// Samples a job for a minute, and returns the estimated calls and the share that it lost.
    /// `rate_at` takes the time and the traps in each call.
    fn sample(position: f64, rate_at: impl Fn(f64, u64) -> f64) -> (f64, f64) {
        let (entry, at_return) = (MEASURED_TRAP, Some(MEASURED_TRAP));
        let mut estimator =
            Estimator::new(ProbeCosts { entry, stepped_entry: entry, at_return }, position);
        let (mut now, mut calls, mut traps) = (0.0, 0, 0);
        while now < 60.0 {
            let (period, offset) = estimator.next_period(OVERHEAD);
            let length = estimator.next_phase_length(OVERHEAD);
            let [first, second] = [1, 2].map(|traps| {
                let entries = rate_at(now + offset.as_secs_f64(), traps) * length.as_secs_f64();
                Phase { length, entries: entries as u64, exits: entries as u64 * (traps - 1) }
            });
            let second = if estimator.wants_second_phase() { second } else { Phase::default() };
            let (rate, seen) =
                (estimator.add_window(first, second), first.entries + second.entries);
            estimator.add_window_cost(estimator.cost(seen, second.exits));
            calls += seen + estimator.unseen_calls(rate, period, seen);
            traps += seen + second.exits;
            now += period.as_secs_f64();
        }
        (calls as f64 / now, traps as f64 * REAL_TRAP / now)
    }

    #[test]
    fn a_job_that_the_probes_slow_and_one_that_keeps_its_pace_are_both_estimated() {
        for rate in [25_000.0, 200_000.0] {
            let paced = sample(0.3, |_, _| rate);
            let slowed = sample(0.3, |_, traps| 1.0 / (1.0 / rate + traps as f64 * REAL_TRAP));
            for (estimate, lost) in [paced, slowed] {
                assert!((estimate / rate - 1.0).abs() < 0.01, "{estimate} for {rate}");
                assert!(lost < 0.007, "{lost} at {rate}");
            }
        }
    }

    #[test]
    fn no_rhythm_and_no_first_position_hides_a_load_that_comes_and_goes() {
        for cycle in [0.5, 1.0, 2.0, 2.2] {
            for start in 0..20 {
                let is_on = |time: f64| (time + f64::from(start) * 0.113) % cycle < cycle / 2.0;
                let load = |time, _| if is_on(time) { 200_000.0 } else { 0.0 };
                let (estimate, _) = sample(f64::from(start) / 20.0, load);
                assert!((estimate / 100_000.0 - 1.0).abs() < 0.1, "{estimate}, {cycle} s, {start}");
            }
        }
    }

    #[test]
    fn windows_that_cost_more_come_more_rarely() {
        let mut estimator = Estimator::new(ProbeCosts::default(), 0.0);
        estimator.add_window_cost(0.040);
        assert_eq!(estimator.next_period(OVERHEAD).0, Duration::from_secs(8));
    }

    #[test]
    fn calls_that_were_seen_beyond_the_estimate_are_not_added_again() {
        let mut estimator = Estimator::new(ProbeCosts::default(), 0.0);
        let second = Duration::from_secs(1);
        assert_eq!(estimator.unseen_calls(100.0, second, 150), 0);
        assert_eq!(estimator.unseen_calls(100.0, second, 10), 40);
    }
}
