//! Decides what is the matter with a job. The rules are tried in order, from the surest evidence to
//! the weakest. docs/why.md describes each.

use std::collections::BTreeSet;

use warpwatch_model::explanation::JobOutcome;
use warpwatch_model::finding::FindingKind;
use warpwatch_model::host_report::Activity;
use warpwatch_model::units::percent;

use super::conclusion::Conclusion;
use super::facts::JobFacts;
use super::groups::RankGroup;
use super::{mismatch, sentences, stack_groups, wording};
use crate::diagnosis::slow_and_waiting;

const ASK_PEERS: &str = "Ask all of the job's hosts, with --peer or --from. If they were all asked, \
                         check those that the missing ranks ran on.";

pub fn conclude(facts: &JobFacts) -> Conclusion {
    let has_gpu_waiter = !facts.with_activity(Activity::WaitingForGpu).is_empty();
    if !has_gpu_waiter && !facts.standings.iter().any(|standing| standing.is_ahead) {
        return without_a_hang(facts);
    }
    let rules = [
        different_collectives,
        behind_and_not_waiting,
        dead_or_failing,
        deadlock,
        faulty_gpu,
        stopped_without_waiting,
        all_wait_for_gpus,
    ];
    rules.iter().find_map(|rule| rule(facts)).unwrap_or_else(|| cannot_tell(facts))
}

fn different_collectives(facts: &JobFacts) -> Option<Conclusion> {
    // A difference that NCCL has got past, such as two types of one size, explains nothing.
    let mut unfinished = facts.groups.iter().filter(|group| {
        let activities = || group.sides.values().map(|side| facts.members[side.member].activity);
        !activities().any(|activity| activity == Activity::Working)
            && activities().any(|one| matches!(one, Activity::WaitingForGpu | Activity::Silent))
    });
    let found = unfinished.find_map(mismatch::find)?;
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
        return Some(conclusion.because("no form has a majority, so none is called the odd one"));
    }
    conclusion.waited_for =
        found.variants[1..].iter().flat_map(|odd| odd.members.clone()).collect();
    Some(conclusion)
}

fn behind_and_not_waiting(facts: &JobFacts) -> Option<Conclusion> {
    let in_blind_spots = facts.in_blind_spots();
    let mut named = facts.those(|_, standing| standing.ends_a_chain());
    named.retain(|index| match facts.members[*index].activity {
        Activity::WaitingForGpu => false,
        Activity::Exited => !facts.members[*index].died_waiting(),
        // It may be waiting itself, for a rank that is further behind and is not seen.
        Activity::Silent | Activity::Unknown => !in_blind_spots.contains(index),
        Activity::Working | Activity::OffGpu | Activity::Failing => true,
    });
    if named.is_empty() {
        return None;
    }
    let links = facts.those(|_, standing| standing.is_ahead && !standing.shortfalls.is_empty());
    let mut conclusion = Conclusion::naming(facts, named);
    if !links.is_empty() {
        let who = facts.who(&links);
        conclusion = conclusion.because(format!("also behind, but waiting in turn: {who}"));
    }
    Some(conclusion.with_blind_spots(facts))
}

/// A rank that dies after it has issued a collective leaves the counts level, or itself ahead.
fn dead_or_failing(facts: &JobFacts) -> Option<Conclusion> {
    let activity = |member: usize| facts.members[member].activity;
    let mut named = BTreeSet::new();
    for group in facts.groups.iter().filter(|group| !group.is_ambiguous) {
        let open = || group.sides.values().filter(|side| !side.calls.is_closed);
        if open().any(|side| activity(side.member) == Activity::WaitingForGpu) {
            let members = open().map(|side| side.member);
            named.extend(members.filter(|member| {
                matches!(activity(*member), Activity::Exited | Activity::Failing)
            }));
        }
    }
    named.retain(|member| !facts.members[*member].died_waiting());
    (!named.is_empty()).then(|| {
        Conclusion::naming(facts, named.into_iter().collect())
            .because("it has not closed a communicator in which others wait for their GPUs")
    })
}

