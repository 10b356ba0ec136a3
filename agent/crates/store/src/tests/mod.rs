//! Tests of the history on real files, with made-up clocks.

mod damage;
mod limits;
mod privacy;
mod queries;
mod versions;
mod writing;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use warpwatch_model::history::{IncidentPageRequest, JobPageRequest};
use warpwatch_model::incident::{Incident, IncidentUpdate};
use warpwatch_model::jobs::{JobBatch, JobGpu, JobOwner, JobRecord, JobsRequest, KernelCount};
use warpwatch_model::messages::{Input, Output};
use warpwatch_model::source::SourceStatus;
use warpwatch_runtime::collector::Mailbox as _;

use crate::clock::HostTime;
use crate::{HistoryConfig, HistoryHandle, HistoryWriter};

const START: f64 = 1_800_000_000.0;
const DAY: u64 = 86_400;

struct Store {
    config: HistoryConfig,
    handle: HistoryHandle,
    writer: HistoryWriter,
    now: HostTime,
    /// What the engine has been sent.
    inputs: Vec<Input>,
    scratch: tempfile::TempDir,
}

impl Store {
    /// It has had no turn yet.
    fn new() -> Self {
        Self::with_size(1 << 30)
    }

    fn with_size(max_bytes: u64) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let (folder, retention) = (scratch.path().join("state"), Duration::from_secs(90 * DAY));
        let config = HistoryConfig { folder, retention, max_bytes };
        let handle = HistoryHandle::new(config.clone());
        let now = HostTime { since_boot: Duration::ZERO, timestamp: START };
        let writer = HistoryWriter::new(handle.clone());
        Self { config, handle, writer, now, inputs: Vec::new(), scratch }
    }

    /// Leaves the files as a killed agent does. The next turn is a new agent's first.
    fn kill(&mut self) {
        self.handle = HistoryHandle::new(self.config.clone());
        self.writer = HistoryWriter::new(self.handle.clone());
        self.inputs.clear();
    }

    fn stop(&mut self) {
        self.writer.close_at(self.now);
        self.kill();
    }

    fn pass(&mut self, seconds: u64) {
        self.now.since_boot += Duration::from_secs(seconds);
        self.now.timestamp += seconds as f64;
    }

    /// Takes turns until there is nothing left to do.
    fn turn(&mut self) -> SourceStatus {
        loop {
            let status = self.writer.turn_at(self.now, &mut |input| self.inputs.push(input));
            if !self.writer.has_more_to_prune {
                return status;
            }
        }
    }

    fn offer(&self, records: impl IntoIterator<Item = JobRecord>) {
        let records = records.into_iter().collect();
        let batch = JobBatch { sequence: 1, continues_history: true, records };
        self.handle.offer(&Output::Jobs(batch)).unwrap();
    }

    fn offer_incident(&self, incident: Incident) {
        let update = IncidentUpdate { incident, is_announcement: true };
        self.handle.offer(&Output::Incident(Box::new(update))).unwrap();
    }

    fn write(&mut self, records: impl IntoIterator<Item = JobRecord>) -> SourceStatus {
        self.offer(records);
        self.turn()
    }

    fn find(&self, filter: JobsRequest) -> Vec<JobRecord> {
        let (mut request, mut records) = (JobPageRequest { filter, after: None }, Vec::new());
        loop {
            let page = self.handle.jobs(&request).unwrap();
            records.extend(page.records);
            request.after = page.next;
            if request.after.is_none() {
                return records;
            }
        }
    }

    fn jobs(&self) -> Vec<JobRecord> {
        self.find(JobsRequest::default())
    }

    fn ids(&self) -> Vec<String> {
        self.jobs().into_iter().map(|record| record.id).collect()
    }

    fn incidents(&self) -> Vec<Incident> {
        self.handle.incidents(&IncidentPageRequest::default()).unwrap().incidents
    }

    fn caveats(&self, since: Option<f64>) -> String {
        let filter = JobsRequest { since_timestamp_seconds: since, ..JobsRequest::default() };
        self.handle.jobs(&JobPageRequest { filter, after: None }).unwrap().caveats.join("\n")
    }

    fn refusal(&self) -> String {
        self.handle.jobs(&JobPageRequest::default()).unwrap_err().to_string()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.config.folder.join(name)
    }

    /// The contents of the folder's files, apart from the log's index, which holds no data.
    fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let names = std::fs::read_dir(&self.config.folder).unwrap();
        let names = names.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let with_contents = |name: String| (name.clone(), std::fs::read(self.path(&name)).unwrap());
        names.filter(|name| !name.ends_with("-shm")).map(with_contents).collect()
    }

    /// As another program would open it.
    fn connect(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path("history.db")).unwrap()
    }
}

/// A final record of about 1 KiB on disk, which ended `number` seconds before the start.
fn job(number: u64) -> JobRecord {
    let noise = |part: u64| (number * 64 + part + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let name = (0..64).map(|part| format!("{:x}", noise(part))).collect();
    JobRecord {
        id: format!("job-{number}"),
        hostname: "node".into(),
        owner: JobOwner { uid: Some(1000), ..JobOwner::default() },
        start_timestamp_seconds: START - number as f64 - 10.0,
        end_timestamp_seconds: Some(START - number as f64),
        is_final: true,
        gpus: vec![JobGpu { held_seconds: 10.0, ..JobGpu::default() }],
        top_kernels: vec![KernelCount { name, launches: 1 }],
        ..JobRecord::default()
    }
}

fn running(number: u64, launches: u64) -> JobRecord {
    JobRecord {
        end_timestamp_seconds: None,
        is_final: false,
        launches: Some(launches),
        ..job(number)
    }
}

fn incident(id: &str, timestamp: f64) -> Incident {
    Incident {
        id: id.into(),
        timestamp_seconds: timestamp,
        last_timestamp_seconds: timestamp,
        count: 1,
        ..Incident::default()
    }
}
