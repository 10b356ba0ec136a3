//! One row of `warpwatch jobs`: a job, a group of jobs, or the total.

use std::collections::BTreeSet;

use serde::Serialize;
use warpwatch_model::jobs::{EndingKind, GpuTimeUse, JobGrouping, JobKind, JobSums};
use warpwatch_model::workload::Workload;

use super::job::{MergedJob, busy_ratio, mean};

/// A field is `None` if it is not known, or does not apply to a group.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct JobRow {
    /// What a person knows the job by, or the value that the group's jobs share.
    pub name: Option<String>,
    pub kind: Option<JobKind>,
    #[serde(rename = "labels", with = "warpwatch_model::workload::as_labels")]
    pub workload: Workload,
    pub comm: Option<String>,
    pub user: Option<String>,
    pub account: Option<String>,
    pub partition: Option<String>,
    pub hostnames: BTreeSet<String>,
    pub jobs: u64,
    pub running_jobs: u64,
    pub start_timestamp_seconds: Option<f64>,
    /// This is `None` while one of its jobs runs.
    pub end_timestamp_seconds: Option<f64>,
    pub held_gpu_seconds: f64,
    pub busy_gpu_seconds: Option<f64>,
    /// The busy share of the held time that was watched.
    pub busy_ratio: Option<f64>,
    pub energy_joules: Option<f64>,
    pub is_estimate: bool,
    pub launches: Option<u64>,
    pub steps: Option<u64>,
    pub observed_ratio: Option<f64>,
    pub time_use_seconds: GpuTimeUse,
    pub ending: Option<EndingKind>,
    pub advice: Vec<JobAdvice>,
    /// These name members of the document's `records` and `incidents`.
    pub record_ids: Vec<String>,
    pub incident_ids: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct JobAdvice {
    /// The rule's name, which stays the same when the words change.
    pub kind: &'static str,
    pub text: String,
}

impl JobRow {
    pub fn of_sums(sums: JobSums) -> Self {
        let watched = sums.held_gpu_seconds - sums.time_use_seconds.unknown;
        Self {
            observed_ratio: (sums.jobs > 0).then(|| sums.observed_ratio()),
            jobs: sums.jobs,
            running_jobs: sums.running_jobs,
            start_timestamp_seconds: sums.start_timestamp_seconds,
            end_timestamp_seconds: sums.last_timestamp_seconds.filter(|_| sums.running_jobs == 0),
            held_gpu_seconds: sums.held_gpu_seconds,
            busy_gpu_seconds: sums.busy_gpu_seconds,
            busy_ratio: mean(sums.busy_gpu_seconds.map(|busy| (busy, watched)).into_iter()),
            energy_joules: sums.energy_joules,
            is_estimate: sums.is_estimate,
            launches: sums.launches,
            steps: sums.steps,
            time_use_seconds: sums.time_use_seconds,
            hostnames: sums.hostnames,
            ..Self::default()
        }
    }

    pub(super) fn of_job(job: &MergedJob, advice: Vec<JobAdvice>) -> Self {
        Self {
            name: Some(job.name()),
            kind: Some(job.first().key.kind),
            workload: job.first().workload.clone(),
            comm: job.comm().map(str::to_owned),
            user: job.value(JobGrouping::User),
            account: job.value(JobGrouping::Account),
            partition: job.value(JobGrouping::Partition),
            busy_ratio: busy_ratio(job.gpus()),
            ending: job.ending(),
            advice,
            record_ids: job.records.iter().map(|record| record.id.clone()).collect(),
            incident_ids: job.incidents.iter().map(|incident| incident.id.clone()).collect(),
            ..Self::of_sums(job.sums())
        }
    }

    /// The group's value also goes in the field that a job has it in.
    pub(super) fn of_group(by: JobGrouping, value: Option<String>, sums: JobSums) -> Self {
        let mut row = Self { name: value.clone(), ..Self::of_sums(sums) };
        match by {
            JobGrouping::User => row.user = value,
            JobGrouping::Account => row.account = value,
            JobGrouping::Partition => row.partition = value,
            JobGrouping::Namespace => row.workload.namespace = value,
            JobGrouping::Container => row.workload.container = value,
            JobGrouping::SlurmJob => row.workload.slurm_job = value,
            JobGrouping::Unit => row.workload.unit = value,
            JobGrouping::Hostname => {}
            JobGrouping::Ending => {
                row.ending = value.and_then(|name| serde_json::from_value(name.into()).ok());
            }
            JobGrouping::Pod => {
                if let Some((namespace, pod)) = value.as_ref().and_then(|both| both.split_once('/'))
                {
                    row.workload.namespace = (!namespace.is_empty()).then(|| namespace.to_owned());
                    row.workload.pod = Some(pod.to_owned());
                }
            }
        }
        row
    }
}
