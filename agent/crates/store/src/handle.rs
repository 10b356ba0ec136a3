//! What the history's thread shares with the others: the engine hands in entries, and the control
//! socket waits for writes and reads the file.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use rusqlite::Connection;
use warpwatch_model::history::{
    HISTORY_ANSWER_VERSION, IncidentPage, IncidentPageRequest, JobPage, JobPageRequest,
    JobSumsAnswer, JobSumsRequest, LatestEntries, Omission,
};
use warpwatch_model::losses::Loss;
use warpwatch_model::messages::Output;
use warpwatch_runtime::collector::Mailbox;
use warpwatch_runtime::sys;

use crate::backlog::Backlog;
use crate::config::HistoryConfig;
use crate::entry::{Entry, EntryKind};
use crate::error::{Cause, HistoryError, Result};
use crate::{omissions, reader, schema};

#[derive(Default)]
pub(crate) struct SharedState {
    pub backlog: Backlog,
    /// The engine's latest batch, and the latest that the writer has tried to write.
    pub received_sequence: u64,
    pub tried_sequence: u64,
    /// Whether something has come since the writer last looked.
    pub has_news: bool,
    /// The latest batch that somebody has waited for.
    pub awaited_sequence: u64,
    pub is_open: bool,
    /// Why the writer's last turn failed.
    pub failure: Option<HistoryError>,
    /// A reader has found this, and the writer has to set the file aside.
    pub damage: Option<HistoryError>,
    pub should_close: bool,
    pub is_closed: bool,
}

impl SharedState {
    pub fn is_awaited(&self) -> bool {
        self.awaited_sequence > self.tried_sequence
    }
}

struct Shared {
    config: HistoryConfig,
    state: Mutex<SharedState>,
    changed: Condvar,
    file_in_use: Mutex<()>,
}

#[derive(Clone)]
pub struct HistoryHandle(Arc<Shared>);

impl HistoryHandle {
    pub fn new(config: HistoryConfig) -> Self {
        let (state, changed, file_in_use) = Default::default();
        Self(Arc::new(Shared { config, state, changed, file_in_use }))
    }

    pub(crate) fn config(&self) -> &HistoryConfig {
        &self.0.config
    }

