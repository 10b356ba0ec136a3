//! Takes what the probes report about the processes whose links come and go, and tells them which
//! processes those are.

use agent_common::event::Call;
use warpwatch_model::probes::{ProbePlan, WatchLevel};
use warpwatch_model::sampling::{SampleReport, Sampled};
use warpwatch_model::scope::{Coverage, CoverageReport};

use crate::processes::pending::ProcessUpdate;
use crate::processes::table::ProcessTable;
use crate::processes::tracker::ProcessTracker;
use crate::recorder::Recorder;
use crate::sampling::SamplingRules;
use crate::shared::SharedState;

pub fn take_coverage(report: CoverageReport, table: &mut ProcessTable, shared: &mut SharedState) {
    shared.coverage = report.processes.into_iter().collect();
    table.iter_mut().for_each(|process| process.update_coverage(shared));
}

pub fn take_sample(
    report: &SampleReport,
    rules: SamplingRules,
    tracker: &mut ProcessTracker,
    shared: &mut SharedState,
) {
    let found = tracker.table.iter_mut().find(|process| process.id.procfs_id() == report.process);
    let Some(process) = found else { return };
    let (id, clock) = (process.id, shared.clock);
    let last_progress = process.activity.progress.history.last_progress.unwrap_or_default();
    let sampling = process.sampling.get_or_insert_default();
    let estimates = sampling.take_report(report, rules.budget, last_progress, clock.now);
    for estimate in &estimates {
        process.activity.note(&Call::default(), estimate, clock.now, clock);
    }
    for estimate in estimates {
        tracker.submit(id, ProcessUpdate::Count(estimate, None), shared);
    }
    if !report.estimated_time.is_zero() {
        tracker.submit(id, ProcessUpdate::Sampled(report.estimated_time), shared);
    }
}

/// The plan must already have the processes that are being recorded, and the silent ones.
pub fn add_to_plan(
    plan: &mut ProbePlan,
    rules: SamplingRules,
    table: &mut ProcessTable,
    shared: &SharedState,
) {
    plan.rules.clone_from(&shared.reloaded_rules);
    // Processes keep their own links for a while after a reload has taken the reason away.
    if !rules.has_any() && !shared.scope.has_rules() && plan.rules.is_none() {
        return;
    }
    plan.gpu_processes.clone_from(&plan.silent_processes);
    for process in table.iter_mut() {
        if !process.makes_hot_calls() || process.exited_at.is_some() {
            continue;
        }
        let id = process.id.procfs_id();
        plan.gpu_processes.insert(id);
        // A profile lifts the budget. A process in another pid namespace can get no link of its own.
        let is_profiled = plan.watched.get(&id.pid) == Some(&WatchLevel::Results);
        let budget = rules.budget.filter(|_| !is_profiled && id.pid != 0);
        if let Some(sampling) = &mut process.sampling
            && process.coverage.is_traced()
            && let Some(sampled) = sampling.plan(budget, shared.clock.now)
        {
            plan.sampled.push((id, sampled));
        }
    }
    plan.sampled.sort_by_key(|(id, _)| *id);
}

/// Tells the recordings which of their processes' calls they lack.
pub fn add_caveats(recorder: &mut Recorder, plan: &ProbePlan, shared: &SharedState) {
    let untraced = shared.coverage.iter().filter_map(|(id, coverage)| match coverage {
        Coverage::Excluded => {
            Some((id, "is left out by --include or --exclude, so no call was seen"))
        }
        Coverage::Unlinked => {
            Some((id, "could not be probed, so its launches, copies and waits are missing"))
        }
        Coverage::Whole | Coverage::Since(_) => None,
    });
    let sampled =
        plan.sampled.iter().filter(|(_, plan)| matches!(plan.sampled, Sampled::Calls { .. })).map(
            |(id, _)| {
                (id, "was over --overhead-budget, so only a sample of its calls was recorded")
            },
        );
    for (id, what) in untraced.chain(sampled).filter(|(id, _)| plan.watched.contains_key(&id.pid)) {
        for recording in recorder.recordings() {
            if recording.members.live_pids().any(|pid| pid == id.pid) {
                recording.add_caveat(&format!("process {} {what}", id.pid));
            }
        }
    }
}