/// If every rank that is waited for also waits, the waits form a circle.
fn deadlock(facts: &JobFacts) -> Option<Conclusion> {
    let behind = facts.those(|_, standing| !standing.shortfalls.is_empty());
    if behind.is_empty() || behind.iter().any(|index| !facts.standings[*index].is_ahead) {
        return None;
    }
    let summary = format!("The job is deadlocked: {} wait for each other.", facts.who(&behind));
    Some(
        Conclusion::new(JobOutcome::Deadlock, summary)
            .with_shortfalls(facts, &behind)
            .advise("That is a bug in the job: its ranks order their collectives, or their sends and receives, differently."),
    )
}

fn faulty_gpu(facts: &JobFacts) -> Option<Conclusion> {
    let ranks = facts.those(|member, standing| member.is_rank() && !standing.is_ahead);
    let faults: Vec<_> =
        ranks.iter().filter_map(|index| Some((*index, facts.gpu_fault(*index)?))).collect();
    let named: Vec<_> = faults.iter().map(|(index, _)| *index).collect();
    if named.is_empty() {
        return None;
    }
    let summary =
        format!("The job waits for its GPUs, and that of {} has a fault.", facts.who(&named));
    let mut conclusion = Conclusion::new(JobOutcome::GpuOrNetwork, summary)
        .because_of(faults.iter().map(|(index, fault)| {
            format!("on {}, {}", facts.members[*index].host.hostname, fault.summary)
        }))
        .with_shortfalls(facts, &named)
        .with_blind_spots(facts)
        .advise("Follow that finding's advice, and restart the job on another GPU.");
    // A rank that has contexts on all its host's GPUs shares their faults with its neighbours.
    if named.iter().all(|index| facts.members[*index].process.uuids.len() == 1) {
        conclusion.waited_for = named;
    }
    Some(conclusion)
}

/// Where counts cannot show it, the ranks that are waited for are those that do not wait.
fn stopped_without_waiting(facts: &JobFacts) -> Option<Conclusion> {
    let in_blind_spots = facts.in_blind_spots();
    let waiting = facts.with_activity(Activity::WaitingForGpu);
    let others = facts.those(|member, _| {
        member.is_rank() && !matches!(member.activity, Activity::WaitingForGpu | Activity::Exited)
    });
    let is_off_gpu = |index: &usize| {
        matches!(facts.members[*index].activity, Activity::OffGpu | Activity::Failing)
    };
    // Replicas that share nothing have ranks too, so one that hangs beside others proves nothing.
    let are_the_rest = !facts.lacks_ranks
        && !others.is_empty()
        && others.len() <= waiting.len()
        && (waiting.len() >= 2 || !facts.groups.is_empty())
        && !facts.groups.iter().any(|group| group.is_ambiguous)
        && others.iter().all(is_off_gpu);
    let mut named = if are_the_rest {
        others
    } else {
        let is_named_by_its_agent = |index: &usize| {
            facts.findings_of(*index).any(|finding| finding.kind == FindingKind::RankWaitedFor)
        };
        (0..facts.members.len()).filter(is_named_by_its_agent).collect()
    };
    // A rank is known to be in a communicator only from its first call there.
    let may_have_issued_none = facts.groups.iter().any(RankGroup::lacks_ranks);
    named.retain(|index| {
        (may_have_issued_none || in_blind_spots.contains(index))
            && !facts.standings[*index].is_ahead
    });
    (!named.is_empty()).then(|| {
        Conclusion::naming(facts, named)
            .because("no count shows this: the others wait for their GPUs, and it does not")
            .with_blind_spots(facts)
    })
}

