//! Says which pids may have a new process. The kernel hands pids out in rising order, and
//! /proc/loadavg shows the latest.
//!
//! A listing of /proc takes milliseconds on a large host, and does not show a reused pid. Its inodes
//! would, but they also change whenever the kernel reclaims its caches.

use std::ops::RangeInclusive;

use procfs::{Current as _, LoadAverage};

/// After this many pids, a listing drops the processes that have ended. If the pids went all the way
/// round between two looks, it also finds the new processes, unless they took a known one's pid.
const PIDS_BETWEEN_LISTINGS: u32 = 4096;
/// A process has its pid a moment before it can be found, so the latest pids are looked at again.
const PIDS_IN_DOUBT: u32 = 16;

pub fn latest_pid() -> Option<u32> {
    Some(LoadAverage::current().ok()?.latest_pid)
}

#[derive(Clone, Copy)]
pub struct PidCursor {
    at_listing: u32,
    at_last_look: u32,
}

impl PidCursor {
    /// `latest` was read before the listing began.
    pub fn after_listing(latest: u32) -> Self {
        Self { at_listing: latest, at_last_look: latest }
    }

    /// The pids to look at, or `None` if it is time for a listing.
    pub fn pids_until(self, latest: u32) -> Option<RangeInclusive<u32>> {
        let is_near =
            (self.at_last_look..=self.at_listing + PIDS_BETWEEN_LISTINGS).contains(&latest);
        is_near.then(|| self.at_last_look.saturating_sub(PIDS_IN_DOUBT) + 1..=latest)
    }

    pub fn after_look(self, latest: u32) -> Self {
        Self { at_last_look: latest, ..self }
    }

    /// Whether the kernel may have handed this pid out since the last look.
    pub fn has_passed(self, pid: u32, latest: u32) -> bool {
        if latest < self.at_last_look {
            pid > self.at_last_look || pid <= latest
        } else {
            pid > self.at_last_look && pid <= latest
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_new_pids_and_those_in_doubt_are_looked_at() {
        let cursor = PidCursor::after_listing(500);
        assert_eq!(cursor.pids_until(503), Some(485..=503));
        assert_eq!(cursor.after_look(600).pids_until(4596), Some(585..=4596));
        assert_eq!(PidCursor::after_listing(3).pids_until(3), Some(1..=3));
    }

    #[test]
    fn many_new_pids_or_a_lower_one_need_a_listing_in_which_only_those_passed_are_new() {
        let cursor = PidCursor::after_listing(500).after_look(600);
        let passed = |latest| {
            assert_eq!(cursor.pids_until(latest), None);
            [350, 351, 600, 601, 4597, 4598].map(|pid| u8::from(cursor.has_passed(pid, latest)))
        };
        assert_eq!(passed(4597), [0, 0, 0, 1, 1, 0]);
        assert_eq!(passed(350), [1, 0, 0, 1, 1, 1]);
        assert_eq!(cursor.pids_until(599), None);
    }
}
