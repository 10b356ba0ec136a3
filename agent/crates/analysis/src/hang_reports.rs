//! Describes each job that the diagnosis finds stuck, for its incident.

use std::collections::BTreeMap;

use warpwatch_model::explanation::{GatheredReports, JobExplanation, JobOutcome, NamedRank};
use warpwatch_model::finding::{Finding, FindingKind};
use warpwatch_model::host_report::{Activity, ProcessReport};
use warpwatch_model::incident::{HangReport, HungRank};
use warpwatch_model::process::ProcfsId;
use warpwatch_model::snapshot::Snapshot;
use warpwatch_model::stack::ProcessStack;

use crate::{host_report, why};

const MAX_RANKS: usize = 64;
const MAX_EVIDENCE: usize = 12;
/// One process's stack must leave room for those of others.
const MAX_STACK_BYTES: usize = HangReport::MAX_STACK_BYTES / 4;

/// `stack_of` gives a process's saved stack. The sentences are made without the stacks, because they
/// go into the log and the exports, which must not show tenants' code.
pub fn hang_reports(
    snapshot: &Snapshot,
    stack_of: impl Fn(ProcfsId) -> Option<ProcessStack>,
) -> Vec<HangReport> {
    let findings = || snapshot.findings.iter().filter(|one| one.kind == FindingKind::JobStuck);
    let mut reports: Vec<_> = findings().filter(|one| one.pids.is_empty()).map(of_gpu).collect();
    let stuck: BTreeMap<_, _> =
        findings().flat_map(|one| one.pids.iter().map(move |pid| (*pid, one))).collect();
    if stuck.is_empty() {
        return reports;
    }
    let is_stuck = |process: &ProcessReport| {
        process.activity != Activity::Exited && stuck.contains_key(&process.pid)
    };
    let gathered = GatheredReports { hosts: vec![host_report(snapshot)], unanswered: Vec::new() };
    let explanation = why::explain(gathered, |_, process| is_stuck(process));
    let processes = explanation.sources.hosts.iter().flat_map(|host| &host.processes);
    // A living process comes after one that had its pid, and replaces it.
    let processes: BTreeMap<_, _> = processes.map(|process| (process.pid, process)).collect();
    let with_progress: BTreeMap<_, _> = snapshot
        .observations
        .iter()
        .map(|seen| (seen.id, seen.work.last_progress.is_some()))
        .collect();

    for (index, job) in explanation.jobs.iter().enumerate() {
        let members = |ranks: &'_ [NamedRank]| -> Vec<(HungRank, &ProcessReport)> {
            let own = ranks.iter().filter(|rank| rank.job == index).take(MAX_RANKS);
            own.filter_map(|rank| Some((hung_rank(rank), *processes.get(&rank.pid)?))).collect()
        };
        let (mut waited_for, waiting) =
            (members(&explanation.waited_for), members(&explanation.waiting));
        let all = waiting.iter().chain(&waited_for).map(|(_, process)| *process);
        let own_stuck: Vec<_> = all.filter(|process| is_stuck(process)).collect();
        let Some(finding) = own_stuck.first().map(|first| stuck[&first.pid]) else { continue };
        // A rank that writes a checkpoint or evaluates is waited for too, and has done no wrong.
        let is_busy = waited_for.iter().any(|(_, process)| {
            process.checkpoint_bytes.is_some() || process.activity == Activity::Working
        });
        if is_busy {
            waited_for.clear();
        }
        let longest_silence =
            own_stuck.iter().filter_map(|one| one.silent_seconds).fold(0.0, f64::max);
        let mut uuids = Vec::new();
        for uuid in own_stuck.iter().flat_map(|process| &process.uuids) {
            if !uuids.contains(uuid) {
                uuids.push(uuid.clone());
            }
        }
        let ranks = |all: Vec<(HungRank, _)>| all.into_iter().map(|(rank, _)| rank).collect();
        let (verdict, summary, evidence) = sentences(job, &own_stuck, finding, is_busy);
        let mut report = HangReport {
            stuck: own_stuck.iter().map(|process| id_of(process)).collect(),
            since_timestamp_seconds: snapshot.taken_at.as_secs_f64() - longest_silence,
            has_seen_progress: own_stuck
                .iter()
                .any(|one| with_progress.get(&id_of(one)) == Some(&true)),
            may_be_healthy: is_busy,
            workload: own_stuck[0].workload.clone(),
            uuids,
            verdict: Some(<&str>::from(verdict).to_owned()),
            summary,
            evidence,
            waited_for: ranks(waited_for),
            waiting: ranks(waiting),
        };
        report.fill_stacks(|pid| stack_of(id_of(processes.get(&pid)?)).map(shortened));
        reports.push(report);
    }
    reports
}

