//! One job, made of its records from all hosts.

use std::collections::BTreeMap;

use warpwatch_model::incident::Incident;
use warpwatch_model::jobs::{
    EndingKind, JobGpu, JobGrouping, JobKind, JobRecord, JobSteps, JobSums,
};
use warpwatch_model::workload::Scheduler;

use super::gathered::GatheredJobs;
use super::incident_index::IncidentIndex;

/// A scheduler's id that comes back after a longer time than this is taken for another job's.
const REUSED_ID_SECONDS: f64 = 24.0 * 3600.0;
/// Ranks that run together can differ by this much in their clocks and in when they start.
const SAME_RUN_SECONDS: f64 = 60.0;

/// A GPU, or one of its MIG instances.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct GpuOnHost<'a> {
    pub hostname: &'a str,
    pub uuid: Option<&'a str>,
    pub instance: Option<u32>,
}

pub struct MergedJob<'a> {
    /// There is at least one, and they are in the order of their starts.
    pub records: Vec<&'a JobRecord>,
    pub incidents: Vec<&'a Incident>,
}

/// Returns the jobs in the order in which they ended, or were last seen.
pub fn merge_jobs(gathered: &GatheredJobs) -> Vec<MergedJob<'_>> {
    let mut records: Vec<_> = gathered.records().collect();
    records.sort_by(|a, b| a.start_timestamp_seconds.total_cmp(&b.start_timestamp_seconds));
    let (mut jobs, mut by_id) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for record in records {
        match cluster_wide_id(record) {
            Some(id) => by_id.entry(id).or_default().push(record),
            None => jobs.push(vec![record]),
        }
    }
    for same_id in by_id.values() {
        jobs.extend(split_at_pauses(same_id, REUSED_ID_SECONDS).flat_map(split_by_user));
    }
    let incidents = IncidentIndex::new(gathered.incidents());
    let job = |records: Vec<_>| MergedJob { incidents: incidents.of(&records), records };
    let mut jobs: Vec<_> = jobs.into_iter().map(job).collect();
    jobs.sort_by(|a, b| a.last_timestamp_seconds().total_cmp(&b.last_timestamp_seconds()));
    jobs
}

/// Only a batch job's id means the same on every host. HTCondor's is the name of a slot, which runs
/// one job after another.
fn cluster_wide_id(record: &JobRecord) -> Option<&str> {
    let is_slot = record.key.name.starts_with(&Scheduler::HtCondor.unit(""));
    (record.key.kind == JobKind::Batch && !is_slot).then_some(&record.key.name)
}

/// Splits records that are in the order of their starts wherever none ran for `seconds`.
fn split_at_pauses<'r, 'a>(
    mut records: &'r [&'a JobRecord],
    seconds: f64,
) -> impl Iterator<Item = &'r [&'a JobRecord]> {
    std::iter::from_fn(move || {
        let mut last = records.first()?.start_timestamp_seconds;
        let follows = |record: &&&JobRecord| {
            let follows = record.start_timestamp_seconds <= last + seconds;
            last = last.max(record.last_timestamp_seconds());
            follows
        };
        records.split_off(..records.iter().take_while(follows).count())
    })
}

/// Two clusters can give out one id on the same day. A record with no user joins the only user.
fn split_by_user<'a>(records: &[&'a JobRecord]) -> Vec<Vec<&'a JobRecord>> {
    let mut by_uid = BTreeMap::<_, Vec<_>>::new();
    for record in records {
        by_uid.entry(record.owner.uid).or_default().push(*record);
    }
    if by_uid.keys().flatten().count() > 1 {
        by_uid.into_values().collect()
    } else {
        vec![records.to_vec()]
    }
}

