//! One turn of the history's thread: opens the file if need be, writes the backlog, and prunes.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use warpwatch_model::history::{HistoryStatistics, Omission};
use warpwatch_model::messages::Input;
use warpwatch_model::source::SourceStatus;

use crate::backlog::Intake;
use crate::clock::HostTime;
use crate::database::Database;
use crate::entry::Entry;
use crate::error::{Cause, HistoryError, Result};
use crate::folder::{self, FolderLock};
use crate::handle::HistoryHandle;
use crate::{omissions, reader};

/// A turn prunes no more often than this for each write, and leaves the rest to the next turn.
const PRUNING_STEPS: usize = 16;
/// With nothing to write, the retention clock is saved this often.
const CLOCK_SAVE_INTERVAL: Duration = Duration::from_secs(3600);
/// The source is `degraded` for this long after a file was set aside.
const DAMAGE_SHOWN_FOR: Duration = Duration::from_secs(3600);
/// By this long after a takeover, the engine has handed out all that ended before it.
const TAKEOVER_TIME: Duration = Duration::from_secs(900);

/// This agent has run beside another, and now has that one's folder.
#[derive(Clone, Copy)]
struct Takeover {
    at: Duration,
    /// The other agent has recorded all that ended before this Unix time, under ids of its own.
    timestamp: f64,
}

struct SetAside {
    at: HostTime,
    path: PathBuf,
    damage: HistoryError,
    is_noted: bool,
}

pub struct HistoryWriter {
    handle: HistoryHandle,
    /// This is declared before the lock, so that it is closed first.
    database: Option<Database>,
    lock: Option<FolderLock>,
    has_opened: bool,
    has_waited_for_another: bool,
    takeover: Option<Takeover>,
    /// The file in place has this damage, and has not been set aside yet.
    damage: Option<HistoryError>,
    set_aside: Option<SetAside>,
    clock_saved_at: Option<Duration>,
    statistics: HistoryStatistics,
    pub(crate) has_more_to_prune: bool,
}

impl HistoryWriter {
    pub fn new(handle: HistoryHandle) -> Self {
        Self {
            handle,
            database: None,
            lock: None,
            has_opened: false,
            has_waited_for_another: false,
            takeover: None,
            damage: None,
            set_aside: None,
            clock_saved_at: None,
            statistics: HistoryStatistics::default(),
            has_more_to_prune: false,
        }
    }

    /// Writes what has been offered to the handle. `send` takes what the engine has to know.
    pub fn turn(&mut self, send: &mut dyn FnMut(Input)) -> SourceStatus {
        self.turn_at(HostTime::now(), send)
    }

    pub(crate) fn turn_at(&mut self, now: HostTime, send: &mut dyn FnMut(Input)) -> SourceStatus {
        let mut state = self.handle.state();
        let sequence = state.received_sequence;
        state.has_news = false;
        self.damage = self.damage.take().or(state.damage.take());
        drop(state);

        let mut outcome = self.work(now, send);
        if let Err(error) = &outcome
            && error.cause == Cause::Damaged
            && self.damage.is_none()
        {
            self.damage = Some(error.clone());
            outcome = self.work(now, send);
        }
        let failure = outcome.err();
        let intake = match &failure {
            None => Intake::Writing,
            Some(failure) if failure.cause == Cause::InUse => Intake::Discarding,
            Some(_) => Intake::Failing,
        };
        self.has_waited_for_another |= intake == Intake::Discarding;
        self.handle.change(|state| {
            state.backlog.set_intake(intake);
            state.tried_sequence = sequence;
            state.failure.clone_from(&failure);
        });
        let folder = &self.handle.config().folder;
        failure.map_or_else(|| self.working_status(now), |failure| failure.status(folder))
    }

    fn working_status(&self, now: HostTime) -> SourceStatus {
        match &self.set_aside {
            Some(SetAside { at, path, damage, .. })
                if now.since_boot < at.since_boot + DAMAGE_SHOWN_FOR =>
            {
                let detail = format!(
                    "the history was damaged ({damage}), so it is kept as {} and a new one has \
                     been started",
                    path.display()
                );
                SourceStatus::degraded(Cause::Damaged.into(), detail).with_fix("check the disk")
            }
            _ => {
                let path = self.handle.config().database_path();
                SourceStatus::healthy(format!("keeping {}", path.display()))
            }
        }
    }

    pub(crate) fn statistics(&self) -> HistoryStatistics {
        let path = self.handle.config().database_path();
        let bytes = self.database.as_ref().map(|_| folder::total_bytes(&path));
        let state = self.handle.state();
        let mut statistics = self.statistics;
        statistics.omit(Omission::Dropped, state.backlog.dropped);
        // While writes succeed, an entry is in the backlog only for a moment.
        let backlog = state.failure.as_ref().map_or(0, |_| state.backlog.len() as u64);
        HistoryStatistics { bytes, backlog, ..statistics }
    }

    fn work(&mut self, now: HostTime, send: &mut dyn FnMut(Input)) -> Result<()> {
        self.has_more_to_prune = false;
        let folder = &self.handle.config().folder;
        let is_in_place = self.lock.as_ref().is_some_and(|lock| lock.is_on(folder))
            && self.database.as_ref().is_some_and(Database::is_in_place);
        let database = match self.database.take() {
            Some(database) if is_in_place && self.damage.is_none() => database,
            stale => self.reopen(stale, now)?,
        };
        let outcome = self
            .introduce(&database, now, send)
            .and_then(|()| self.write(&database, now))
            .and_then(|()| self.prune(&database, now));
        self.database = Some(database);
        outcome
    }

