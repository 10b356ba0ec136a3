//! What the servers ask of the engine, and what it answers. Unlike an input, a query is handled
//! after every event that was in the probes' ring buffer when it was asked.

use serde::{Deserialize, Serialize};

use crate::capture::{
    Capture, FinishedTrace, ProfileEnding, RecordingError, RecordingInfo, RecordingRequest,
    TraceHeader,
};
use crate::process::ProcfsId;
use crate::records::{Record, RecordSender};
use crate::snapshot::Snapshot;

/// A request to the engine, which gets one [`Answer`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Query {
    Snapshot,
    /// Adds an application's records, which are the only source of device-side time.
    AddRecords {
        sender: RecordSender,
        records: Vec<Record>,
    },
    /// Counts this many records that the server has refused.
    CountRefusedRecords(u64),
    OpenRecording(Box<RecordingRequest>),
    /// Asks whether a recording that was opened has begun.
    RecordingStart {
        id: String,
    },
    /// Fetches what a profile has gathered since the last read.
    ReadProfile {
        id: String,
        ending: ProfileEnding,
    },
    FinishTrace {
        id: String,
    },
    ListTraces,
    /// Has the engine hand out all jobs' records as they are now, as the turn's last output.
    SaveJobs,
    /// As `SaveJobs`, and failed allocations that still await a retry become incidents.
    SaveJobsAtStop,
}

/// The engine's reply to a [`Query`].
#[derive(Debug)]
pub enum Answer {
    /// The query was carried out, and has no result.
    Done,
    Refused(RecordingError),
    Snapshot(Box<Snapshot>),
    /// The value is `None` while the recording waits for the probes.
    RecordingStart(Option<RecordingInfo>),
    ProfilePart {
        part: Box<Capture>,
        /// The processes whose CPU use the profile wants. The engine cannot read that itself.
        sampled_processes: Vec<ProcfsId>,
    },
    FinishedTrace(Box<FinishedTrace>),
    OpenTraces(Vec<(TraceHeader, RecordingInfo)>),
    /// The sequence number of the batch that has the records.
    JobsSaved(u64),
}
