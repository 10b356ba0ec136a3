//! Sums up what a process does with its GPU, for the rules that compare ranks across hosts.

use warpwatch_model::host_report::Activity;
use warpwatch_model::overview::{ProcessJudgement, ProcessState};

use super::gpu_load::GpuLoad;
use super::hangs;
use super::history::ProcessHistory;
use super::process_view::DiagnosisClock;
use super::stalls::JudgedProcess;

/// Returns the process's judgement with its activity filled in.
pub fn complete_judgement(
    process: &JudgedProcess,
    history: &ProcessHistory,
    clock: DiagnosisClock,
) -> ProcessJudgement {
    let silent_since = process.stall.map(|stall| stall.since).or(process.view.silent_since);
    ProcessJudgement {
        activity: activity(process, clock),
        silent_for: silent_since.map(|since| clock.age(since)),
        checkpoint_bytes: hangs::checkpoint_bytes(&process.view, clock),
        pace: history.pace(),
        needs_stack: process.needs_stack,
        ..process.judgement
    }
}

fn activity(process: &JudgedProcess, clock: DiagnosisClock) -> Activity {
    let JudgedProcess { view, judgement, load, stall, .. } = process;
    let is_long_ago = |at| clock.age(at) >= clock.stuck_after;
    match judgement.state {
        ProcessState::Failing => Activity::Failing,
        ProcessState::Excluded => Activity::Unknown,
        _ if stall.is_some() => Activity::WaitingForGpu,
        _ if view.seen.is_between_samples => Activity::Working,
        _ if view.silent_since.is_some_and(is_long_ago) => {
            let is_off_gpu = matches!(load, GpuLoad::Idle) && view.seen.calls_in_flight.is_empty();
            if is_off_gpu { Activity::OffGpu } else { Activity::Silent }
        }
        _ if view.seen.work.last_progress.is_some_and(|at| !is_long_ago(at)) => Activity::Working,
        _ => Activity::Unknown,
    }
}