fn id_of(process: &ProcessReport) -> ProcfsId {
    ProcfsId { pid: process.pid, start_ticks: process.start_ticks }
}

fn hung_rank(NamedRank { pid, rank, comm, workload, activity, .. }: &NamedRank) -> HungRank {
    let (comm, workload) = (comm.clone(), workload.clone());
    HungRank { pid: *pid, rank: *rank, comm, workload, activity: *activity, stack: None }
}

/// Under MIG and MPS, a finding may be about a GPU and name none of its processes.
fn of_gpu(finding: &Finding) -> HangReport {
    HangReport {
        since_timestamp_seconds: finding.since_timestamp_seconds,
        // Nothing can show that this is an earlier hang which goes on.
        has_seen_progress: true,
        workload: finding.subject.workload.clone(),
        uuids: finding.subject.uuid.iter().cloned().collect(),
        verdict: Some(<&str>::from(JobOutcome::CannotTell).to_owned()),
        summary: finding.summary.clone(),
        evidence: finding.evidence.iter().take(MAX_EVIDENCE).cloned().collect(),
        ..HangReport::default()
    }
}

/// `is_busy` says that the rank which the others wait for is not to be named.
fn sentences(
    job: &JobExplanation,
    stuck: &[&ProcessReport],
    finding: &Finding,
    is_busy: bool,
) -> (JobOutcome, String, Vec<String>) {
    let of_job = stuck[0].workload.title().map(|title| format!(" of {title}")).unwrap_or_default();
    let who = match stuck {
        [only] => format!("process {} ({}){of_job}", only.pid, only.comm),
        all => format!("{} processes ({}){of_job}", all.len(), all[0].comm),
    };
    if is_busy {
        let doubt = "another rank still works or writes a checkpoint, so this may not be a fault";
        return (JobOutcome::CannotTell, format!("{who} hung"), vec![doubt.to_owned()]);
    }
    // Outside any job, one finding has all stuck processes, which need not belong together.
    let of_finding = finding.evidence.iter().filter(|_| finding.pids.len() == stuck.len());
    let of_finding = of_finding.filter(|line| line.starts_with("process "));
    let of_job = job.evidence.iter().filter(|line| !line.starts_with(why::NO_STACK));
    let evidence = of_job.chain(of_finding).take(MAX_EVIDENCE).cloned().collect();
    let summary = match job.verdict {
        JobOutcome::Stuck | JobOutcome::CannotTell => format!("{who} hung"),
        _ => format!("{who} hung. {}", job.summary.trim_end_matches('.')),
    };
    (job.verdict, summary, evidence)
}

/// Drops the last threads, and then the outermost frames of the main one.
fn shortened(mut stack: ProcessStack) -> ProcessStack {
    let before = stack.bytes();
    while stack.bytes() > MAX_STACK_BYTES {
        match &mut stack.threads[..] {
            [main] if !main.python.is_empty() => main.python.truncate(main.python.len() / 2),
            [] => break,
            _ => drop(stack.threads.pop()),
        }
    }
    if stack.bytes() < before {
        stack.caveats.push("some threads or outer frames are left out, for their size".to_owned());
    }
    stack
}