    /// Nobody holds this while using the disk, since the engine's thread takes it too.
    pub(crate) fn state(&self) -> MutexGuard<'_, SharedState> {
        sys::lock(&self.0.state)
    }

    /// A reader holds this throughout, and the writer while it opens or renames the file.
    pub(crate) fn exclude_readers(&self) -> MutexGuard<'_, ()> {
        sys::lock(&self.0.file_in_use)
    }

    pub(crate) fn change(&self, change: impl FnOnce(&mut SharedState)) {
        change(&mut self.state());
        self.0.changed.notify_all();
    }

    pub(crate) fn wait_until(&self, limit: Duration, is_done: impl Fn(&SharedState) -> bool) {
        drop(self.0.changed.wait_timeout_while(self.state(), limit, |state| !is_done(state)));
    }

    /// Waits until the writer has tried to write this batch. An answer's caveats tell if it failed.
    pub fn await_batch(&self, sequence: u64, limit: Duration) {
        self.change(|state| state.awaited_sequence = sequence.max(state.awaited_sequence));
        self.wait_until(limit, |state| state.tried_sequence >= sequence);
    }

    /// Has the writer write what it can and leave the folder to the next agent.
    pub fn close(&self, limit: Duration) {
        self.change(|state| state.should_close = true);
        self.wait_until(limit, |state| state.is_closed);
    }

    pub fn jobs(&self, request: &JobPageRequest) -> Result<JobPage> {
        let (filter, kind) = (&request.filter, EntryKind::Job);
        let (page, mut caveats) =
            self.read(kind, filter.since_timestamp_seconds, |connection| {
                reader::jobs(connection, filter, request.after.as_ref())
            })?;
        caveats.extend(unreadable_caveat(kind, page.unreadable));
        let (records, next) = (page.entries, page.next);
        Ok(JobPage { version: HISTORY_ANSWER_VERSION, records, next, caveats })
    }

    pub fn job_sums(&self, request: &JobSumsRequest) -> Result<JobSumsAnswer> {
        let since = request.filter.since_timestamp_seconds;
        let (groups, caveats) = self.read(EntryKind::Job, since, |connection| {
            reader::job_sums(connection, &request.filter, request.by)
        })?;
        Ok(JobSumsAnswer { version: HISTORY_ANSWER_VERSION, groups, caveats })
    }

    pub fn incidents(&self, request: &IncidentPageRequest) -> Result<IncidentPage> {
        let (filter, kind) = (&request.filter, EntryKind::Incident);
        let (page, mut caveats) =
            self.read(kind, filter.since_timestamp_seconds, |connection| {
                reader::incidents(connection, filter, request.after.as_ref())
            })?;
        caveats.extend(unreadable_caveat(kind, page.unreadable));
        let (incidents, next) = (page.entries, page.next);
        Ok(IncidentPage { version: HISTORY_ANSWER_VERSION, incidents, next, caveats })
    }

    /// Returns at most `count` incidents and as many ended jobs, none from before that Unix time.
    pub fn latest(&self, since: f64, count: usize) -> Result<LatestEntries> {
        let (incidents, mut caveats) =
            self.read(EntryKind::Incident, Some(since), |connection| {
                reader::latest_incidents(connection, since, count)
            })?;
        let (jobs, mut job_caveats) = self.read(EntryKind::Job, Some(since), |connection| {
            reader::latest_ended_jobs(connection, since, count)
        })?;
        job_caveats.retain(|caveat| !caveats.contains(caveat));
        caveats.extend(job_caveats);
        caveats.extend(unreadable_caveat(EntryKind::Incident, incidents.unreadable));
        caveats.extend(unreadable_caveat(EntryKind::Job, jobs.unreadable));
        Ok(LatestEntries { incidents: incidents.entries, jobs: jobs.entries, caveats })
    }

    /// Runs the query on a connection of its own, and returns its outcome with the caveats.
    fn read<T>(
        &self,
        kind: EntryKind,
        since: Option<f64>,
        query: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<(T, Vec<String>)> {
        let _in_use = self.exclude_readers();
        let mut caveats = self.writer_caveats(kind)?;
        let read =
            schema::open_for_reading(&self.config().database_path()).and_then(|connection| {
                caveats.extend(omissions::caveats(&connection, kind, since)?);
                query(&connection)
            });
        match read {
            Ok(outcome) => Ok((outcome, caveats)),
            Err(error) if error.cause == Cause::Damaged => {
                let detail = format!("the history is damaged, and is being set aside: {error}");
                self.change(|state| state.damage = Some(error));
                Err(HistoryError::new(Cause::Damaged, detail))
            }
            Err(error) => {
                Err(HistoryError::new(error.cause, format!("cannot read the history: {error}")))
            }
        }
    }

    /// Says what the file does not have yet, or fails with the reason why there is no file.
    fn writer_caveats(&self, kind: EntryKind) -> Result<Vec<String>> {
        let state = self.state();
        let failure = state.failure.as_ref();
        let message = failure.map(|failure| failure.status(&self.config().folder).message());
        if !state.is_open {
            let cause = failure.map_or(Cause::Busy, |failure| failure.cause);
            let detail = message.unwrap_or_else(|| "the history is not open yet".into());
            return Err(HistoryError::new(cause, detail));
        }
        let (waiting, entries) = (state.backlog.count_of(kind), kind.plural());
        let mut caveats = Vec::from_iter(message);
        if waiting > 0 && (failure.is_some() || state.is_awaited()) {
            caveats.push(format!("some {entries} have not been written yet ({waiting} in all)"));
        }
        let drops = state.backlog.unnoted_drops().into_iter().filter(|(one, _)| *one == kind);
        let reason = Omission::Dropped.name();
        caveats.extend(drops.map(|(_, missing)| omissions::caveat(kind, reason, missing)));
        Ok(caveats)
    }
}

fn unreadable_caveat(kind: EntryKind, count: u64) -> Option<String> {
    (count > 0).then(|| format!("some {} are damaged, and are left out", kind.plural()))
}

impl Mailbox for HistoryHandle {
    /// The backlog counts what it drops, so this reports no loss.
    fn offer(&self, output: &Output) -> std::result::Result<(), Loss> {
        match output {
            Output::Jobs(batch) => self.change(|state| {
                let records = batch.records.iter();
                for record in records.filter(|record| batch.continues_history || record.is_final) {
                    state.backlog.push(Entry::Job(Box::new(record.clone())));
                }
                state.received_sequence = batch.sequence;
                state.has_news = true;
            }),
            Output::Incident(update) => self.change(|state| {
                state.backlog.push(Entry::Incident(Box::new(update.incident.clone())));
                state.has_news = true;
            }),
            _ => {}
        }
        Ok(())
    }
}
