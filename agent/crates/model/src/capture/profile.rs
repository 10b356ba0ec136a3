//! The data of a profile, and the description of a recording, which traces have too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::diagnosis::RecordingDiagnosis;
use super::range::RangeSpan;
use super::span::{GpuRef, Span};
use super::strings::StringId;
use crate::workload::Workload;

/// Where and when a profile or a trace was recorded, and of which processes. Times are Unix
/// nanoseconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RecordingInfo {
    pub hostname: String,
    /// Records that carry this id join the recording, and recordings on several hosts can share it.
    pub correlation_id: String,
    pub start_ns: u64,
    pub end_ns: u64,
    /// The key is the pid.
    pub processes: BTreeMap<u32, RecordedProcess>,
    /// Each caveat is a reason why the recording may be incomplete.
    pub caveats: BTreeSet<String>,
}

impl RecordingInfo {
    /// Returns the UUID of the GPU that `gpu_ref` means in this process, if that is known.
    pub fn gpu<'a>(&'a self, pid: u32, gpu_ref: GpuRef, names: &'a [Arc<str>]) -> Option<&'a str> {
        let ordinal = match gpu_ref {
            GpuRef::Uuid(uuid) => return names.get(uuid as usize).map(|uuid| &**uuid),
            GpuRef::Ordinal(ordinal) => ordinal,
        };
        self.processes.get(&pid)?.gpus.get(&ordinal).map(String::as_str)
    }
}

/// A process that a recording covers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RecordedProcess {
    pub comm: String,
    pub workload: Workload,
    /// The UUID for each of the process's CUDA ordinals. The key `None` is for the calls whose
    /// ordinal is not known.
    pub gpus: BTreeMap<Option<u8>, String>,
    pub has_exited: bool,
}

/// What a sample measures: a GPU, given by its UUID, or a process, given by its pid.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SampleSubject {
    Gpu(String),
    Process(u32),
}

/// The quantity that a sample measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SampleKind {
    /// The share of the time that a GPU was busy, or that a process kept one busy, from 0 to 1.
    Utilization,
    /// A GPU's temperature in °C.
    Temperature,
    /// A GPU's power draw in watts.
    Power,
    /// The bytes of a GPU's memory that are in use.
    DeviceMemory,
    /// The CPU seconds that a process has used since it began.
    CpuTime,
    /// The bytes of a process's resident set.
    HostMemory,
    /// The bytes of a process's live device and managed allocations.
    Allocated,
}

/// One measurement during a profile, at a Unix time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    pub time_ns: u64,
    pub subject: SampleSubject,
    pub reading: SampleKind,
    pub value: f64,
}

/// A whole profile, or the part of it that was gathered since the client's last read.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Capture {
    pub info: RecordingInfo,
    /// The texts that a [`StringId`] indexes. A part has only those that are new.
    pub names: Vec<Arc<str>>,
    pub spans: Vec<Span>,
    pub samples: Vec<Sample>,
    /// Whether allocations and frees were recorded, with their sizes.
    pub has_allocations: bool,
    /// Whether the profile has ended, so that no further part follows.
    pub is_over: bool,
    /// Why the profile ended early, if it did.
    pub cut_short: Option<String>,
    /// Whether the spans have every kernel and copy that ran, as those of an imported trace do.
    /// Records may be of only some.
    #[serde(skip)]
    pub has_all_gpu_work: bool,
    /// This travels as JSON after the last part, where released commands do not look. It is `None`
    /// if the agent is older, or went away.
    #[serde(skip)]
    pub diagnosis: Option<RecordingDiagnosis>,
    /// These travel in the same way, after each part.
    #[serde(skip)]
    pub ranges: Vec<RangeSpan>,
}

impl Capture {
    /// Adds the next part of the same profile.
    pub fn append(&mut self, part: Self) {
        self.names.extend(part.names);
        self.spans.extend(part.spans);
        self.ranges.extend(part.ranges);
        self.samples.extend(part.samples);
        self.has_allocations = part.has_allocations;
        self.info = part.info;
        self.is_over = part.is_over;
        self.cut_short = part.cut_short;
        self.diagnosis = part.diagnosis;
    }

    pub fn name(&self, id: StringId) -> &str {
        self.names.get(id as usize).map_or("", |name| name)
    }

    /// Returns the UUID of the span's GPU, if that is known.
    pub fn gpu(&self, span: &Span) -> Option<&str> {
        self.info.gpu(span.pid, span.gpu_ref, &self.names)
    }
}