fn all_wait_for_gpus(facts: &JobFacts) -> Option<Conclusion> {
    let waiting = facts.with_activity(Activity::WaitingForGpu);
    let has_peers = facts.lacks_ranks
        || facts.members.iter().any(|member| {
            member
                .process
                .communicators
                .iter()
                .any(|calls| calls.identity.as_ref().is_none_or(|identity| identity.size > 1))
        });
    if let ([only], false) = (&waiting[..], has_peers) {
        let place = stack_groups::location(&facts.members[*only]);
        let place = place.map(|place| format!(", in {place}")).unwrap_or_default();
        let summary = format!("It waits for its GPU: {}{place}.", facts.who(&waiting));
        return Some(
            Conclusion::new(JobOutcome::Stuck, summary)
                .with_activities(facts, &waiting)
                .because("no other rank is known, and one very long kernel looks the same")
                .advise("Look for a kernel that never ends, and for faults of its GPU."),
        );
    }
    let ranks = facts.those(|member, _| member.is_rank() && member.activity != Activity::Exited);
    let have_all_stopped = ranks.iter().all(|index| facts.members[*index].activity.has_stopped());
    if !has_peers || !facts.blind_spots.is_empty() || !have_all_stopped {
        return None;
    }
    let behind = facts.those(|_, standing| standing.ends_a_chain());
    if stand_apart(facts, &behind, &ranks) {
        return Some(
            Conclusion::naming(facts, behind)
                .because("it waits for its own GPU, and for no rank that is behind")
                .advise("Check that GPU and its links, and look for a kernel that never ends."),
        );
    }
    let summary = if behind.is_empty() {
        "All ranks have issued the same operations and still wait, so suspect a GPU or the network."
    } else {
        "Even the ranks that are behind wait for their GPUs, so suspect a GPU or the network."
    };
    Some(
        Conclusion::new(JobOutcome::GpuOrNetwork, summary)
            .because(format!("all {} were seen", wording::counted(ranks.len() as u64, "rank")))
            .with_shortfalls(facts, &behind)
            .with_activities(facts, &waiting[..waiting.len().min(1)])
            .because("one very long kernel looks the same")
            .advise(
                "Look for Xids, and for errors of NVLink and of the network, on the job's hosts.",
            ),
    )
}

/// When one collective fails, hosts stop at different counts, since each runs ahead of its GPU as far
/// as it can. Ranks that wait are named only if they are one rank or one host, and the rest are level.
fn stand_apart(facts: &JobFacts, behind: &[usize], ranks: &[usize]) -> bool {
    let Some(first) = behind.first() else { return false };
    let hostname = |index: &usize| &facts.members[*index].host.hostname;
    let of_that_host = ranks.iter().filter(|index| hostname(index) == hostname(first));
    let all_behind = facts.those(|_, standing| !standing.shortfalls.is_empty());
    (behind.len() == 1 || of_that_host.eq(behind)) && all_behind == behind
}

fn cannot_tell(facts: &JobFacts) -> Conclusion {
    let waiting = facts
        .those(|member, standing| standing.is_ahead || member.activity == Activity::WaitingForGpu);
    let behind = facts.those(|_, standing| standing.ends_a_chain());
    let working = facts.those(|member, _| member.is_rank() && member.activity == Activity::Working);
    let summary = format!("Cannot tell what holds up {}.", facts.who(&waiting));
    Conclusion::new(JobOutcome::CannotTell, summary)
        .with_blind_spots(facts)
        .with_shortfalls(facts, &behind)
        .with_activities(facts, &waiting[..waiting.len().min(1)])
        .with_activities(facts, &working)
        .advise(if facts.lacks_ranks {
            ASK_PEERS
        } else {
            "Compare the ranks' stacks, and look for faults of their GPUs."
        })
}

fn without_a_hang(facts: &JobFacts) -> Conclusion {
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
    let unclear =
        facts.those(|member, _| matches!(member.activity, Activity::Silent | Activity::Unknown));
    if facts.lacks_ranks {
        let summary = format!("Cannot tell whether others wait for {}.", facts.who(&live));
        Conclusion::new(JobOutcome::CannotTell, summary)
            .with_blind_spots(facts)
            .with_activities(facts, &live)
            .advise(ASK_PEERS)
    } else if unclear.is_empty() {
        Conclusion::new(
            JobOutcome::Idle,
            "The job submits no work, and nothing of it waits for a GPU.",
        )
    } else {
        let summary = format!("Cannot tell an idle job from a hang in {}.", facts.who(&unclear));
        Conclusion::new(JobOutcome::CannotTell, summary)
            .with_activities(facts, &unclear)
            .because("no call and no reading of NVML shows yet whether a GPU has work")
    }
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
    let summary = format!("No rank hangs, but {} holds the others back.", facts.who(&[slow]));
    let mut conclusion = Conclusion::new(JobOutcome::SlowRank, summary)
        .because(format!(
            "in the last minute it waited for {} of the time, and {} others for {} or more",
            percent(pace.wait_ratio),
            waiting.len(),
            percent(least)
        ))
        .advise("Check this rank's data loader, its CPUs and what else it does in each step.");
    conclusion.slow = vec![slow];
    Some(conclusion)
}
