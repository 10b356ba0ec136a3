//! Works out when a line of the kernel's log was written.

use std::time::Duration;

use warpwatch_model::device::LogTime;
use warpwatch_model::snapshot::FAULT_WINDOW;

use crate::clock::Clock;

/// dmesg works its dates out from the kernel's clock, which drifts, and rounds them.
const DATE_TOLERANCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct ReportTime {
    /// The monotonic time at which the line was read. It is `None` for a line from before the
    /// start, which therefore compares as earlier than every poll.
    pub read_at: Option<Duration>,
    /// This is `None` if the line has no time that can be believed.
    pub unix: Option<Duration>,
    /// Whether the host has been rebooted since, which ends every fault.
    pub is_before_boot: bool,
}

impl ReportTime {
    /// A report that was read as it was made, at this time on the monotonic clock.
    pub fn live(at: Duration, clock: Clock) -> Self {
        Self::new(LogTime::Live(at), clock)
    }

    pub fn new(time: LogTime, clock: Clock) -> Self {
        let (read_at, unix) = match time {
            LogTime::Live(at) => (Some(at), Some(clock.to_unix(at))),
            LogTime::SinceBoot(at) if !at.is_zero() && at <= clock.now => {
                (None, Some(clock.to_unix(at)))
            }
            LogTime::Unix(at) if at <= clock.unix_now() + DATE_TOLERANCE => {
                (None, Some(at.min(clock.unix_now())))
            }
            _ => (None, None),
        };
        let is_before_boot = unix.is_some_and(|at| at + DATE_TOLERANCE < clock.unix_offset);
        Self { read_at, unix, is_before_boot }
    }
}

/// Whether a fault that was last reported at this Unix time still stands for that reason alone.
pub fn is_recent(seen_at: Duration, now: Duration) -> bool {
    now < seen_at + FAULT_WINDOW
}
