//! Chooses the processes whose stacks would explain a hang. The rank that the others wait for is
//! often alone on its host, where nothing is stuck, so any rank that has stopped counts.

use std::collections::BTreeMap;
use std::time::Duration;

use warpwatch_model::host_report::Activity;
use warpwatch_model::snapshot::{ProcessObservation, Snapshot};
use warpwatch_model::workload::Workload;

/// A rank that works on for this long without an NCCL call may be evaluating while the others wait.
const APART_AFTER: Duration = Duration::from_secs(10);

pub struct StackSubject<'a> {
    pub process: &'a ProcessObservation,
    /// How long the hang has lasted, if it is one.
    pub hang_age: Duration,
    /// A stack that is older than this shows where the process was before it stopped.
    pub max_stack_age: Duration,
}

/// Outside a pod, container or batch job, only processes of one name are taken for one job.
fn job_of(process: &ProcessObservation) -> (&Workload, Option<&str>) {
    let workload = &*process.labels.workload;
    (workload, workload.can_recur().then_some(process.labels.comm.as_str()))
}

pub fn stack_subjects(snapshot: &Snapshot) -> Vec<StackSubject<'_>> {
    let processes = snapshot.observations.iter().filter(|process| !process.is_excluded);
    let judged =
        processes.filter_map(|process| Some((process, snapshot.judgements.get(&process.id.pid)?)));
    let mut longest_waits = BTreeMap::new();
    for (process, judgement) in judged.clone() {
        if judgement.activity == Activity::WaitingForGpu {
            let longest = longest_waits.entry(job_of(process)).or_insert(None);
            *longest = judgement.silent_for.max(*longest);
        }
    }
    let ranks: BTreeMap<_, _> = snapshot.ranks.iter().map(|rank| (rank.id, rank)).collect();
    let subjects = judged.filter_map(|(process, judgement)| {
        let silence = judgement.silent_for.filter(|_| judgement.activity.has_stopped());
        let as_a_rank = ranks.get(&process.id).and_then(|rank| {
            silence
                .or(rank.time_without_calls(snapshot.taken_at).filter(|time| *time >= APART_AFTER))
        });
        let hang_age = longest_waits.get(&job_of(process)).copied().flatten().or(as_a_rank)?;
        let max_stack_age = silence.map_or(hang_age, |silence| silence.min(hang_age));
        Some(StackSubject { process, hang_age, max_stack_age })
    });
    subjects.collect()
}
