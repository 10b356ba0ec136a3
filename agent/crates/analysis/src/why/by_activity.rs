//! The rules that rest on what each rank is doing, for hangs that the counts do not explain.

use std::collections::BTreeSet;

use warpwatch_model::explanation::JobOutcome;
use warpwatch_model::finding::FindingKind;
use warpwatch_model::host_report::Activity;

use super::conclusion::{Certainty, Conclusion};
use super::facts::JobFacts;
use super::stack_groups;

/// A process that crashes takes a moment to exit, in which the others may have stopped already.
const TIME_TO_EXIT_SECONDS: f64 = 3.0;
/// An exit longer than this before the others stopped belongs to an earlier run.
const SAME_RUN_SECONDS: f64 = 300.0;

/// A rank that dies after it has issued a collective leaves the counts level, or itself ahead.
pub fn dead_or_failing(facts: &JobFacts) -> Option<Conclusion> {
    let blocked = facts.blocked();
    let stops = blocked.iter().map(|index| facts.members[*index].stopped_at());
    let hang_began = stops.reduce(f64::min)?;

    let mut needed = BTreeSet::new();
    for group in facts.groups.iter().filter(|group| !group.is_ambiguous) {
        let open = || group.sides.values().filter(|side| !side.calls.is_closed);
        if open().any(|side| facts.members[side.member].activity.is_blocked()) {
            needed.extend(open().map(|side| side.member));
        }
    }
    if facts.may_wait_for_a_first_call() {
        needed.extend(
            facts.those(|member, _| member.is_rank() && member.process.communicators.is_empty()),
        );
    }
    // One that exited only after the others had stopped did not stop them.
    let in_time = hang_began - SAME_RUN_SECONDS..=hang_began + TIME_TO_EXIT_SECONDS;
    needed.retain(|index| {
        let member = &facts.members[*index];
        member.activity == Activity::Failing
            || (member.activity == Activity::Exited
                && member.exited_at().is_some_and(|at| in_time.contains(&at)))
    });
    // If most have exited, they may simply have finished.
    (!needed.is_empty() && needed.len() <= blocked.len()).then(|| {
        Conclusion::naming(facts, needed.into_iter().collect(), Certainty::Likely)
            .because("it was gone when the others stopped, and has not closed their communicator")
            .because(
                "it would look the same if that rank had finished and the others were in a very \
                 long kernel",
            )
    })
}

pub fn faulty_gpu(facts: &JobFacts) -> Option<Conclusion> {
    let ranks = facts.those(|member, standing| member.is_rank() && !standing.is_ahead);
    let faults: Vec<_> =
        ranks.iter().filter_map(|index| Some((*index, facts.gpu_fault(*index)?))).collect();
    let named: Vec<_> = faults.iter().map(|(index, _)| *index).collect();
    if named.is_empty() {
        return None;
    }
    let summary =
        format!("The job waits for its GPUs, and the GPU of {} has a fault.", facts.who(&named));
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

/// Where no count can show it, the ranks that are waited for are those that do not wait.
pub fn stopped_without_waiting(facts: &JobFacts) -> Option<Conclusion> {
    let mut named = few_that_rest(facts).unwrap_or_else(|| named_by_their_agents(facts));
    // Counts that are whole and do not have a rank behind clear it.
    let uncounted = facts.in_blind_spots();
    let may_be_behind =
        |index: &usize| uncounted.contains(index) || facts.may_wait_for_a_first_call();
    named.retain(|index| may_be_behind(index) && !facts.standings[*index].is_ahead);
    (!named.is_empty()).then(|| {
        Conclusion::naming(facts, named, Certainty::Likely)
            .because(
                "the counts of collectives do not show this, but the other ranks wait and this \
                 one does not",
            )
            .with_blind_spots(facts)
    })
}

/// The ranks that do not wait, if all ranks were seen and those are few and surely at rest.
fn few_that_rest(facts: &JobFacts) -> Option<Vec<usize>> {
    if facts.lacks_ranks || facts.groups.iter().any(|group| group.is_ambiguous) {
        return None;
    }
    let others = facts.those(|member, _| {
        member.is_rank() && !member.activity.is_blocked() && member.activity != Activity::Exited
    });
    // Only a stack shows that a rank with an idle GPU is not inside NCCL as well.
    let needs_stack = !facts.with_activity(Activity::InNccl).is_empty();
    let rests = |index: &usize| {
        let member = &facts.members[*index];
        matches!(member.activity, Activity::OffGpu | Activity::Failing)
            && (!needs_stack || member.main_thread().is_some())
    };
    // Some ranks may run long kernels while as many rest, so waiting for a GPU takes a majority.
    let needed_waiters = others.len() + usize::from(!needs_stack);
    (!others.is_empty() && facts.blocked().len() >= needed_waiters && others.iter().all(rests))
        .then_some(others)
}

fn named_by_their_agents(facts: &JobFacts) -> Vec<usize> {
    let mut named =
        facts.those(|member, _| matches!(member.activity, Activity::OffGpu | Activity::Silent));
    named.retain(|index| {
        facts.findings_of(*index).any(|finding| finding.kind == FindingKind::RankWaitedFor)
    });
    named
}

pub fn stuck_alone(facts: &JobFacts) -> Option<Conclusion> {
    let waiting = facts.with_activity(Activity::WaitingForGpu);
    let ([only], false) = (&waiting[..], facts.has_peers()) else { return None };
    let place = stack_groups::location(&facts.members[*only]);
    let place = place.map(|place| format!(", in {place}")).unwrap_or_default();
    let summary = format!("It waits for its GPU: {}{place}.", facts.who(&waiting));
    Some(
        Conclusion::new(JobOutcome::Stuck, summary)
            .with_activities(facts, &waiting)
            .because("no other rank is known, and a single very long kernel would look the same")
            .advise("Look for a kernel that never ends, and for faults of its GPU."),
    )
}