    fn reopen(&mut self, stale: Option<Database>, now: HostTime) -> Result<Database> {
        let handle = self.handle.clone();
        let config = handle.config();
        handle.state().is_open = false;
        let _no_readers = handle.exclude_readers();
        // A reader may have found the same damage meanwhile.
        self.damage = self.damage.take().or(handle.state().damage.take());
        if stale.is_some_and(|stale| !stale.is_in_place()) {
            log::warn!("{} has been removed or replaced", config.database_path().display());
            self.damage = None;
        }
        if !self.lock.as_ref().is_some_and(|lock| lock.is_on(&config.folder)) {
            self.lock = None;
            self.lock = Some(FolderLock::take(&config.folder)?);
        }
        if let Some(damage) = self.damage.clone()
            && folder::file_identity(&config.database_path()).is_some()
        {
            let path = folder::set_aside(config, &damage)?;
            self.set_aside = Some(SetAside { at: now, path, damage, is_noted: false });
        }
        self.damage = None;
        let database = Database::open(config, now).inspect_err(|error| {
            // A newer agent can then have its file.
            if error.cause == Cause::NewerVersion {
                self.lock = None;
            }
        })?;
        if std::mem::take(&mut self.has_waited_for_another) {
            let timestamp = database.clock.predecessor_timestamp;
            self.takeover = timestamp.map(|timestamp| Takeover { at: now.since_boot, timestamp });
        }
        self.clock_saved_at = None;
        let mut state = handle.state();
        state.backlog.set_intake(Intake::Writing);
        state.is_open = true;
        Ok(database)
    }

    /// Gives the engine what it continues, only once: later the open records are its own.
    fn introduce(
        &mut self,
        database: &Database,
        now: HostTime,
        send: &mut dyn FnMut(Input),
    ) -> Result<()> {
        if !self.has_opened {
            let incidents = reader::recent_incidents(&database.connection, now.timestamp)?;
            let jobs = reader::open_jobs(&database.connection)?;
            send(Input::RecentIncidents(incidents));
            send(Input::OpenJobs(jobs));
            self.has_opened = true;
        }
        if let Some(set_aside) = self.set_aside.as_mut().filter(|set_aside| !set_aside.is_noted) {
            let until = set_aside.at.timestamp;
            database.transact(now, |connection| omissions::note_damage(connection, until))?;
            set_aside.is_noted = true;
        }
        Ok(())
    }

    /// Leaves out what the agent that had the folder before has recorded too.
    fn unrecorded(&self, database: &Database, now: HostTime) -> Result<Vec<Arc<Entry>>> {
        let entries = self.handle.state().backlog.entries();
        let takeover = self.takeover.filter(|past| now.since_boot < past.at + TAKEOVER_TIME);
        let Some(takeover) = takeover else { return Ok(entries) };
        let (mut recorded, mut unrecorded) = (Vec::new(), Vec::new());
        for entry in entries {
            let is_recorded = entry.last_timestamp() < takeover.timestamp
                && entry.stored_number(&database.connection)?.is_none();
            if is_recorded { &mut recorded } else { &mut unrecorded }.push(entry);
        }
        self.handle.state().backlog.remove(&recorded);
        Ok(unrecorded)
    }

    fn write(&mut self, database: &Database, now: HostTime) -> Result<()> {
        let entries = self.unrecorded(database, now)?;
        let mut drops = self.handle.state().backlog.unnoted_drops();
        let mut left = &entries[..];
        while !left.is_empty()
            || !drops.is_empty()
            || self.clock_saved_at.is_none_or(|at| now.since_boot >= at + CLOCK_SAVE_INTERVAL)
        {
            let written = database.write(left, &drops, now)?;
            let done;
            (done, left) = left.split_at(written.entries);
            let mut state = self.handle.state();
            state.backlog.remove(done);
            state.backlog.mark_noted(&std::mem::take(&mut drops));
            drop(state);
            self.clock_saved_at = Some(now.since_boot);
            self.statistics.written += done.len() as u64 - written.refused;
            self.statistics.omit(Omission::Dropped, written.refused);
            if !left.is_empty() {
                self.prune(database, now)?;
            }
        }
        Ok(())
    }

    fn prune(&mut self, database: &Database, now: HostTime) -> Result<()> {
        for _ in 0..PRUNING_STEPS {
            let removed = database.prune(now)?;
            if let Some((reason, count)) = removed {
                self.statistics.omit(reason, count);
            }
            self.has_more_to_prune = removed.is_some() || database.shrink(now)?;
            if !self.has_more_to_prune {
                break;
            }
        }
        database.limit_log()
    }

    /// Leaves one whole file if it can, and unlocks the folder.
    pub fn close(&mut self) {
        self.close_at(HostTime::now());
    }

    pub(crate) fn close_at(&mut self, now: HostTime) {
        self.handle.state().is_open = false;
        let is_sound = self.handle.state().failure.is_none();
        if let Some(database) = self.database.take().filter(|_| is_sound) {
            let closed = database.close(now);
            let _ = closed.inspect_err(|error| log::warn!("cannot close the history: {error}"));
        }
        self.lock = None;
        self.handle.change(|state| state.is_closed = true);
    }
}
