//! Says which pids may have a new process. The kernel hands pids out in rising order, and
//! /proc/loadavg shows the latest.
//!
//! A listing of /proc takes milliseconds on a large host, and does not show a reused pid. Its inodes
//! would, but they also change whenever the kernel reclaims its caches.

use std::ops::RangeInclusive;

use procfs::{Current as _, LoadAverage};

/// After this many pids, a listing drops the processes that have ended. It also finds those that
/// were missed because the pids went all the way round between two looks.
const PIDS_BETWEEN_LISTINGS: u32 = 1024;
/// A process has its pid a moment before /proc shows it, so a listing can lack the latest ones.
const PIDS_IN_DOUBT: u32 = 16;

pub fn latest_pid() -> Option<u32> {
    Some(LoadAverage::current().ok()?.latest_pid)
}

#[derive(Clone, Copy)]
pub struct PidCursor {
    at_listing: u32,
    looked_at_until: u32,
}

impl PidCursor {
    /// `latest` was read before the listing began.
    pub fn after_listing(latest: u32) -> Self {
        Self { at_listing: latest, looked_at_until: latest.saturating_sub(PIDS_IN_DOUBT) }
    }

    /// The pids that have not been looked at, or `None` if it is time for a listing.
    pub fn advance(&mut self, latest: u32) -> Option<RangeInclusive<u32>> {
        if self.has_wrapped(latest) || latest > self.at_listing + PIDS_BETWEEN_LISTINGS {
            return None;
        }
        Some(std::mem::replace(&mut self.looked_at_until, latest) + 1..=latest)
    }

    /// Whether the kernel may have handed this pid out since it was looked at.
    pub fn has_passed(&self, pid: u32, latest: u32) -> bool {
        if self.has_wrapped(latest) {
            pid > self.looked_at_until || pid <= latest
        } else {
            pid > self.looked_at_until && pid <= latest
        }
    }

    fn has_wrapped(&self, latest: u32) -> bool {
        latest < self.looked_at_until.max(self.at_listing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pid_is_new_once_and_the_latest_before_a_listing_are_in_doubt() {
        let mut cursor = PidCursor::after_listing(500);
        assert_eq!(cursor.advance(503), Some(485..=503));
        assert_eq!(cursor.advance(503).map(Iterator::count), Some(0));
        assert_eq!(cursor.advance(1524), Some(504..=1524));
        assert_eq!(PidCursor::after_listing(3).advance(3), Some(1..=3));
    }

    #[test]
    fn many_new_pids_or_a_lower_one_need_a_listing_in_which_only_those_passed_are_new() {
        let mut cursor = PidCursor::after_listing(500);
        cursor.advance(600);
        let mut passed = |latest| {
            assert_eq!(cursor.advance(latest), None);
            [350, 351, 600, 601, 1525, 1526].map(|pid| u8::from(cursor.has_passed(pid, latest)))
        };
        assert_eq!(passed(1525), [0, 0, 0, 1, 1, 0]);
        assert_eq!(passed(350), [1, 0, 0, 1, 1, 1]);
        assert_eq!(PidCursor::after_listing(500).advance(499), None);
    }
}
