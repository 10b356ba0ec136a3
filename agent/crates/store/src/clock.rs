//! The clock by which entries age. A wall clock that is years ahead would expire the whole history,
//! so this one counts the time that agents have run, and trusts the wall clock only for a bounded
//! downtime between them.

use std::time::{Duration, SystemTime};

use rusqlite::{Connection, OptionalExtension as _};
use warpwatch_runtime::sys;

use crate::error::Result;

/// One downtime counts for a tenth of the retention at most, or for this if that is less.
const TRUSTED_DOWNTIME: Duration = Duration::from_secs(3600);

/// The two clocks of the host at one moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HostTime {
    pub since_boot: Duration,
    pub timestamp: f64,
}

impl HostTime {
    pub fn now() -> Self {
        let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        Self { since_boot: sys::since_boot(), timestamp }
    }
}

pub(crate) struct RetentionClock {
    seconds_at_opening: f64,
    opened_at: Duration,
    /// The Unix time of the last write before this agent had the file.
    pub predecessor_timestamp: Option<f64>,
}

impl RetentionClock {
    pub fn load(connection: &Connection, retention: Duration, now: HostTime) -> Result<Self> {
        let saved: Option<(f64, f64)> = connection
            .query_row("SELECT seconds, timestamp FROM clock", [], |row| row.try_into())
            .optional()?;
        let longest_downtime = TRUSTED_DOWNTIME.max(retention / 10).as_secs_f64();
        let seconds_at_opening = saved.map_or(0.0, |(seconds, timestamp)| {
            seconds + (now.timestamp - timestamp).clamp(0.0, longest_downtime)
        });
        let predecessor_timestamp = saved.map(|(_, timestamp)| timestamp);
        Ok(Self { seconds_at_opening, opened_at: now.since_boot, predecessor_timestamp })
    }

    pub fn seconds(&self, now: HostTime) -> f64 {
        self.seconds_at_opening + now.since_boot.saturating_sub(self.opened_at).as_secs_f64()
    }

    pub fn save(&self, connection: &Connection, now: HostTime) -> Result<()> {
        let mut replace = connection.prepare_cached("REPLACE INTO clock VALUES (1, ?, ?)")?;
        replace.execute([self.seconds(now), now.timestamp])?;
        Ok(())
    }
}
