//! The bodies of requests and answers on the agent's Unix sockets.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::capture::{RecordingInfo, Selector, TraceHeader, TraceStatus};
use crate::{text, units};

pub const CONTROL_SOCKET: &str = "control.sock";
pub const RECORDS_SOCKET: &str = "records.sock";
pub const RECORDS_ROUTE: &str = "/v1/records";
/// The longest that a pause or a resume may take. Removing classic links takes about 25 s for each
/// library.
pub const SETTLE_LIMIT: Duration = Duration::from_secs(120);
/// The number of the layout in which a profile's parts are sent. They are `Capture`s in postcard,
/// which has no field names, so any change to that type or to a type inside it needs a new number.
pub const PROFILE_FORMAT: u32 = 1;
const MAX_TAGS: usize = 64;

/// The body of each refusal on the control socket.
#[derive(Serialize, Deserialize)]
pub struct ErrorAnswer {
    pub error: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PauseRequest {
    /// Without this, the pause lasts until a resume.
    pub seconds: Option<f64>,
}

/// The answer to a pause and to a resume.
#[derive(Serialize, Deserialize)]
pub struct PauseAnswer {
    pub paused: bool,
    /// What the pause had to leave in place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_behind: Vec<String>,
}

/// The layout that a command can read. The default is 1, which was in use before layouts had
/// numbers.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ProfileFormat(pub u32);

impl Default for ProfileFormat {
    fn default() -> Self {
        Self(1)
    }
}

impl ProfileFormat {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// The one field of a [`ProfileRequest`] that every agent can read. It is read first, since a
/// request for another format may also have fields that this agent does not know.
#[derive(Deserialize)]
pub struct ProfileRequestFormat {
    #[serde(default)]
    pub format: ProfileFormat,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProfileRequest {
    /// Format 1 is not written out, because agents that have no format numbers refuse the field.
    #[serde(default, skip_serializing_if = "ProfileFormat::is_default")]
    pub format: ProfileFormat,
    /// The command's version. Only agents that have no format numbers look at it.
    #[serde(default)]
    pub version: String,
    pub select: Selector,
    pub correlation_id: Option<String>,
    pub seconds: Option<f64>,
    pub max_events: u64,
    /// These three say whether to record allocations, the GPUs' readings and CPU use.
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

impl TraceRequest {
    /// Checks what the user wrote. A command calls this too, to tell the user's mistakes from the
    /// agent's other refusals.
    pub fn check(&self) -> Result<(), String> {
        check_correlation_id(self.correlation_id.as_deref())?;
        if self.tags.len() > MAX_TAGS {
            return Err(format!("a trace can have {MAX_TAGS} tags"));
        }
        check_length("a trace's name", &self.name)?;
        self.tags.keys().try_for_each(|key| check_length("a tag's key", key))
    }
}

pub fn check_correlation_id(id: Option<&str>) -> Result<(), String> {
    id.map_or(Ok(()), |id| check_length("a correlation id", id))
}

/// A long value is refused and not cut, because two ids that differ have to stay apart.
fn check_length(field: &str, value: &str) -> Result<(), String> {
    if value.is_empty() || value.len() > text::MAX_LABEL_BYTES {
        return Err(format!("{field} has to have 1 to {} bytes", text::MAX_LABEL_BYTES));
    }
    Ok(())
}

/// One entry in the list of open traces.
#[derive(Serialize, Deserialize)]
pub struct OpenTraceRow {
    pub correlation_id: String,
    pub id: String,
    pub name: String,
    pub start_timestamp_seconds: f64,
    pub trace_id: String,
}

impl OpenTraceRow {
    pub fn new(header: TraceHeader, info: RecordingInfo) -> Self {
        Self {
            correlation_id: info.correlation_id,
            id: header.id,
            name: header.name,
            start_timestamp_seconds: units::seconds(info.start_ns),
            trace_id: header.trace_id,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FinishRequest {
    pub status: TraceStatus,
    /// A client sets this if it exports the trace itself.
    pub skip_export: bool,
}

/// The answer to a request that opens a profile or a trace.
#[derive(Serialize, Deserialize)]
pub struct RecordingOpened {
    pub id: String,
    pub correlation_id: String,
    pub trace_id: Option<String>,
    /// The W3C header that makes other spans children of the traced operation.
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

/// The answer to a request with records. It counts the lines of the request.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RecordsReceipt {
    pub accepted: u64,
    pub refused: u64,
    /// Only the first few refused lines are listed.
    pub errors: Vec<LineError>,
    /// Why the lines after the counted ones were not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LineError {
    /// The first line of a request is 1.
    pub line: u64,
    pub error: String,
}