impl<'a> MergedJob<'a> {
    pub fn first(&self) -> &'a JobRecord {
        self.records[0]
    }

    pub fn last_timestamp_seconds(&self) -> f64 {
        self.records.iter().fold(0.0, |last, record| last.max(record.last_timestamp_seconds()))
    }

    pub fn duration_seconds(&self) -> f64 {
        (self.last_timestamp_seconds() - self.first().start_timestamp_seconds).max(0.0)
    }

    pub fn is_running(&self) -> bool {
        self.records.iter().any(|record| record.end_timestamp_seconds.is_none())
    }

    pub fn gpus(&self) -> impl Iterator<Item = &'a JobGpu> + Clone {
        self.records.iter().flat_map(|record| &record.gpus)
    }

    /// Returns each GPU once, with its entries from all records.
    pub fn distinct_gpus(&self) -> BTreeMap<GpuOnHost<'a>, Vec<&'a JobGpu>> {
        let mut gpus = BTreeMap::<_, Vec<_>>::new();
        for record in &self.records {
            for gpu in &record.gpus {
                let (uuid, instance) = (gpu.uuid.as_deref(), gpu.gpu_instance);
                let place = GpuOnHost { hostname: &record.hostname, uuid, instance };
                gpus.entry(place).or_default().push(gpu);
            }
        }
        gpus
    }

    pub fn sums(&self) -> JobSums {
        let mut sums = JobSums::default();
        self.records.iter().for_each(|record| sums.add(&JobSums::of(record)));
        let steps = self.steps().and_then(|steps| steps.known_count());
        JobSums { jobs: 1, running_jobs: self.is_running().into(), steps, ..sums }
    }

    /// Ranks take each step together, so of hosts that ran together the one with most steps counts.
    /// What ran one after another, as after a requeue, adds up.
    pub fn steps(&self) -> Option<JobSteps> {
        let of_run = |run: &[&JobRecord]| {
            let mut by_host = BTreeMap::<_, JobSteps>::new();
            for record in run {
                let Some(steps) = record.steps else { continue };
                let sum = by_host.entry(&record.hostname).or_default();
                *sum = add_steps(*sum, steps);
            }
            by_host.into_values().max_by_key(|steps| steps.count)
        };
        split_at_pauses(&self.records, SAME_RUN_SECONDS).filter_map(of_run).reduce(add_steps)
    }

    /// Returns each host's last record of the job's last run. The first has the job's ending.
    pub fn last_records(&self) -> Vec<&'a JobRecord> {
        let last_run = split_at_pauses(&self.records, SAME_RUN_SECONDS).last().unwrap_or_default();
        let by_host: BTreeMap<_, _> = last_run.iter().map(|one| (&one.hostname, *one)).collect();
        let mut records: Vec<_> = by_host.into_values().collect();
        let rank = |record| ending_of(record).precedence();
        records.sort_by(|a, b| {
            let by_time = a.last_timestamp_seconds().total_cmp(&b.last_timestamp_seconds());
            rank(a).cmp(&rank(b)).then(by_time).then(ending_of(a).cmp(&ending_of(b)))
        });
        records
    }

    /// This is `None` while the job runs on any host.
    pub fn ending(&self) -> Option<EndingKind> {
        let deciding = self.last_records().first().copied();
        deciding.filter(|_| !self.is_running()).map(ending_of)
    }

    /// A host on which the job had no process may not know its owner, so any record's word counts.
    pub fn value(&self, key: JobGrouping) -> Option<String> {
        match key {
            JobGrouping::Ending => self.ending().map(|kind| <&str>::from(kind).into()),
            _ => self.records.iter().find_map(|record| key.value_of(record)),
        }
    }

    pub fn comm(&self) -> Option<&'a str> {
        self.records.iter().find_map(|record| record.comm.as_deref())
    }

    pub fn name(&self) -> String {
        let JobRecord { workload, key, .. } = self.first();
        workload.title().unwrap_or_else(|| match key.kind {
            JobKind::ProcessGroup => format!("process group {}", key.name),
            _ => key.name.clone(),
        })
    }
}

pub fn ending_of(record: &JobRecord) -> EndingKind {
    record.ending.as_ref().map_or(EndingKind::Unknown, |ending| ending.kind)
}

fn add_steps(one: JobSteps, other: JobSteps) -> JobSteps {
    JobSteps {
        count: one.count.saturating_add(other.count),
        timed_count: one.timed_count.saturating_add(other.timed_count),
        timed_seconds: one.timed_seconds + other.timed_seconds,
        data_wait_seconds: one.data_wait_seconds + other.data_wait_seconds,
        unseen_seconds: one.unseen_seconds + other.unseen_seconds,
    }
}

/// The busy share of the time in which these GPUs were watched. One without a figure is left out.
pub fn busy_ratio<'a>(gpus: impl Iterator<Item = &'a JobGpu>) -> Option<f64> {
    let watched = |gpu: &JobGpu| gpu.held_seconds - gpu.time_use_seconds.unknown;
    mean(gpus.filter_map(|gpu| Some((gpu.busy_seconds?, watched(gpu)))))
}

/// Divides the sum of the parts by the sum of their wholes.
pub fn mean(parts_and_wholes: impl Iterator<Item = (f64, f64)>) -> Option<f64> {
    let (part, whole) =
        parts_and_wholes.fold((0.0, 0.0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
    (whole > 0.0).then(|| (part / whole).clamp(0.0, 1.0))
}

pub fn sm_activity<'a>(gpus: impl Iterator<Item = &'a JobGpu>) -> Option<f64> {
    mean(gpus.filter_map(|gpu| Some((gpu.sm_active_seconds?, gpu.activity_seconds))))
}

pub fn tensor_activity<'a>(gpus: impl Iterator<Item = &'a JobGpu>) -> Option<f64> {
    mean(gpus.filter_map(|gpu| Some((gpu.tensor_active_seconds?, gpu.activity_seconds))))
}
