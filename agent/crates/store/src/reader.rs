//! The queries. None sorts more than a few rows, so each takes bounded memory however long the
//! history is.

use std::collections::BTreeMap;

use rusqlite::{Connection, params_from_iter};
use serde::de::DeserializeOwned;
use warpwatch_model::history::{IncidentsRequest, MAX_JOB_GROUPS, PageCursor};
use warpwatch_model::incident::Incident;
use warpwatch_model::jobs::{JobGroup, JobGrouping, JobRecord, JobSums, JobsRequest};

use crate::error::{Cause, HistoryError, Result};
use crate::filter::{self, Condition};
use crate::{compression, figures};

/// A page ends with the entry that takes its JSON over this.
const PAGE_BYTES: usize = 512 << 10;
/// The engine is given no more of the stored entries than this.
const OPEN_JOBS_BYTES: usize = 64 << 20;
const RECENT_INCIDENTS_BYTES: usize = 4 << 20;
const RECENT_SECONDS: f64 = 3600.0;
/// No index has the jobs by their ends, so the latest are looked for among this many that were
/// stored last. A record is stored for the last time within minutes of its job's end.
const LATEST_JOB_CANDIDATES: usize = 2000;

pub(crate) struct EntryPage<T> {
    pub entries: Vec<T>,
    pub next: Option<PageCursor>,
    /// How many documents were damaged.
    pub unreadable: u64,
}

/// Reads the entries that meet the condition, until they have `max_bytes` as JSON.
fn read<T: DeserializeOwned>(
    connection: &Connection,
    condition: &Condition,
    direction: &str,
    max_bytes: usize,
) -> Result<EntryPage<T>> {
    let mut select = connection.prepare(&format!(
        "SELECT entries.number, document FROM entries CROSS JOIN documents USING (number)
            WHERE {} ORDER BY entries.number {direction}",
        condition.sql
    ))?;
    let mut rows = select.query(params_from_iter(&condition.values))?;
    let (mut page, mut bytes) = (EntryPage { entries: Vec::new(), next: None, unreadable: 0 }, 0);
    while let Some(row) = rows.next()? {
        let (number, document): (i64, Vec<u8>) = row.try_into()?;
        let text = compression::decompress(&document).unwrap_or_default();
        match serde_json::from_slice(&text) {
            Ok(entry) => page.entries.push(entry),
            Err(_) => page.unreadable += 1,
        }
        bytes += text.len();
        if bytes >= max_bytes {
            page.next = Some(PageCursor(number.to_string()));
            break;
        }
    }
    Ok(page)
}

fn read_page<T: DeserializeOwned>(
    connection: &Connection,
    mut condition: Condition,
    after: Option<&PageCursor>,
) -> Result<EntryPage<T>> {
    if let Some(PageCursor(after)) = after {
        let refusal = |_| {
            HistoryError::new(Cause::Unusable, "the cursor is not one that an earlier page gave")
        };
        condition.and("entries.number > ?", [after.parse::<i64>().map_err(refusal)?]);
    }
    read(connection, &condition, "ASC", PAGE_BYTES)
}

pub(crate) fn jobs(
    connection: &Connection,
    request: &JobsRequest,
    after: Option<&PageCursor>,
) -> Result<EntryPage<JobRecord>> {
    read_page(connection, Condition::of_jobs(request), after)
}

fn incidents_since(since: Option<f64>) -> Condition {
    let mut condition = Condition::new("kind = 'incident'");
    if let Some(since) = since {
        condition.and("last_timestamp >= ?", [since]);
    }
    condition
}

/// An incident can name many jobs, so the selector is applied to its document.
pub(crate) fn incidents(
    connection: &Connection,
    request: &IncidentsRequest,
    after: Option<&PageCursor>,
) -> Result<EntryPage<Incident>> {
    let mut page = read_page(connection, incidents_since(request.since_timestamp_seconds), after)?;
    page.entries.retain(|incident| request.matches(incident));
    Ok(page)
}

