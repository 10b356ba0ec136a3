//! Which hangs of one job are one incident, and whose details it keeps.

use warpwatch_model::incident::{HangEnding, HangReport, HungRank, Incident};

/// A hang that waits for another rank is no repeat, since folding would hide that rank.
pub fn may_repeat(old: &Incident, new: &HangReport) -> bool {
    // A job that is started again keeps its ranks' numbers, and not their pids.
    let is_known = |rank: &HungRank| {
        old.waited_for.iter().any(|known| match known.rank.zip(rank.rank) {
            Some((known, number)) => known == number,
            None => known.pid == rank.pid,
        })
    };
    let may_get_its_name = old.waited_for.is_empty() && old.ending == Some(HangEnding::Unknown);
    may_get_its_name || new.waited_for.iter().all(is_known)
}

/// Whether a repeat that has ended replaces the details of the times before it.
pub fn is_graver(new: &HangReport, seconds: f64, ending: HangEnding, old: &Incident) -> bool {
    let is_first_exit = ending == HangEnding::Exited && old.ending != Some(ending);
    let loses_name = new.waited_for.is_empty() && !old.waited_for.is_empty();
    is_first_exit || (Some(seconds) > old.duration_seconds && !loses_name)
}
