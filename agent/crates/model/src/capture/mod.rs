//! What profiles and traces hold, as the engine gathers it and as an imported trace is read into it.

mod bursts;
mod profile;
mod request;
mod selector;
mod span;
mod strings;
mod trace;

pub use bursts::{Burst, Bursts, CopyRoute, ThreadActivity};
pub use profile::{Capture, RecordedProcess, RecordingInfo, Sample, SampleKind, SampleSubject};
pub use request::{
    MAX_DESCENDANTS, ProfileEnding, ProfilePlan, RecordingError, RecordingPlan, RecordingRequest,
    RecordingScope, RootProcess, SETTLING_TIME,
};
pub use selector::Selector;
pub use span::{GpuRef, Outcome, Span, SpanDetail, SpanKind};
pub use strings::{StringId, StringTable};
pub use trace::{FinishedTrace, TraceHeader, TraceStatus};
