//! Describes a job in which no rank is known to wait.

use warpwatch_model::explanation::JobOutcome;
use warpwatch_model::finding::FindingKind;
use warpwatch_model::host_report::Activity;
use warpwatch_model::units::percent;

use super::conclusion::Conclusion;
use super::facts::JobFacts;
use super::steps;
use crate::diagnosis::slow_and_waiting;

pub fn conclude(facts: &JobFacts) -> Conclusion {
    let failing = facts.with_activity(Activity::Failing);
    if !failing.is_empty() {
        let summary = format!("CUDA refuses all work of {}.", facts.who(&failing));
        return Conclusion::new(JobOutcome::Failing, summary).with_activities(facts, &failing);
    }
    let working = facts.with_activity(Activity::Working);
    if !working.is_empty() {
        let summary = format!("No rank hangs, and work goes on in {}.", facts.who(&working));
        return slow_rank(facts).unwrap_or_else(|| Conclusion::new(JobOutcome::Running, summary));
    }
    let live = facts.those(|member, _| member.activity != Activity::Exited);
    if facts.lacks_ranks {
        let summary = format!("Cannot tell whether others wait for {}.", facts.who(&live));
        return Conclusion::cannot_tell(facts, summary).with_activities(facts, &live);
    }
    let unclear =
        facts.those(|member, _| matches!(member.activity, Activity::Silent | Activity::Unknown));
    let ahead = facts.those(|_, standing| standing.is_ahead);
    let doubt = if !unclear.is_empty() {
        "no call and no reading of NVML shows yet whether a GPU has work".to_owned()
    } else if !ahead.is_empty() {
        format!("{} issued more than others, but no GPU has work", facts.who(&ahead))
    } else if facts.may_wait_for_a_first_call() {
        "a rank may be waiting on the host in a communicator's first call, which only its stack \
         can show"
            .to_owned()
    } else {
        let summary = "The job submits no work, and none of its processes waits for a GPU.";
        return Conclusion::new(JobOutcome::Idle, summary)
            .because("a job whose ranks all wait on the host looks the same");
    };
    let summary = format!("Cannot tell an idle job from a hang in {}.", facts.who(&live));
    Conclusion::cannot_tell(facts, summary).because(doubt).with_activities(facts, &unclear)
}

fn slow_rank(facts: &JobFacts) -> Option<Conclusion> {
    let paces = facts.with_activity(Activity::Working).into_iter().filter_map(|index| {
        let process = facts.members[index].process;
        Some((index, process.comm.as_str(), process.pace?))
    });
    let ((slow, _, pace), waiting) = slow_and_waiting(paces)?;
    // Without ranks, only the agent knows whether the processes have a GPU each.
    if !facts.members[slow].is_rank()
        && !facts.findings_of(slow).any(|finding| finding.kind == FindingKind::RankSlow)
    {
        return None;
    }
    let least = waiting.iter().map(|(_, _, pace)| pace.wait_ratio).fold(1.0, f64::min);
    let (cause, advice) = match steps::most_starved(facts) {
        Some((starved, _)) if starved == slow => {
            (", and waits for its data loader", steps::LOADER_ADVICE)
        }
        _ => ("", "Check this rank's data loader, its CPUs and what else it does in each step."),
    };
    let summary =
        format!("No rank hangs, but {} holds the others back{cause}.", facts.who(&[slow]));
    let mut conclusion = Conclusion::new(JobOutcome::SlowRank, summary)
        .because(format!(
            "in the last minute it waited for {} of the time, and {} others for {} or more",
            percent(pace.wait_ratio),
            waiting.len(),
            percent(least)
        ))
        .advise(advice);
    conclusion.slow = vec![slow];
    Some(conclusion)
}
