//! Notes in the file what the history lacks, so that each answer that it affects can say so.

use rusqlite::{Connection, params};
use warpwatch_model::history::Omission;

use crate::entry::EntryKind;
use crate::error::Result;

/// This many entries are missing, of which the latest is from `until_timestamp`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Missing {
    pub count: u64,
    pub until_timestamp: f64,
}

impl Missing {
    pub fn one(until_timestamp: f64) -> Self {
        Self { count: 1, until_timestamp }
    }

    pub fn add(&mut self, more: Self) {
        self.count += more.count;
        self.until_timestamp = self.until_timestamp.max(more.until_timestamp);
    }
}

/// The reason for what was in a file that has been set aside. It has no count.
const DAMAGED: &str = "damaged";

fn insert(connection: &Connection, kind: &str, reason: &str, missing: Missing) -> Result<()> {
    let mut insert = connection.prepare_cached(
        "INSERT INTO omissions VALUES (?, ?, ?, ifnull(?, 0.0)) ON CONFLICT DO UPDATE SET
            count = count + excluded.count,
            until_timestamp = max(until_timestamp, excluded.until_timestamp)",
    )?;
    insert.execute(params![kind, reason, missing.count as i64, missing.until_timestamp])?;
    Ok(())
}

pub(crate) fn note(
    connection: &Connection,
    kind: &str,
    omission: Omission,
    missing: Missing,
) -> Result<()> {
    insert(connection, kind, omission.name(), missing)
}

pub(crate) fn note_damage(connection: &Connection, until_timestamp: f64) -> Result<()> {
    [EntryKind::Job, EntryKind::Incident].into_iter().try_for_each(|kind| {
        insert(connection, kind.name(), DAMAGED, Missing { count: 0, until_timestamp })
    })
}

pub(crate) fn caveat(kind: EntryKind, reason: &str, missing: Missing) -> String {
    let (count, entries) = (missing.count, kind.plural());
    let until = jiff::Timestamp::from_second(missing.until_timestamp.ceil() as i64);
    let until = until.unwrap_or_default();
    let fate = match reason.parse() {
        Ok(Omission::Expired) => "have been removed for --history-retention",
        Ok(Omission::Evicted) => "have been removed for --history-size",
        Ok(Omission::Dropped) => "were dropped, because they could not be written",
        Err(_) => {
            return format!("{entries} up to {until} are missing: a damaged file was set aside");
        }
    };
    format!("{entries} up to {until} {fate} ({count} in all)")
}

/// Says what is missing from a window that begins at `since`.
pub(crate) fn caveats(
    connection: &Connection,
    kind: EntryKind,
    since: Option<f64>,
) -> Result<Vec<String>> {
    let mut select = connection.prepare(
        "SELECT reason, count, until_timestamp FROM omissions
            WHERE kind = ?1 AND (?2 IS NULL OR until_timestamp >= ?2)",
    )?;
    let caveats = select.query_map(params![kind.name(), since], |row| {
        let (reason, count, until_timestamp): (String, i64, f64) = row.try_into()?;
        Ok(caveat(kind, &reason, Missing { count: count as u64, until_timestamp }))
    })?;
    Ok(caveats.collect::<rusqlite::Result<_>>()?)
}
