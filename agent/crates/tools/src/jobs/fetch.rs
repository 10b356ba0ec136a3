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

#[cfg(test)]
mod tests {
    use std::io::{BufRead as _, BufReader, Read as _, Write as _};
    use std::os::unix::net::{UnixListener, UnixStream};

    use serde_json::{Value, json};

    use super::*;
    use crate::client::AgentClient;

    const PAGE_RECORDS: usize = 30;

    /// Answers one request as an agent with these records would.
    fn answer(stream: &UnixStream, records: &[JobRecord]) -> Result<()> {
        let mut reader = BufReader::new(stream);
        let head =
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let head: Vec<_> = head.collect();
        let request: Value =
            serde::Deserialize::deserialize(&mut serde_json::Deserializer::from_reader(reader))?;
        let filter: JobsRequest = serde_json::from_value(request["filter"].clone())?;
        let matching: Vec<_> = records.iter().filter(|record| filter.matches(record)).collect();
        let mut sums = JobSums::default();
        matching.iter().for_each(|record| sums.add(&JobSums::of(record)));
        let start: usize = request["after"].as_str().unwrap_or("0").parse()?;
        let end = matching.len().min(start + PAGE_RECORDS);
        let mut body = match head[0].split(' ').nth(1) {
            Some("/v1/jobs/sums") => json!({ "groups": [{ "value": "n", "sums": sums }] }),
            Some("/v1/jobs") => {
                json!({ "records": matching[start..end], "next": (end < matching.len()).then(|| end.to_string()) })
            }
            _ => json!({ "incidents": [] }),
        };
        (body["version"], body["caveats"]) = (json!(1), json!(["The disk was full."]));
        let body = body.to_string();
        Ok(write!(&*stream, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len())?)
    }

    #[test]
    fn a_long_list_fetches_only_the_newest_and_a_short_one_every_page() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let socket = folder.path().join("control.sock");
        let listener = UnixListener::bind(&socket)?;
        let record = |number: u32| JobRecord {
            id: number.to_string(),
            end_timestamp_seconds: Some(f64::from(number) * 10.0),
            ..JobRecord::default()
        };
        let records: Vec<_> = (1..=5000).map(record).collect();
        std::thread::spawn(move || {
            listener.incoming().try_for_each(|stream| answer(&stream?, &records))
        });
        let client = || HistoryClient::new(AgentClient::Socket(socket.clone()));
        let until =
            |time| JobsRequest { until_timestamp_seconds: Some(time), ..Default::default() };

        let (newest, total) = newest_of_many(&mut client(), &until(40_005.0))?.unwrap();
        let ids: Vec<u32> = newest.records().map(|record| record.id.parse().unwrap()).collect();
        assert_eq!((total.jobs, ids), (4000, Vec::from_iter(3898..=4000)));
        assert_eq!(newest.caveats.len(), 1);

        assert!(newest_of_many(&mut client(), &until(1005.0))?.is_none());
        let few = all(client(), &until(1005.0))?;
        assert_eq!((few.records().len(), few.caveats.len()), (100, 1));
        Ok(())
    }
}
