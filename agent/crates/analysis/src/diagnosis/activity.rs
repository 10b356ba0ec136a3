//! Sums up what a process does with its GPU, for the rules that compare ranks across hosts.

use std::collections::BTreeMap;

use warpwatch_model::host_report::Activity;
use warpwatch_model::overview::{ProcessJudgement, ProcessState};
use warpwatch_model::ranks::RankObservation;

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
        step_pace: history.step_pace(),
        memory_growth: history.memory_growth(),
        needs_stack: process.needs_stack,
        ..process.judgement
    }
}

/// A rank's NCCL calls show progress too, even where its libcuda has no probes.
pub fn add_nccl_calls(
    judgements: &mut BTreeMap<u32, ProcessJudgement>,
    ranks: &[RankObservation],
    clock: DiagnosisClock,
) {
    for rank in ranks.iter().filter(|rank| rank.exited_at.is_none()) {
        let Some(silence) = rank.time_without_calls(clock.unix_now) else { continue };
        let judgement = judgements.entry(rank.id.pid).or_default();
        let is_recent = silence < clock.stuck_after;
        judgement.activity = match judgement.activity {
            _ if judgement.state == ProcessState::Excluded => continue,
            Activity::Unknown | Activity::Silent | Activity::OffGpu if is_recent => {
                Activity::Working
            }
            Activity::Unknown => Activity::Silent,
            _ => continue,
        };
        judgement.silent_for = Some(silence);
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
