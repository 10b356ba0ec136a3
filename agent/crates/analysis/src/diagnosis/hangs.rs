//! Makes one finding of all the stuck processes of a job, and names the rank that they wait for
//! where the evidence points at exactly one.

use std::time::Duration;

use warpwatch_model::finding::{Finding, FindingKind, Severity, Subject};
use warpwatch_model::overview::{ProcessJudgement, ProcessState};
use warpwatch_model::units;

use super::gpu_load::GpuLoad;
use super::process_view::{DiagnosisClock, ProcessView};
use super::stalls::{JudgedProcess, Stall};

const MAX_PROCESSES_DESCRIBED: usize = 4;
/// With fewer launches than this, nothing shows that two processes run the same program.
const MIN_LAUNCHES_OF_A_RANK: u64 = 100;
/// The ranks of one hang stop within a step of each other.
const SAME_STEP: Duration = Duration::from_secs(60);
/// A run of copies to the host of this size is taken for a checkpoint.
const CHECKPOINT_BYTES: u64 = 256 << 20;
/// Ranks may wait this long for one that evaluates, or that writes what it has copied. That is half
/// of PyTorch's time-out, so a hang that only looks like those is found before the job is killed.
const GRACE_TIME: Duration = Duration::from_secs(300);
/// However long its copies go on, ranks wait no longer for a checkpoint.
const LONGEST_CHECKPOINT: Duration = Duration::from_secs(540);
/// A process that launches for longer than this after the others have stalled does not need them.
const LAST_LAUNCH_DELAY: Duration = Duration::from_secs(10);

const FOR_A_CHECKPOINT: &str = "another rank of its job seems to be writing a checkpoint";
const FOR_A_WORKING_RANK: &str = "one rank of its job still works, as in an evaluation";
const HANG_ADVICE: &str = "Run `warpwatch why`, with --peer for the job's other hosts, before you \
                           restart the job. It shows which rank they wait for, and the stacks.";

