//! The collector that writes the queued events, and that goes on after a full disk or a rotation.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use agent_common::event::Event;
use anyhow::{Context as _, Result};
use warpwatch_export::event_log::EventLogLine;
use warpwatch_model::source::{Source, SourceStatus};
use warpwatch_runtime::collector::{Collector, CollectorSpec};
use warpwatch_runtime::context::CollectorContext;

use super::line_file::{LineFile, PartialWrite, count_lines};
use super::queue::{EventLog, EventLogState, RingRecord};

const SOURCE: Source = Source::new("event_log");
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_EVENTS_PER_WRITE: usize = 256;

struct WriteFailure {
    at: Instant,
    error: io::Error,
    has_written_since: bool,
}

pub struct EventLogWriter {
    path: PathBuf,
    /// The error says why the path could not be opened again.
    file: io::Result<LineFile>,
    records: Receiver<RingRecord>,
    state: Arc<EventLogState>,
    failure: Option<WriteFailure>,
}

impl EventLogWriter {
    /// The log is for the engine's thread.
    pub fn open(path: &Path) -> Result<(Self, EventLog)> {
        let (file, lost) = LineFile::open(path)
            .with_context(|| format!("cannot open the event log {}", path.display()))?;
        let state = Arc::new(EventLogState { dropped: lost.into(), ..EventLogState::default() });
        let (log, records) = EventLog::new(state.clone());
        Ok((Self { path: path.to_owned(), file: Ok(file), records, state, failure: None }, log))
    }

    fn count_lost(&self, events: u64) {
        self.state.dropped.fetch_add(events, Ordering::Relaxed);
    }

    fn reopen(&mut self) {
        self.file = LineFile::open(&self.path).map(|(file, lost)| {
            self.count_lost(lost);
            file
        });
        self.failure = None;
    }

    fn write(&mut self, lines: &[u8]) {
        let Ok(file) = &mut self.file else { return self.count_lost(count_lines(lines)) };
        match (file.append(lines), &mut self.failure) {
            (Ok(()), None) => {}
            (Ok(()), Some(failure)) => failure.has_written_since = true,
            (Err(PartialWrite { lost_lines, error }), failure) => {
                *failure =
                    Some(WriteFailure { at: Instant::now(), error, has_written_since: false });
                self.count_lost(lost_lines);
            }
        }
    }

    /// A short line can fit where a long one did not, so a failure is over only after a quiet time.
    fn check_file(&mut self) {
        match &self.file {
            Ok(file) if !file.is_replaced(&self.path) => {
                self.failure.take_if(|failure| {
                    let has_found_room =
                        failure.error.kind() == ErrorKind::StorageFull && file.has_room();
                    failure.at.elapsed() >= CHECK_INTERVAL
                        && (failure.has_written_since || has_found_room)
                });
            }
            _ => self.reopen(),
        }
    }

    fn status(&self) -> SourceStatus {
        let path = self.path.display();
        match (&self.file, &self.failure) {
            (Ok(_), None) => SourceStatus::healthy(format!("writing {path}")),
            (Err(error), _) => {
                SourceStatus::failed("unusable", format!("cannot open {path}: {error}"))
            }
            (_, Some(WriteFailure { error, .. })) => {
                let detail = format!("cannot write {path}: {error}");
                match error.kind() {
                    ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                        SourceStatus::failed("disk_full", detail)
                            .waiting_for("free some space on that disk")
                    }
                    ErrorKind::FileTooLarge => SourceStatus::failed("size_limit", detail)
                        .with_fix("rotate, truncate or delete it"),
                    _ => SourceStatus::failed("write_failed", detail),
                }
            }
        }
    }
}

fn lines_of(records: impl Iterator<Item = RingRecord>) -> Vec<u8> {
    let mut lines = Vec::new();
    for record in records {
        let line = Event::decode(bytemuck::cast_slice(&record)).and_then(EventLogLine::of);
        if let Some(json) = line.and_then(|line| serde_json::to_vec(&line).ok()) {
            lines.extend(json);
            lines.push(b'\n');
        }
    }
    lines
}

impl Collector for EventLogWriter {
    fn spec(&self) -> CollectorSpec {
        CollectorSpec::new("event-log", [SOURCE])
    }

    fn run(&mut self, context: &CollectorContext) {
        let mut checked_at = Instant::now();
        while context.should_run() {
            context.report(&SOURCE, self.status());
            let first = context.idle(|| self.records.recv_timeout(CHECK_INTERVAL));
            let records = first.into_iter().chain(self.records.try_iter());
            let lines = lines_of(records.take(MAX_EVENTS_PER_WRITE));
            if self.state.is_reopening_due.swap(false, Ordering::Relaxed) {
                self.reopen();
            } else if checked_at.elapsed() >= CHECK_INTERVAL {
                self.check_file();
                checked_at = Instant::now();
            }
            if !lines.is_empty() {
                self.write(&lines);
            }
        }
    }
}
