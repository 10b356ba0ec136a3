//! The rules that rest on what each rank has issued.

use warpwatch_model::explanation::JobOutcome;
use warpwatch_model::host_report::Activity;

use super::conclusion::{Certainty, Conclusion};
use super::facts::JobFacts;
use super::groups::RankGroup;
use super::mismatch::{self, Mismatch};
use super::{sentences, wording};

pub fn different_collectives(facts: &JobFacts) -> Option<Conclusion> {
    // A rank that has issued the collective and no longer waits shows that NCCL has got past it.
    let is_unfinished = |found: &Mismatch| {
        let members = || found.variants.iter().flat_map(|variant| &variant.members);
        let activities = || members().map(|index| facts.members[*index].activity);
        activities().all(|one| !matches!(one, Activity::Working | Activity::OffGpu))
            && activities().any(Activity::has_stopped)
    };
    let found = facts.groups.iter().filter_map(mismatch::find).find(is_unfinished)?;
    let [usual, odd, ..] = &found.variants[..] else { return None };
    let summary = format!(
        "The ranks issued different collectives: {} issued {}, where {} issued {}.",
        facts.who(&odd.members),
        sentences::call(odd.call),
        facts.who(&usual.members),
        sentences::call(usual.call),
    );
    let describe = |variant: &mismatch::Variant| {
        format!(
            "collective {} of communicator {} is {} for {}",
            variant.call.sequence,
            found.communicator,
            sentences::call(variant.call),
            facts.who(&variant.members)
        )
    };
    let mut conclusion = Conclusion::new(JobOutcome::Mismatch, summary)
        .because_of(found.variants.iter().map(describe))
        .advise(
            "That is a bug in the job, such as a branch or a shape that depends on a rank's data.",
        );
    if !found.has_majority {
        return Some(conclusion.because("no variant has a majority, so no rank is singled out"));
    }
    conclusion.waited_for =
        found.variants[1..].iter().flat_map(|odd| odd.members.clone()).collect();
    Some(conclusion)
}

pub fn behind_and_not_waiting(facts: &JobFacts) -> Option<Conclusion> {
    let in_blind_spots = facts.in_blind_spots();
    let mut named = facts.those(|_, standing| standing.ends_a_chain());
    named.retain(|index| match facts.members[*index].activity {
        Activity::WaitingForGpu | Activity::InNccl => false,
        Activity::Exited => !facts.members[*index].died_waiting(),
        // It may be waiting itself, for a rank that is further behind and is not seen.
        Activity::Silent | Activity::Unknown => !in_blind_spots.contains(index),
        Activity::Working | Activity::OffGpu | Activity::Failing => true,
    });
    // Without NVML, ranks that poll are only silent, and then the counts alone have to be clear.
    let has_sure_waiter =
        !facts.blocked().is_empty() || facts.members.iter().any(|member| member.died_waiting());
    if named.is_empty() || !(has_sure_waiter || stand_apart(facts, &named)) {
        return None;
    }
    let links = facts.those(|_, standing| standing.is_ahead && !standing.shortfalls.is_empty());
    let mut conclusion = Conclusion::naming(facts, named, Certainty::Shown);
    if !links.is_empty() {
        let who = facts.who(&links);
        conclusion =
            conclusion.because(format!("also behind, but waiting for another rank: {who}"));
    }
    Some(conclusion.with_blind_spots(facts))
}

/// If every rank that is waited for also waits, the waits form a circle.
pub fn circle_of_waits(facts: &JobFacts) -> Option<Conclusion> {
    let behind = facts.those(|_, standing| !standing.shortfalls.is_empty());
    if behind.len() < 2 || behind.iter().any(|index| !facts.standings[*index].is_ahead) {
        return None;
    }
    // A host can go on after an asynchronous receive, and may yet issue what the others need.
    let mut may_go_on = behind.clone();
    may_go_on.retain(|index| !facts.members[*index].is_held_in_a_call());
    let conclusion = if may_go_on.is_empty() {
        let summary = format!("The job is deadlocked: {} wait for each other.", facts.who(&behind));
        Conclusion::new(JobOutcome::Deadlock, summary).advise(
            "That is a bug in the job: its ranks order their collectives, or their sends and \
             receives, differently.",
        )
    } else {
        let summary = format!("Cannot tell a deadlock of {} from a stall.", facts.who(&behind));
        let who = facts.who(&may_go_on);
        Conclusion::cannot_tell(facts, summary)
            .because(format!("not blocked in a call, and so perhaps only late: {who}"))
    };
    Some(conclusion.with_shortfalls(facts, &behind))
}

pub fn all_wait_for_gpus(facts: &JobFacts) -> Option<Conclusion> {
    let ranks = facts.those(|member, _| member.is_rank());
    let may_wait = |index: &usize| {
        let member = &facts.members[*index];
        member.activity.is_blocked() || member.activity == Activity::Silent || member.died_waiting()
    };
    let blocked = facts.blocked();
    let is_all_seen = facts.has_peers() && facts.blind_spots.is_empty();
    if blocked.is_empty() || !is_all_seen || !ranks.iter().all(may_wait) {
        return None;
    }
    let behind = facts.those(|_, standing| standing.ends_a_chain());
    if stand_apart(facts, &behind) {
        return Some(
            Conclusion::naming(facts, behind, Certainty::Shown)
                .because("it is waiting too, but not for any rank that is behind")
                .advise("Check its GPU and its links, and look for a kernel that never ends."),
        );
    }
    let summary = if facts.standings.iter().all(|standing| standing.shortfalls.is_empty()) {
        "All ranks have issued the same operations and still wait, so suspect a GPU or the network."
    } else {
        "Even the ranks that are behind wait for their GPUs, so suspect a GPU or the network."
    };
    Some(
        Conclusion::new(JobOutcome::GpuOrNetwork, summary)
            .because(format!("all {} were seen", wording::counted(ranks.len() as u64, "rank")))
            .with_shortfalls(facts, &behind)
            .with_activities(facts, &blocked[..1])
            .because("a single very long kernel would look the same")
            .advise(
                "Look for Xids, and for errors of NVLink and of the network, on the job's hosts.",
            ),
    )
}

/// When one collective fails, hosts stop at different counts, since each runs ahead of its GPU as far
/// as it can. That does not leave one rank or one whole host behind, and the rest level.
fn stand_apart(facts: &JobFacts, behind: &[usize]) -> bool {
    let Some(first) = behind.first() else { return false };
    let ranks = facts.those(|member, _| member.is_rank());
    let hostname = |index: &usize| &facts.members[*index].host.hostname;
    let of_that_host = ranks.iter().filter(|index| hostname(index) == hostname(first));
    let are_the_rest_level = facts.groups.iter().all(RankGroup::has_at_most_two_counts);
    (behind.len() == 1 || of_that_host.eq(behind))
        && behind.len() <= ranks.len() / 2
        && are_the_rest_level
}
