//! Makes one finding of a job's processes whose steps have become slower, and says whether a data
//! loader is the cause.

use std::collections::BTreeSet;
use std::time::Duration;

use warpwatch_model::finding::{Finding, FindingKind, Severity, Subject};
use warpwatch_model::ranks::RankObservation;
use warpwatch_model::units::{self, percent, time};

use super::history::ProcessHistory;
use super::process_view::{DiagnosisClock, ProcessView};
use super::step_trend::Slowdown;

/// Something is the cause if it accounts for this share of the added time.
const CAUSE_SHARE: f64 = 0.5;
/// A process has stopped training once it has made no step for this long, and for this many steps' time.
const STOPPED_AFTER: Duration = Duration::from_secs(600);
const STOPPED_AFTER_STEPS: f64 = 5.0;

type SlowProcess<'p, 'a> = (&'p ProcessView<'a>, Slowdown);

/// What shows that processes with the same labels are one job.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum JobTie<'r> {
    ProcessGroup(u32),
    /// A launcher may give each rank a process group of its own.
    Communicator(&'r str),
}

pub fn findings<'p, 'a: 'p>(
    processes: impl Iterator<Item = (&'p ProcessView<'a>, &'p ProcessHistory)>,
    ranks: &[RankObservation],
    clock: DiagnosisClock,
) -> Vec<Finding> {
    // The ranks of a job cross the threshold at different moments, and the one with the slow loader
    // may be the last. So once one rank's slowdown has lasted, the others' recent ones count too.
    let (mut slow, mut lasting) = (Vec::<SlowProcess>::new(), BTreeSet::new());
    for (process, history) in processes {
        let Some(trend) = &history.steps else { continue };
        let Some(slowdown) = trend.slowdown.or_else(|| trend.recent_slowdown()) else { continue };
        if still_steps(&(process, slowdown), clock) {
            slow.push((process, slowdown));
            if trend.slowdown.is_some() {
                lasting.insert(process.pid());
            }
        }
    }
    slow.sort_by_key(|(process, _)| (&process.seen.labels.workload, process.pid()));
    slow.chunk_by(|(a, _), (b, _)| a.seen.labels.workload == b.seen.labels.workload)
        .flat_map(|workload| jobs(workload, ranks))
        .filter(|job| job.iter().any(|(process, _)| lasting.contains(&process.pid())))
        .filter_map(|job| finding(&job, clock))
        .collect()
}

/// Splits one workload's processes into jobs, each in the order of its pids. Outside a pod, container
/// or batch job, processes with the same labels need not belong together.
fn jobs<'p, 'a>(
    workload: &[SlowProcess<'p, 'a>],
    ranks: &[RankObservation],
) -> Vec<Vec<SlowProcess<'p, 'a>>> {
    if !workload[0].0.seen.labels.workload.can_recur() {
        return vec![workload.to_vec()];
    }
    let mut jobs: Vec<(BTreeSet<JobTie>, Vec<SlowProcess>)> = Vec::new();
    for &(process, slowdown) in workload {
        let mut ties: BTreeSet<_> = ranks
            .iter()
            .filter(|rank| rank.id == process.seen.id)
            .flat_map(|rank| &rank.communicators)
            .filter_map(|calls| Some(JobTie::Communicator(&calls.identity.as_ref()?.id)))
            .collect();
        ties.insert(JobTie::ProcessGroup(process.seen.process_group.unwrap_or(process.pid())));
        let mut members = vec![(process, slowdown)];
        let tied = Vec::from_iter(jobs.extract_if(.., |(others, _)| !others.is_disjoint(&ties)));
        for (other_ties, others) in tied {
            ties.extend(other_ties);
            members.extend(others);
        }
        members.sort_by_key(|(process, _)| process.pid());
        jobs.push((ties, members));
    }
    jobs.into_iter().map(|(_, members)| members).collect()
}

