//! The thread that times one sampled process's windows. Each process has its own, because a window
//! that is closed a few milliseconds late has cost more than the budget allows for a second.

use std::hash::{BuildHasher as _, RandomState};
use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::Duration;

use warpwatch_model::messages::Input;
use warpwatch_model::probes::ProbeCosts;
use warpwatch_model::process::ProcfsId;
use warpwatch_model::sampling::{SampleReport, Sampled, WindowState};
use warpwatch_runtime::sink::Sink;
use warpwatch_runtime::sys::monotonic_now;

use super::estimate::{Estimator, Phase};
use super::windows::Windows;

/// A hot process has this many results seen in a row, about this often.
const RESULTS_PER_WINDOW: u64 = 256;
const RESULTS_PERIOD: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// A job's rhythm needs a moment to settle after its probes have changed.
const SETTLING_TIME: Duration = Duration::from_micros(500);
/// After this long with few calls in every window, the next window stays open.
const QUIET_TIME: Duration = Duration::from_secs(2);
const OPEN_REPORT_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// An entry costs this much more than an exit probe's trap, because it also reads the arguments.
const ENTRY_TO_EXIT: f64 = 1.2;
const QUEUE_CAPACITY: usize = 64;

/// Dropping this stops the thread, and waits for it.
pub struct Sampler {
    overheads: Option<SyncSender<f64>>,
    thread: Option<JoinHandle<()>>,
}

impl Sampler {
    pub fn start(
        process: ProcfsId,
        sampled: Sampled,
        windows: Windows,
        costs: ProbeCosts,
        sink: Sink,
    ) -> io::Result<Self> {
        let (overheads, changes) = sync_channel(QUEUE_CAPACITY);
        let run = move || match sampled {
            Sampled::Results => _ = sample_results(windows, &mut Timer { changes, overhead: 0.0 }),
            Sampled::Calls { overhead } => {
                let timer = Timer { changes, overhead };
                let exit = windows.has_exit_probes().then(|| costs.entry.div_f64(ENTRY_TO_EXIT));
                let costs = ProbeCosts { at_return: exit.or(costs.at_return), ..costs };
                let estimator = Estimator::new(costs, random_share());
                let period = Period::default();
                CallSampler { process, windows, timer, estimator, sink, period }.run();
            }
        };
        let thread = std::thread::Builder::new().name("sampler".into()).spawn(run)?;
        Ok(Self { overheads: Some(overheads), thread: Some(thread) })
    }

    pub fn set_overhead(&self, overhead: f64) {
        self.overheads.iter().for_each(|overheads| _ = overheads.try_send(overhead));
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.overheads = None;
        self.thread.take().map(JoinHandle::join);
    }
}

/// The sampling has been called off.
struct Stopped;

struct Timer {
    changes: Receiver<f64>,
    /// The share of the process's time that its windows may take.
    overhead: f64,
}

impl Timer {
    fn sleep_until(&mut self, end: Duration) -> Result<(), Stopped> {
        loop {
            match self.changes.recv_timeout(end.saturating_sub(monotonic_now())) {
                Ok(overhead) => self.overhead = overhead,
                Err(RecvTimeoutError::Timeout) => return Ok(()),
                Err(RecvTimeoutError::Disconnected) => return Err(Stopped),
            }
        }
    }

    fn sleep(&mut self, length: Duration) -> Result<(), Stopped> {
        self.sleep_until(monotonic_now() + length)
    }
}

/// A number from 0 to 1.
fn random_share() -> f64 {
    RandomState::new().hash_one(()) as f64 / u64::MAX as f64
}

fn sample_results(mut windows: Windows, timer: &mut Timer) -> Result<(), Stopped> {
    timer.sleep(RESULTS_PERIOD.mul_f64(random_share() / 2.0))?;
    loop {
        if windows.may_change_links() {
            if windows.attach_ends().is_ok() {
                // An open window costs nothing while no call comes, so it waits for its calls.
                while windows.hit_counts().entries < RESULTS_PER_WINDOW
                    || !windows.may_change_links()
                {
                    timer.sleep(POLL_INTERVAL)?;
                }
                // The calls that await their ends get the time to reach them.
                windows.count_hits();
                timer.sleep(POLL_INTERVAL)?;
            }
            windows.close();
            windows.stop_counting();
        }
        timer.sleep(RESULTS_PERIOD.mul_f64(0.5 + random_share()))?;
    }
}

/// The stretch of time for which the next report stands.
#[derive(Default)]
struct Period {
    began: Duration,
    entries_before: u64,
    /// The calls a second in its window, or until then in the window before.
    rate: f64,
    /// This is set while its window stays open, so that nothing is estimated.
    open_since: Option<Duration>,
}

struct CallSampler {
    process: ProcfsId,
    windows: Windows,
    timer: Timer,
    estimator: Estimator,
    sink: Sink,
    period: Period,
}

impl CallSampler {
    fn run(mut self) {
        self.windows.count_hits();
        self.period.began = monotonic_now();
        let _: Result<(), Stopped> = self.sample();
        let now = monotonic_now();
        // The lasting links take over from an open window, so a silence seen in it still counts.
        self.report(now, WindowState::OpenSince(self.period.open_since.unwrap_or(now)));
    }

