//! Finds the one slow rank of a job that still makes progress. All ranks take the same steps at the
//! same pace, and the slow one is the one that never has to wait.

use warpwatch_model::finding::{Finding, FindingKind, Severity};
use warpwatch_model::host_report::Pace;
use warpwatch_model::units::{self, percent};

use super::history::ProcessHistory;
use super::process_view::{DiagnosisClock, ProcessView};

/// The others wait for more than this share of the time.
const WAITING_SHARE: f64 = 0.5;
/// The slow rank waits for less than this share.
const NOT_WAITING_SHARE: f64 = 0.1;
/// Ranks in step launch at the same rate, within this share. A side process does not.
const RATE_TOLERANCE: f64 = 0.2;
const MIN_WAITING_RANKS: usize = 2;

/// A rank, with its name and its pace.
type PacedRank<'a, Rank> = (Rank, &'a str, Pace);

/// Returns the one rank that never waits, if there is one, and the ranks in step with it that do.
pub fn slow_and_waiting<'a, Rank>(
    ranks: impl Iterator<Item = PacedRank<'a, Rank>>,
) -> Option<(PacedRank<'a, Rank>, Vec<PacedRank<'a, Rank>>)> {
    let (mut waiting, mut others): (Vec<_>, Vec<_>) =
        ranks.partition(|(_, _, pace)| pace.wait_ratio > WAITING_SHARE);
    let &(_, model_name, model) = waiting.first()?;
    let is_in_step = |(_, name, pace): &PacedRank<Rank>| {
        *name == model_name
            && (pace.launches_per_second / model.launches_per_second - 1.0).abs() <= RATE_TOLERANCE
    };
    waiting.retain(is_in_step);
    others.retain(is_in_step);
    let slow = others.pop().filter(|(_, _, pace)| pace.wait_ratio < NOT_WAITING_SHARE)?;
    (others.is_empty() && waiting.len() >= MIN_WAITING_RANKS).then_some((slow, waiting))
}

/// `job` is all processes with the same workload labels.
pub fn finding<'p, 'a: 'p>(
    job: impl Iterator<Item = (&'p ProcessView<'a>, &'p ProcessHistory)>,
    clock: DiagnosisClock,
) -> Option<Finding> {
    let ranks = job.filter(|(process, _)| !process.seen.labels.workload.can_recur()).filter_map(
        |(process, history)| Some((process, process.seen.labels.comm.as_str(), history.pace()?)),
    );
    let ((slow, _, pace), waiting) = slow_and_waiting(ranks)?;
    let is_slow = waiting.iter().all(|(process, ..)| !process.shares_a_gpu_with(slow));
    is_slow.then(|| {
        let least = waiting.iter().map(|(_, _, pace)| pace.wait_ratio).fold(1.0, f64::min);
        let predicate = "holds the other ranks back";
        slow.finding(FindingKind::RankSlow, Severity::Warning, clock.unix_now, predicate)
            .because(format!(
                "in the last minute it waited for {} of the time, and {} others for {} or more",
                percent(pace.wait_ratio),
                waiting.len(),
                percent(least)
            ))
            .because(format!(
                "all have the same name, and make about {} launches a second",
                units::count(pace.launches_per_second)
            ))
            .advise("Check this rank's data loader, its CPUs and what else it does in each step.")
    })
}