fn finding(slow: &[SlowProcess], clock: DiagnosisClock) -> Option<Finding> {
    // One rank's loader slows all ranks, so the rank whose wait has grown most leads.
    let loader_share = |(_, slowdown): &SlowProcess| loader_share(slowdown).unwrap_or(f64::MIN);
    let (lead, slowdown) =
        slow.iter().max_by(|a, b| loader_share(a).total_cmp(&loader_share(b)))?;
    let starved = slow.iter().filter(|process| loader_share(process) >= CAUSE_SHARE).count();
    let Slowdown { before, after, .. } = slowdown;
    let ratio = after.seconds / before.seconds;
    let does_more = before.launches > 0.0
        && after.launches / before.launches - 1.0 >= (ratio - 1.0) * CAUSE_SHARE;

    let (severity, cause, advice) = if starved > 0 {
        let advice = "Check the storage, and the CPUs that the loader's workers get.";
        (Severity::Warning, ", and its data loader is the cause", advice)
    } else if does_more {
        let advice = "That is expected if its batches or its model have grown.";
        (Severity::Info, ", and launch more kernels", advice)
    } else {
        let advice = "Look for a throttled or shared GPU, and for a slow rank with `warpwatch why`. \
                      `warpwatch diff` compares a profile with an earlier one.";
        (Severity::Warning, "", advice)
    };
    let summary = format!(
        "the steps of {} take {} longer than before{cause}",
        title(slow),
        percent(ratio - 1.0)
    );
    let since = clock.to_unix(slow.iter().map(|(_, slowdown)| slowdown.since).min()?);
    let subject = subject(slow[0].0);
    let mut finding = Finding::new(FindingKind::StepsSlower, severity, subject, since, summary)
        .because(format!(
            "a typical step of {} takes {}, and took {} at its fastest, {} ago",
            lead.short_title(),
            time(after.seconds),
            time(before.seconds),
            clock.age_text(before.since)
        ))
        .because(loader_evidence(slowdown, starved, slow.len()))
        .advise(advice);
    if does_more {
        let [now, earlier] = [after, before].map(|step| units::count(step.launches));
        finding = finding.because(format!("a step makes {now} launches, and made {earlier}"));
    }
    finding.pids = slow.iter().map(|(process, _)| process.pid()).collect();
    Some(finding)
}

fn still_steps((process, slowdown): &SlowProcess, clock: DiagnosisClock) -> bool {
    let limit = STOPPED_AFTER.as_secs_f64().max(STOPPED_AFTER_STEPS * slowdown.after.seconds);
    let last_step_at = process.seen.work.steps.and_then(|totals| totals.last_step_at);
    last_step_at.is_some_and(|at| clock.age(at).as_secs_f64() < limit)
}

/// The share of a step's added time that is added waiting for data.
fn loader_share(Slowdown { before, after, .. }: &Slowdown) -> Option<f64> {
    Some((after.data_wait_seconds? - before.data_wait_seconds?) / (after.seconds - before.seconds))
}

/// A job whose labels others may share goes by its first process, which changes less than its lead.
fn subject(first: &ProcessView) -> Subject {
    let labels = &first.seen.labels;
    if labels.workload.can_recur() {
        Subject { pid: Some(first.pid()), uuid: None, ..Subject::of_process(labels) }
    } else {
        Subject::of_workload(&labels.workload)
    }
}

fn title(slow: &[SlowProcess]) -> String {
    let workload = &slow[0].0.seen.labels.workload;
    match (workload.title().filter(|_| !workload.can_recur()), slow) {
        (Some(job), _) => job,
        (None, [(only, _)]) => only.title(),
        (None, _) => format!("{} and {} more", slow[0].0.title(), slow.len() - 1),
    }
}

fn loader_evidence(slowdown: &Slowdown, starved: usize, slow: usize) -> String {
    let waits = slowdown.after.data_wait_seconds.zip(slowdown.before.data_wait_seconds);
    let Some((now, earlier)) = waits else {
        return "cannot tell whether it waits for data: no fetch of a PyTorch DataLoader was seen"
            .to_owned();
    };
    let conclusion = match starved {
        0 => ", so no loader on this host is the cause".to_owned(),
        _ if slow == 1 => String::new(),
        _ => format!("; that wait has grown in {starved} of the {slow} slower processes"),
    };
    format!(
        "it waits {} for data in each step, and waited {}{conclusion}",
        time(now),
        time(earlier)
    )
}
