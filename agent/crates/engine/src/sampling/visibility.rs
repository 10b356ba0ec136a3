//! Follows which of a sampled process's calls the probes can see, and so what its silence says.

use std::time::Duration;

use agent_common::policy::ApiSet;
use warpwatch_model::cuda::Api;
use warpwatch_model::sampling::{SampleReport, WindowState};

/// A report may be this late before the process counts as not traced.
const REPORT_DELAY: Duration = Duration::from_secs(5);
/// A thread that misses this many windows in a row was in a long wait, and not just preempted.
const EMPTY_WINDOWS_OF_LONG_WAIT: u32 = 2;

/// Whether a process's progress is seen.
#[derive(Clone, Copy, PartialEq)]
pub enum Visibility {
    /// Any progress since this time would have been seen.
    Since(Duration),
    /// It was busy in its last windows, and the next is still to come.
    BetweenSamples,
    /// The windows have stopped, as they do while a user of the library holds its mmap lock.
    Overdue,
}

/// This follows the probes' reports and not the plan, because a change of links can be put off.
#[derive(Default)]
pub struct ReportedWindows {
    calls: ApiSet,
    state: Option<WindowState>,
    /// This is set while only calls that submit no work are sampled.
    progress_visible_since: Option<Duration>,
    empty_windows: u32,
    /// A wait that began before this time may have gone unseen.
    waits_unseen_until: Option<Duration>,
}

impl ReportedWindows {
    pub fn take_report(&mut self, report: &SampleReport, now: Duration) {
        (self.calls, self.state) = (report.calls, Some(report.probes));
        if calls_that(report.calls, Api::submits_work).is_empty() {
            self.progress_visible_since.get_or_insert(now);
        } else {
            self.progress_visible_since = None;
        }
        if !calls_that(report.calls, Api::can_block).is_empty() {
            let (WindowState::ClosedUntil(until) | WindowState::OpenSince(until)) = report.probes;
            self.waits_unseen_until = Some(until);
            self.watch_for_long_wait(report, now);
        }
    }

    /// The end of a long wait is progress. Of a sampled one, only the gap in the calls is seen.
    fn watch_for_long_wait(&mut self, report: &SampleReport, now: Duration) {
        if report.overhead_if_exact == Some(0.0) {
            self.empty_windows = self.empty_windows.saturating_add(1);
        } else if std::mem::take(&mut self.empty_windows) >= EMPTY_WINDOWS_OF_LONG_WAIT {
            self.progress_visible_since = self.progress_visible_since.and(Some(now));
        }
    }

    pub fn visibility(&self, now: Duration) -> Visibility {
        match (self.progress_visible_since, self.state) {
            (Some(at), _) | (None, Some(WindowState::OpenSince(at))) => Visibility::Since(at),
            (None, None) => Visibility::Since(Duration::ZERO),
            (None, Some(WindowState::ClosedUntil(due))) if now <= due + REPORT_DELAY => {
                Visibility::BetweenSamples
            }
            (None, Some(WindowState::ClosedUntil(_))) => Visibility::Overdue,
        }
    }

    /// Whether a call that began in a window may have returned since that closed.
    pub fn hides_end_of(&self, api: u8) -> bool {
        matches!(self.state, Some(WindowState::ClosedUntil(_))) && self.calls.contains(api)
    }

    pub fn may_hide_wait_after(&self, last_launch: Option<Duration>) -> bool {
        self.waits_unseen_until > last_launch
    }
}

pub fn calls_that(calls: ApiSet, is_wanted: impl Fn(&Api) -> bool) -> ApiSet {
    let is_kept = |api: &u8| calls.contains(*api) && Api::get(*api).is_some_and(&is_wanted);
    (0..=u8::MAX).filter(is_kept).collect()
}
