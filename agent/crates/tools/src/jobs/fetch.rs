//! Fetches jobs from the agent: all that match, or only enough for a list.

use anyhow::Result;
use warpwatch_analysis::jobs::{GatheredJobs, JobRow, MAX_LISTED_JOBS};
use warpwatch_model::history::IncidentsRequest;
use warpwatch_model::jobs::{JobGrouping, JobRecord, JobSums, JobsRequest};

use crate::history::HistoryClient;

/// Up to this many records, fetching all of them takes no time that a person would notice.
const FEW_RECORDS: u64 = 2000;
/// The window grows by this factor, so it ends up with few more records than are wanted.
const WINDOW_GROWTH: f64 = 4.0;
/// An incident can be logged a moment before or after its job's record.
const INCIDENT_SLACK_SECONDS: f64 = 60.0;

pub fn all(mut history: HistoryClient, filter: &JobsRequest) -> Result<GatheredJobs> {
    let mut gathered = GatheredJobs::default();
    history.records(filter.clone(), |record| gathered.add_record(record))?;
    let first = gathered.records().map(|record| record.start_timestamp_seconds).reduce(f64::min);
    let last = gathered.records().map(JobRecord::last_timestamp_seconds).reduce(f64::max);
    if let Some((first, last)) = first.zip(last) {
        // No selector is passed on, since an incident can have the labels of another job that it hit.
        let incidents = history.incidents(IncidentsRequest {
            since_timestamp_seconds: Some(first - INCIDENT_SLACK_SECONDS),
            until_timestamp_seconds: Some(last + INCIDENT_SLACK_SECONDS),
            ..IncidentsRequest::default()
        })?;
        incidents.into_iter().for_each(|incident| gathered.add_incident(incident));
    }
    gathered.caveats = history.caveats;
    Ok(gathered)
}

/// Returns the newest jobs and the total of all, or `None` if there are few enough for [`all`].
pub fn newest_of_many(
    history: &mut HistoryClient,
    filter: &JobsRequest,
) -> Result<Option<(GatheredJobs, JobRow)>> {
    let mut total = JobSums::default();
    let groups = history.sums(filter.clone(), JobGrouping::Hostname)?;
    groups.iter().flatten().for_each(|group| total.add(&group.sums));
    let Some(last) = total.last_timestamp_seconds.filter(|_| total.jobs > FEW_RECORDS) else {
        return Ok(None);
    };
    let first = filter.since_timestamp_seconds.unwrap_or(0.0);
    let (mut gathered, mut window, mut seconds) = (GatheredJobs::default(), filter.clone(), 1.0);
    loop {
        let since = (last - seconds).max(first);
        window.since_timestamp_seconds = Some(since);
        history.records(window.clone(), |record| gathered.add_record(record))?;
        if gathered.records().len() >= MAX_LISTED_JOBS || since == first {
            gathered.caveats.clone_from(&history.caveats);
            return Ok(Some((gathered, JobRow::of_sums(total))));
        }
        window.until_timestamp_seconds = Some(since);
        seconds *= WINDOW_GROWTH;
    }
}