type Stuck<'p, 'a> = (&'p JudgedProcess<'a>, Stall<'a>);

/// `job` is all processes with the same workload labels, which may be none at all.
pub fn findings(job: &mut [JudgedProcess], clock: DiagnosisClock) -> Vec<Finding> {
    let stuck: Vec<Stuck> =
        job.iter().filter_map(|process| Some((process, process.stall?))).collect();
    let Some(since) = stuck.iter().map(|(_, stall)| stall.since).min() else { return Vec::new() };
    let fewest_launches = stuck.iter().map(|(process, _)| launches(process)).min().unwrap_or(0);
    let others: Vec<_> = job
        .iter()
        .filter(|process| process.stall.is_none())
        .filter(|process| stopped_with(process, stuck[0].0, since, fewest_launches))
        .collect();
    let caveat = match others[..] {
        _ if others.iter().any(|rank| is_writing_checkpoint(rank, &stuck, since, clock)) => {
            Some(FOR_A_CHECKPOINT)
        }
        [rank] if is_working_alone(rank, &stuck) && clock.age(since) < GRACE_TIME => {
            Some(FOR_A_WORKING_RANK)
        }
        _ => None,
    };
    if caveat.is_some() {
        for process in job.iter_mut().filter(|process| process.stall.is_some()) {
            process.judgement = ProcessJudgement::new(ProcessState::Waiting, caveat);
        }
        return Vec::new();
    }

    let mut hang = job_stuck(&stuck, since, clock);
    match others[..] {
        [rank] if is_waited_for(rank, &stuck) => {
            hang.evidence.push(format!("the rank waited for is {}", rank.view.short_title()));
            vec![waited_for(rank, &stuck, since, clock), hang]
        }
        [rank] if rank.judgement.state == ProcessState::Failing && is_rank_beside(rank, &stuck) => {
            let name = rank.view.short_title();
            vec![hang.because(format!("{name} of the same job can no longer use its GPU"))]
        }
        _ => {
            let unknown = "cannot tell whether it waits for another rank, or for which: no single \
                           process of the same job on this host has stopped without waiting";
            vec![hang.because(unknown)]
        }
    }
}

fn launches(process: &JudgedProcess) -> u64 {
    process.view.seen.work.totals.launches
}

/// Whether the process ran like the stuck ones, and launched its last kernel when they stopped.
fn stopped_with(
    process: &JudgedProcess,
    stuck: &JudgedProcess,
    since: Duration,
    fewest_launches: u64,
) -> bool {
    let seen = process.view.seen;
    seen.labels.comm == stuck.view.seen.labels.comm
        && launches(process) >= fewest_launches / 2
        && seen.work.last_launch.is_some_and(|last| last + SAME_STEP >= since)
}

/// The size of the process's last copies to the host, if it may still be writing them as a checkpoint.
pub fn checkpoint_bytes(process: &ProcessView, clock: DiagnosisClock) -> Option<u64> {
    let download = process.seen.work.download;
    (download.bytes >= CHECKPOINT_BYTES && clock.age(download.last_copy) < GRACE_TIME)
        .then_some(download.bytes)
}

/// `since` is when the first of the stuck processes stalled.
fn is_writing_checkpoint(
    rank: &JudgedProcess,
    stuck: &[Stuck],
    since: Duration,
    clock: DiagnosisClock,
) -> bool {
    // Outside a job, it takes several processes that wait alike to suggest that they are one.
    let may_be_one_job = !rank.view.seen.labels.workload.can_recur() || stuck.len() >= 2;
    may_be_one_job
        && checkpoint_bytes(&rank.view, clock).is_some()
        && rank.view.seen.work.download.began + SAME_STEP >= since
        && clock.age(since) < LONGEST_CHECKPOINT
        && rank.judgement.state != ProcessState::Failing
}

/// Whether the process and the stuck ones can be taken for ranks of one job. Outside a pod,
/// container or batch job, processes that look alike need not belong together. And one stuck
/// process beside another may as well be two replicas, of which one hangs.
fn is_rank_beside(rank: &JudgedProcess, stuck: &[Stuck]) -> bool {
    !rank.view.seen.labels.workload.can_recur()
        && stuck.len() >= 2
        && stuck.iter().all(|(process, _)| {
            launches(process) >= MIN_LAUNCHES_OF_A_RANK
                && !process.view.shares_a_gpu_with(&rank.view)
        })
}

fn is_working_alone(rank: &JudgedProcess, stuck: &[Stuck]) -> bool {
    rank.judgement.state == ProcessState::Running && is_rank_beside(rank, stuck)
}

fn is_waited_for(rank: &JudgedProcess, stuck: &[Stuck]) -> bool {
    let has_nothing_to_wait_for = match rank.load {
        GpuLoad::Idle => true,
        // It runs the same program, so it would be in the same timed call if it were waiting too.
        GpuLoad::Unknown => {
            rank.view.listings.iter().all(|listing| listing.entry.utilization.is_none())
                && stuck.iter().all(|(_, stall)| stall.call.is_some())
                && !rank.view.seen.may_be_in_unseen_wait
        }
        GpuLoad::Busy(..) | GpuLoad::SharedBusy(..) => false,
    };
    let last_launch = rank.view.seen.work.last_launch;
    has_nothing_to_wait_for
        && rank.judgement.state == ProcessState::Idle
        && is_rank_beside(rank, stuck)
        && stuck.iter().any(|(_, stall)| last_launch <= Some(stall.since + LAST_LAUNCH_DELAY))
}

fn job_stuck(stuck: &[Stuck], since: Duration, clock: DiagnosisClock) -> Finding {
    let first = &stuck[0].0.view;
    let workload = &first.seen.labels.workload;
    let subject = if stuck.len() == 1 {
        Subject::of_process(&first.seen.labels)
    } else {
        Subject::of_workload(workload)
    };
    let summary = match (stuck.len(), workload.title()) {
        (1, _) => format!("{} is stuck", first.title()),
        (count, Some(job)) => format!("{count} processes of {job} are stuck"),
        (count, None) => format!("{count} processes are stuck"),
    };
    let since = clock.to_unix(since);
    let mut finding =
        Finding::new(FindingKind::JobStuck, Severity::Critical, subject, since, summary)
            .advise(HANG_ADVICE);
    finding.pids = stuck.iter().map(|(process, _)| process.view.pid()).collect();
    let described = stuck.iter().take(MAX_PROCESSES_DESCRIBED);
    finding.evidence = described.map(|(process, stall)| describe(process, stall, clock)).collect();
    if stuck.len() > MAX_PROCESSES_DESCRIBED {
        finding.evidence.push(format!("and {} more", stuck.len() - MAX_PROCESSES_DESCRIBED));
    }
    if stuck.iter().all(|(_, stall)| matches!(stall.load, GpuLoad::Idle)) {
        return finding
            .because("NVML shows no kernel running, so the call waits for something else");
    }
    finding.because("a single very long kernel would look the same")
}

fn describe(process: &JudgedProcess, stall: &Stall, clock: DiagnosisClock) -> String {
    let seen = process.view.seen;
    let age = clock.age_text(stall.since);
    let mut text = process.view.short_title();
    text += &match (stall.call, seen.work.last_progress) {
        (Some(call), _) => format!(" has been in {} for {age}", call.api.name()),
        (None, Some(_)) => format!(" has submitted no work for {age}"),
        (None, None) => format!(" has submitted no work in the {age} that it has been watched"),
    };
    if let Some(load) = stall.load.evidence() {
        text += &format!(", while {load}");
    }
    if process.view.is_stopped() {
        text += "; a signal or a debugger has stopped it";
    } else if let Some(stay) = seen.driver_stay.as_ref().filter(|_| process.needs_stack) {
        let call = stay.call.as_deref().unwrap_or("libcuda");
        text += &format!("; its stack shows that thread {} stays inside {call}", stay.tid);
    } else if let (None, Some(api)) = (stall.call, seen.work.untimed_call) {
        text += &format!("; it may be in {api}, whose return was not probed");
    }
    text
}

fn waited_for(
    rank: &JudgedProcess,
    stuck: &[Stuck],
    since: Duration,
    clock: DiagnosisClock,
) -> Finding {
    let view = &rank.view;
    let silence = clock.age_text(view.seen.work.last_launch.unwrap_or(since));
    let gpu = if matches!(rank.load, GpuLoad::Idle) { ", and has no work on its GPU" } else { "" };
    let predicate = "is the rank that the others wait for";
    let fetching_since = view.seen.work.steps.and_then(|steps| steps.fetching_since);
    let fetch = fetching_since
        .map(|since| format!("it has been in a data loader's fetch for {}", clock.age_text(since)));
    let mut finding = view
        .finding(FindingKind::RankWaitedFor, Severity::Critical, clock.to_unix(since), predicate)
        .because(format!("it has launched nothing for {silence}, is in no timed call{gpu}"))
        .because(format!(
            "it made {} launches, and stopped together with {} stuck processes of the same name",
            units::count(launches(rank) as f64),
            stuck.len()
        ))
        .advise(
            "It waits on the host, perhaps for data, a file or a lock. `warpwatch why` shows \
             where.",
        );
    finding.evidence.extend(fetch);
    finding
}
