//! Chooses the entries that are too old or that take too much room, and removes them. A record that
//! is not final is never removed.

use rusqlite::{Connection, OptionalExtension as _, ToSql, params};
use warpwatch_model::history::Omission;

use crate::config::HistoryConfig;
use crate::error::Result;
use crate::omissions::{self, Missing};

/// One step removes no more, so that writes do not wait long.
const MAX_ENTRIES: i64 = 512;

struct Victim {
    number: i64,
    kind: String,
    bytes: i64,
    last_timestamp: Option<f64>,
}

pub(crate) struct PruningStep {
    reason: Omission,
    victims: Vec<Victim>,
}

/// The size of the database's pages.
pub(crate) struct PageUse {
    pub page_bytes: u64,
    pub used_bytes: u64,
    pub free_bytes: u64,
}

impl PageUse {
    pub fn read(connection: &Connection) -> Result<Self> {
        let read = |name| {
            connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0).map(u64::from))
        };
        let (page_bytes, free) = (read("page_size")?, read("freelist_count")?);
        let used = read("page_count")?.saturating_sub(free);
        Ok(Self { page_bytes, used_bytes: used * page_bytes, free_bytes: free * page_bytes })
    }
}

impl PruningStep {
    /// `now` is the retention clock's time.
    pub fn choose(
        connection: &Connection,
        config: &HistoryConfig,
        now: f64,
    ) -> Result<Option<Self>> {
        let most_bytes = config.transaction_bytes() as u64;
        let cutoff = now - config.retention.as_secs_f64();
        let expired = oldest(connection, "stored_at < ?", &cutoff, most_bytes)?;
        if !expired.is_empty() {
            return Ok(Some(Self { reason: Omission::Expired, victims: expired }));
        }
        let used_bytes = PageUse::read(connection)?.used_bytes;
        let excess = used_bytes.saturating_sub(config.database_bytes()).min(most_bytes);
        if excess == 0 {
            return Ok(None);
        }
        let victims = match dominant_tenant(connection)? {
            Some(tenant) => oldest(connection, "tenant = ?", &tenant, excess)?,
            None => oldest(connection, "stored_at < ?", &f64::MAX, excess)?,
        };
        Ok((!victims.is_empty()).then_some(Self { reason: Omission::Evicted, victims }))
    }

    /// Returns why entries were removed, and how many.
    pub fn apply(self, connection: &Connection, timestamp: f64) -> Result<(Omission, u64)> {
        let mut delete = connection.prepare_cached("DELETE FROM entries WHERE number = ?")?;
        for victim in &self.victims {
            delete.execute([victim.number])?;
            // An entry from the future must not put a caveat on every answer until then.
            let until = victim.last_timestamp.unwrap_or_default().min(timestamp);
            omissions::note(connection, &victim.kind, self.reason, Missing::one(until))?;
        }
        Ok((self.reason, self.victims.len() as u64))
    }
}

/// A tenant that has over half of the history makes room itself, so a flood cannot erase the rest.
fn dominant_tenant(connection: &Connection) -> Result<Option<String>> {
    let mut select = connection.prepare_cached(
        "SELECT tenant FROM tenants WHERE 2 * bytes > (SELECT sum(bytes) FROM tenants)",
    )?;
    Ok(select.query_row([], |row| row.get(0)).optional()?)
}

/// Returns the oldest entries that meet the condition, until they have `bytes` together.
fn oldest(
    connection: &Connection,
    condition: &str,
    value: &dyn ToSql,
    bytes: u64,
) -> Result<Vec<Victim>> {
    let mut select = connection.prepare_cached(&format!(
        "SELECT number, kind, bytes, last_timestamp FROM entries WHERE is_final AND {condition}
            ORDER BY stored_at, number LIMIT {MAX_ENTRIES}"
    ))?;
    let mut rows = select.query(params![value])?;
    let (mut victims, mut left) = (Vec::new(), bytes as i64);
    while left > 0
        && let Some(row) = rows.next()?
    {
        let (number, kind, bytes, last_timestamp) = row.try_into()?;
        let victim = Victim { number, kind, bytes, last_timestamp };
        left = left.saturating_sub(victim.bytes);
        victims.push(victim);
    }
    Ok(victims)
}