    fn sample(&mut self) -> Result<(), Stopped> {
        let mut busy_at = monotonic_now();
        let (mut length, mut offset) = self.estimator.next_period(self.timer.overhead);
        self.report(self.period.began, WindowState::ClosedUntil(self.period.began + length));
        loop {
            self.timer.sleep_until(self.period.began + offset)?;
            let before = self.windows.hit_counts();
            let Some(has_ends) = self.measure()? else {
                // Nothing is known of this time, so nothing is estimated for it.
                self.timer.sleep(RETRY_AFTER)?;
                self.begin_period(monotonic_now());
                offset = Duration::ZERO;
                continue;
            };
            if self.period.rate * self.estimator.cost(1, 1) > self.timer.overhead {
                busy_at = monotonic_now();
            }
            let mut end = self.period.began + length;
            if monotonic_now() >= busy_at + QUIET_TIME {
                if !has_ends {
                    let _ = self.windows.attach_ends();
                }
                self.stay_open()?;
                self.windows.close();
                (busy_at, end) = (monotonic_now(), monotonic_now());
            } else {
                self.windows.close();
                let after = self.windows.hit_counts();
                let cost =
                    self.estimator.cost(after.entries - before.entries, after.exits - before.exits);
                self.estimator.add_window_cost(cost);
                log::debug!(
                    "process {} makes {:.0} calls a second, by a window that cost {:.1} ms of {length:?}",
                    self.process.pid,
                    self.period.rate,
                    cost * 1e3
                );
                self.timer.sleep_until(end)?;
                // Slow removals can take longer than the period, and the next has to start now.
                end = end.max(monotonic_now().saturating_sub(length / 2));
            }
            (length, offset) = self.estimator.next_period(self.timer.overhead);
            self.report(end, WindowState::ClosedUntil(end + length));
            self.period.open_since = None;
        }
    }

    /// Opens a window, measures the rate in it and leaves it open. Returns whether the calls' ends
    /// are probed too, or `None` if it could not be opened.
    fn measure(&mut self) -> Result<Option<bool>, Stopped> {
        if !self.windows.may_change_links() {
            return Ok(None);
        }
        if self.windows.attach_entries().is_err() {
            self.windows.close();
            return Ok(None);
        }
        let length = self.estimator.next_phase_length(self.timer.overhead);
        let first = self.phase(length)?;
        let has_ends = self.estimator.wants_second_phase()
            && !self.windows.is_linker_busy()
            && self.windows.attach_ends().is_ok();
        let second = if has_ends { self.phase(length)? } else { Phase::default() };
        self.period.rate = self.estimator.add_window(first, second);
        Ok(Some(has_ends))
    }

    fn phase(&mut self, length: Duration) -> Result<Phase, Stopped> {
        self.timer.sleep(SETTLING_TIME)?;
        let (before, began) = (self.windows.hit_counts(), monotonic_now());
        self.timer.sleep(length)?;
        let (after, length) = (self.windows.hit_counts(), monotonic_now() - began);
        Ok(Phase {
            length,
            entries: after.entries - before.entries,
            exits: after.exits - before.exits,
        })
    }

    /// Leaves the probes on a process that makes few calls, until it makes many again. Its counts
    /// are then exact, and its silence shows a hang.
    fn stay_open(&mut self) -> Result<(), Stopped> {
        let opened = monotonic_now();
        self.report(opened, WindowState::OpenSince(opened));
        self.period.open_since = Some(opened);
        let mut before = self.windows.hit_counts();
        // A short burst may use what the windows of this time would have.
        let burst = self.timer.overhead * RETRY_AFTER.as_secs_f64();
        let mut spent = 0.0;
        while spent <= burst || !self.windows.may_change_links() {
            self.timer.sleep(POLL_INTERVAL)?;
            let (after, now) = (self.windows.hit_counts(), monotonic_now());
            spent +=
                self.estimator.cost(after.entries - before.entries, after.exits - before.exits);
            spent = (spent - self.timer.overhead * POLL_INTERVAL.as_secs_f64()).max(0.0);
            before = after;
            if now >= self.period.began + OPEN_REPORT_INTERVAL {
                self.report(now, WindowState::OpenSince(opened));
            }
        }
        Ok(())
    }

    /// Reports the period, which ends at `end`, and begins the next.
    fn report(&mut self, end: Duration, probes: WindowState) {
        let length = end.saturating_sub(self.period.began);
        let seen = self.windows.hit_counts().entries - self.period.entries_before;
        let Period { rate, open_since, .. } = self.period;
        let (rate, estimated_time, unseen_calls) = if open_since.is_some() {
            (seen as f64 / length.as_secs_f64(), Duration::ZERO, 0)
        } else {
            (rate, length, self.estimator.unseen_calls(rate, length, seen))
        };
        let overhead_if_exact = (!length.is_zero()).then(|| rate * self.estimator.cost(1, 0));
        self.sink.send(Input::Sample(SampleReport {
            process: self.process,
            calls: self.windows.calls,
            estimated_time,
            unseen_calls,
            overhead_if_exact,
            probes,
        }));
        self.period.began = end;
        self.period.entries_before += seen;
    }

    fn begin_period(&mut self, now: Duration) {
        self.period.began = now;
        self.period.entries_before = self.windows.hit_counts().entries;
    }
}
