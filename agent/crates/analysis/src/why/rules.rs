//! Decides what is the matter with a job. The rules are tried in order, from the surest evidence to
//! the weakest. docs/concepts/hangs.md describes each.

use warpwatch_model::host_report::Activity;

use super::conclusion::Conclusion;
use super::facts::JobFacts;
use super::{by_activity, by_counts, no_hang};

pub fn conclude(facts: &JobFacts) -> Conclusion {
    let has_shortfall = facts.standings.iter().any(|standing| !standing.shortfalls.is_empty());
    if facts.blocked().is_empty() && !has_shortfall {
        return no_hang::conclude(facts);
    }
    let rules = [
        by_counts::different_collectives,
        by_counts::behind_and_not_waiting,
        by_activity::dead_or_failing,
        by_counts::circle_of_waits,
        by_activity::faulty_gpu,
        by_activity::stopped_without_waiting,
        by_activity::stuck_alone,
        by_counts::all_wait_for_gpus,
    ];
    rules.iter().find_map(|rule| rule(facts)).unwrap_or_else(|| cannot_tell(facts))
}

fn cannot_tell(facts: &JobFacts) -> Conclusion {
    let waiting = facts.waiting();
    let behind = facts.those(|_, standing| standing.ends_a_chain());
    let not_waiting = facts.those(|member, _| {
        member.is_rank() && !member.activity.is_blocked() && member.activity != Activity::Silent
    });
    let summary = format!("Cannot tell what holds up {}.", facts.who(&waiting));
    Conclusion::cannot_tell(facts, summary)
        .with_shortfalls(facts, &behind)
        .with_activities(facts, &waiting[..waiting.len().min(1)])
        .with_activities(facts, &not_waiting)
}
