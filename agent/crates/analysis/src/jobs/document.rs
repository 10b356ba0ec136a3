//! What `warpwatch jobs --json` prints, and what its text and CSV are made from.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use warpwatch_model::incident::Incident;
use warpwatch_model::jobs::{JobGroup, JobGrouping, JobRecord, JobSums};

use super::advice::advise;
use super::gathered::GatheredJobs;
use super::incident_index::sort_by_time;
use super::job::{MergedJob, merge_jobs};
use super::row::JobRow;

pub const JOBS_DOCUMENT_VERSION: u32 = 1;

#[derive(Serialize)]
pub struct JobsDocument<'a> {
    pub version: u32,
    pub by: Option<JobGrouping>,
    /// Jobs are in the order of their ends. Of groups, the one that held most comes first.
    pub jobs: Vec<JobRow>,
    pub total: JobRow,
    /// What `--from` reads. A grouped document has neither.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub records: Option<Vec<&'a JobRecord>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incidents: Option<Vec<&'a Incident>>,
    pub caveats: BTreeSet<String>,
}

impl<'a> JobsDocument<'a> {
    pub fn of_jobs(gathered: &'a GatheredJobs) -> Self {
        let jobs = merge_jobs(gathered);
        let mut incidents = jobs.iter().flat_map(|job| &job.incidents).copied().collect();
        sort_by_time(&mut incidents);
        Self {
            version: JOBS_DOCUMENT_VERSION,
            by: None,
            jobs: jobs.iter().map(|job| JobRow::of_job(job, advise(job))).collect(),
            total: total(jobs.iter().map(MergedJob::sums)),
            records: Some(jobs.iter().flat_map(|job| &job.records).copied().collect()),
            incidents: Some(incidents),
            caveats: gathered.caveats.clone(),
        }
    }

    /// A job on several hosts counts once, and so do its steps.
    pub fn grouped(gathered: &GatheredJobs, by: JobGrouping) -> Self {
        let jobs = merge_jobs(gathered);
        let mut groups = BTreeMap::<_, JobSums>::new();
        for job in &jobs {
            for (value, sums) in parts(job, by) {
                groups.entry(value).or_default().add(&sums);
            }
        }
        let groups = groups.into_iter().map(|(value, sums)| JobGroup { value, sums }).collect();
        let total = total(jobs.iter().map(MergedJob::sums));
        Self { total, ..Self::of_groups(by, groups, gathered.caveats.clone()) }
    }

    pub fn of_groups(
        by: JobGrouping,
        mut groups: Vec<JobGroup>,
        caveats: BTreeSet<String>,
    ) -> Self {
        groups.sort_by(|a, b| b.sums.held_gpu_seconds.total_cmp(&a.sums.held_gpu_seconds));
        Self {
            version: JOBS_DOCUMENT_VERSION,
            by: Some(by),
            total: total(groups.iter().map(|group| group.sums.clone())),
            jobs: groups.into_iter().map(|one| JobRow::of_group(by, one.value, one.sums)).collect(),
            records: None,
            incidents: None,
            caveats,
        }
    }
}

fn total(parts: impl Iterator<Item = JobSums>) -> JobRow {
    let mut sums = JobSums::default();
    parts.for_each(|part| sums.add(&part));
    JobRow::of_sums(sums)
}

/// A job belongs to one group, unless the key is one in which its records can differ.
fn parts(job: &MergedJob, by: JobGrouping) -> Vec<(Option<String>, JobSums)> {
    if !matches!(by, JobGrouping::Hostname | JobGrouping::Container) {
        return vec![(job.value(by), job.sums())];
    }
    let mut by_value = BTreeMap::<_, Vec<_>>::new();
    for record in &job.records {
        by_value.entry(by.value_of(record)).or_default().push(*record);
    }
    let sums = |records| MergedJob { records, incidents: Vec::new() }.sums();
    by_value.into_iter().map(|(value, records)| (value, sums(records))).collect()
}
