//! What the servers ask of the engine, and what it answers. Unlike an input, a query is handled
//! after every event that was in the ring when it was asked.

use serde::{Deserialize, Serialize};

use crate::capture::{
    Capture, FinishedTrace, ProfileEnding, RecordingError, RecordingInfo, RecordingRequest,
    TraceHeader,
};
use crate::process::ProcfsId;
use crate::records::{Record, RecordSender};
use crate::snapshot::Snapshot;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Query {
    Snapshot,
    /// Records are the one way in for device-side time.
    AddRecords {
        sender: RecordSender,
        records: Vec<Record>,
    },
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
}

#[derive(Debug)]
pub enum Answer {
    Done,
    Refused(RecordingError),
    Snapshot(Box<Snapshot>),
    /// It is `None` while the recording waits for the probes.
    RecordingStart(Option<RecordingInfo>),
    ProfilePart {
        part: Box<Capture>,
        /// The processes whose CPU use the profile wants. The engine cannot read that itself.
        sampled_processes: Vec<ProcfsId>,
    },
    FinishedTrace(Box<FinishedTrace>),
    OpenTraces(Vec<(TraceHeader, RecordingInfo)>),
}