pub(crate) fn open_jobs(connection: &Connection) -> Result<Vec<JobRecord>> {
    Ok(read(connection, &Condition::new("NOT is_final"), "ASC", OPEN_JOBS_BYTES)?.entries)
}

/// The oldest comes first.
pub(crate) fn recent_incidents(connection: &Connection, timestamp: f64) -> Result<Vec<Incident>> {
    let recent = incidents_since(Some(timestamp - RECENT_SECONDS));
    let mut incidents = read(connection, &recent, "DESC", RECENT_INCIDENTS_BYTES)?.entries;
    incidents.reverse();
    Ok(incidents)
}

/// Reads the `count` latest of the entries whose numbers and times `candidates` selects.
fn latest<T: DeserializeOwned>(
    connection: &Connection,
    candidates: &str,
    since: f64,
    count: usize,
) -> Result<EntryPage<T>> {
    let mut condition = Condition::new("TRUE");
    let chosen = format!(
        "entries.number IN (SELECT number FROM ({candidates})
            WHERE last_timestamp >= ? ORDER BY last_timestamp DESC LIMIT {count})"
    );
    condition.and(&chosen, [since]);
    read(connection, &condition, "DESC", usize::MAX)
}

pub(crate) fn latest_incidents(
    connection: &Connection,
    since: f64,
    count: usize,
) -> Result<EntryPage<Incident>> {
    let candidates = "SELECT number, last_timestamp FROM entries WHERE kind = 'incident'";
    let mut page = latest::<Incident>(connection, candidates, since, count)?;
    page.entries.sort_by(|a, b| b.last_timestamp_seconds.total_cmp(&a.last_timestamp_seconds));
    Ok(page)
}

/// A job that has ended is among these even while its record is not final.
pub(crate) fn latest_ended_jobs(
    connection: &Connection,
    since: f64,
    count: usize,
) -> Result<EntryPage<JobRecord>> {
    let candidates = format!(
        "SELECT number, last_timestamp FROM entries INDEXED BY open_jobs
            WHERE NOT is_final AND ending IS NOT NULL
         UNION ALL SELECT * FROM (SELECT number, last_timestamp FROM entries INDEXED BY by_age
            WHERE is_final AND kind = 'job' ORDER BY stored_at DESC LIMIT {LATEST_JOB_CANDIDATES})"
    );
    let mut page = latest::<JobRecord>(connection, &candidates, since, count)?;
    page.entries.sort_by(|a, b| b.last_timestamp_seconds().total_cmp(&a.last_timestamp_seconds()));
    Ok(page)
}

/// Returns `None` for too many groups. SQL's `GROUP BY` would sort all the rows first, which takes
/// longer than the whole scan, and needs a temporary file or as much memory.
pub(crate) fn job_sums(
    connection: &Connection,
    request: &JobsRequest,
    grouping: JobGrouping,
) -> Result<Option<Vec<JobGroup>>> {
    let Condition { sql, values } = Condition::of_jobs(request);
    let value = filter::group_value(grouping);
    let mut select = connection
        .prepare(&format!("SELECT {value}, hostname, figures FROM entries WHERE {sql}"))?;
    let mut rows = select.query(params_from_iter(values))?;
    let mut groups = BTreeMap::<Option<String>, JobSums>::new();
    while let Some(row) = rows.next()? {
        let (hostname, packed) = (row.get_ref(1)?, row.get_ref(2)?);
        let figures = packed.as_blob().ok().and_then(figures::unpack);
        let (Ok(hostname), Some(figures)) = (hostname.as_str(), figures) else {
            return Err(HistoryError::new(Cause::Damaged, "a record's figures cannot be read"));
        };
        let sums = groups.entry(row.get(0)?).or_default();
        sums.add(&figures);
        if !sums.hostnames.contains(hostname) {
            sums.hostnames.insert(hostname.to_owned());
        }
        if groups.len() > MAX_JOB_GROUPS {
            return Ok(None);
        }
    }
    Ok(Some(groups.into_iter().map(|(value, sums)| JobGroup { value, sums }).collect()))
}
