//! The ranges in a profile, which PyTorch and the job's own code mark with `record_function`.

use serde::{Deserialize, Serialize};

use super::diagnosis::RecordingDiagnosis;
use super::span::{Outcome, Span};
use super::strings::StringId;

/// One range on one thread. Its time is the host's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RangeSpan {
    pub pid: u32,
    pub tid: u32,
    pub name: StringId,
    /// The start, in Unix time.
    pub start_ns: u64,
    pub duration_ns: u64,
    /// Whether it was still open when the profile ended, so that its duration is its age.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unfinished: bool,
}

impl RangeSpan {
    pub fn end_ns(&self) -> u64 {
        self.start_ns.saturating_add(self.duration_ns)
    }

    /// Returns it as a span of no call, for the code that adds spans up and draws them.
    pub fn as_span(&self) -> Span {
        let Self { pid, tid, name, start_ns, duration_ns, is_unfinished } = *self;
        let outcome = if is_unfinished { Outcome::Unfinished } else { Outcome::Returned };
        Span { pid, tid, name, start_ns, duration_ns, outcome, ..Span::default() }
    }
}

/// The JSON that follows a profile's part on the control socket. Released commands stop reading
/// before it and released agents send none, so it can grow without a new format number.
#[derive(Default, Serialize, Deserialize)]
pub struct PartTrailer {
    /// Only the last part has this.
    #[serde(flatten)]
    pub diagnosis: Option<RecordingDiagnosis>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranges: Vec<RangeSpan>,
}
