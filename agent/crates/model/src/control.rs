//! The bodies of requests and answers on the agent's Unix sockets.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::capture::{RecordingInfo, Selector, TraceHeader, TraceStatus};

pub const CONTROL_SOCKET: &str = "control.sock";
pub const RECORDS_SOCKET: &str = "records.sock";
pub const RECORDS_ROUTE: &str = "/v1/records";
/// Classic links take some 25 s to remove for each library.
pub const SETTLE_LIMIT: Duration = Duration::from_secs(120);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PauseRequest {
    pub seconds: Option<f64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProfileRequest {
    /// The command's. A profile's parts are in a form that only the same version reads.
    pub version: String,
    pub select: Selector,
    pub correlation_id: Option<String>,
    pub seconds: Option<f64>,
    pub max_events: u64,
    pub memory: bool,
    pub devices: bool,
    pub cpu: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TraceRequest {
    pub name: String,
    pub select: Selector,
    pub correlation_id: Option<String>,
    pub traceparent: Option<String>,
    pub tags: BTreeMap<String, String>,
    pub timeout_seconds: Option<f64>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FinishRequest {
    pub status: TraceStatus,
    /// For a client that exports the trace itself.
    pub skip_export: bool,
}

#[derive(Serialize, Deserialize)]
pub struct RecordingOpened {
    pub id: String,
    pub correlation_id: String,
    pub trace_id: Option<String>,
    /// For the operation's children.
    pub traceparent: Option<String>,
    /// How many GPU processes match so far.
    pub processes: usize,
    pub caveats: BTreeSet<String>,
}

impl RecordingOpened {
    pub fn new(id: String, info: RecordingInfo, header: Option<&TraceHeader>) -> Self {
        Self {
            traceparent: header
                .map(|header| format!("00-{}-{id}-{}", header.trace_id, header.flags)),
            trace_id: header.map(|header| header.trace_id.clone()),
            id,
            correlation_id: info.correlation_id,
            processes: info.processes.len(),
            caveats: info.caveats,
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RecordsReceipt {
    pub accepted: u64,
    pub refused: u64,
    /// The first few.
    pub errors: Vec<LineError>,
    /// Why the lines after these were not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LineError {
    pub line: u64,
    pub error: String,
}
