//! The connection that writes. It stores entries, and keeps the files within their size.

use std::sync::Arc;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, Transaction, TransactionBehavior};
use warpwatch_model::history::Omission;

use crate::clock::{HostTime, RetentionClock};
use crate::config::HistoryConfig;
use crate::entry::{Entry, EntryKind};
use crate::error::{Cause, HistoryError, Result};
use crate::omissions::{self, Missing};
use crate::pruning::{PageUse, PruningStep};
use crate::{folder, schema};

/// Only another program can hold the lock for writing.
const LOCK_WAIT: Duration = Duration::from_millis(500);

pub(crate) struct Database {
    pub connection: Connection,
    pub clock: RetentionClock,
    config: HistoryConfig,
    identity: Option<(u64, u64)>,
}

/// What one transaction did with the first entries that it was given.
#[derive(Default)]
pub(crate) struct Written {
    pub entries: usize,
    /// How many of those were too large to be stored.
    pub refused: u64,
}

impl Database {
    /// Makes the file if there is none. The caller has locked the folder.
    pub fn open(config: &HistoryConfig, now: HostTime) -> Result<Self> {
        let path = config.database_path();
        folder::check_files(&path)?;
        if folder::file_identity(&path).is_none() {
            schema::create(&path)?;
        }
        let connection = schema::open_for_writing(&path)?;
        connection.busy_timeout(LOCK_WAIT)?;
        let clock = RetentionClock::load(&connection, config.retention, now)?;
        let identity = folder::file_identity(&path);
        Ok(Self { connection, clock, config: config.clone(), identity })
    }

    /// This is false once somebody has removed or replaced the file.
    pub fn is_in_place(&self) -> bool {
        self.identity == folder::file_identity(&self.config.database_path())
    }

    /// Does the work in one transaction, which is on the disk when this returns.
    pub fn transact<T>(
        &self,
        now: HostTime,
        work: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        self.limit_log()?;
        let transaction =
            Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        let outcome = work(&transaction)?;
        self.clock.save(&transaction, now)?;
        transaction.commit()?;
        Ok(outcome)
    }

    /// Stores as many of the entries as one transaction may hold, and notes the dropped ones.
    pub fn write(
        &self,
        entries: &[Arc<Entry>],
        dropped: &[(EntryKind, Missing)],
        now: HostTime,
    ) -> Result<Written> {
        self.transact(now, |connection| {
            let note_dropped = |kind: EntryKind, missing| {
                omissions::note(connection, kind.name(), Omission::Dropped, missing)
            };
            dropped.iter().try_for_each(|(kind, missing)| note_dropped(*kind, *missing))?;
            let (mut written, mut bytes) = (Written::default(), 0);
            for entry in entries {
                written.entries += 1;
                match entry.store(connection, self.clock.seconds(now).ceil() as i64)? {
                    Some(more) => bytes += more,
                    None => {
                        written.refused += 1;
                        note_dropped(entry.key().0, Missing::one(entry.last_timestamp()))?;
                    }
                }
                if bytes >= self.config.transaction_bytes() {
                    break;
                }
            }
            Ok(written)
        })
    }

    /// Takes one bounded step, and returns `None` if there was nothing to remove.
    pub fn prune(&self, now: HostTime) -> Result<Option<(Omission, u64)>> {
        let step = PruningStep::choose(&self.connection, &self.config, self.clock.seconds(now))?;
        let apply = |step: PruningStep| {
            self.transact(now, |connection| step.apply(connection, now.timestamp))
        };
        step.map(apply).transpose()
    }

    /// Gives some free pages back to the file system. Returns false if there was no need.
    pub fn shrink(&self, now: HostTime) -> Result<bool> {
        let PageUse { page_bytes, used_bytes, free_bytes } = PageUse::read(&self.connection)?;
        let step_bytes = self.config.transaction_bytes() as u64;
        let is_too_large = used_bytes + free_bytes > self.config.database_bytes();
        // A few free pages are about to be used again.
        if free_bytes == 0 || (free_bytes <= step_bytes && !is_too_large) {
            return Ok(false);
        }
        self.transact(now, |connection| {
            connection.pragma(
                None,
                "incremental_vacuum",
                (step_bytes / page_bytes) as i64,
                |_| Ok(()),
            )?;
            // A file that another tool has rebuilt may be unable to shrink.
            Ok(PageUse::read(connection)?.free_bytes < free_bytes)
        })
    }

    /// SQLite then moves the log's pages into the database, and removes the log.
    pub fn close(self, now: HostTime) -> Result<()> {
        self.transact(now, |_| Ok(()))?;
        self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        self.connection.close().map_err(|(_, error)| error.into())
    }

    /// Moves the log's pages into the database and empties it, unless a reader still needs them.
    fn checkpoint(&self) -> Result<bool> {
        self.connection.busy_timeout(Duration::ZERO)?;
        let is_blocked: rusqlite::Result<bool> =
            self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
        self.connection.busy_timeout(LOCK_WAIT)?;
        Ok(!is_blocked?)
    }

    /// Empties a log that has half of its room, or that keeps the files above their size.
    pub fn limit_log(&self) -> Result<()> {
        let path = self.config.database_path();
        let log_bytes = folder::file_bytes(&folder::with_suffix(&path, "-wal"));
        let is_too_large = folder::total_bytes(&path) > self.config.max_bytes;
        if log_bytes == 0 || (log_bytes < self.config.log_bytes() / 2 && !is_too_large) {
            return Ok(());
        }
        if !self.checkpoint()? && is_too_large && log_bytes > self.config.log_bytes() {
            let detail =
                "its write-ahead log is full, and a long read keeps the log from being emptied";
            return Err(HistoryError::new(Cause::Busy, detail));
        }
        Ok(())
    }
}
