//! A profile, and what it shares with a trace: its window and its processes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::span::{GpuRef, Span};
use super::strings::StringId;
use crate::workload::Workload;

/// What a profile and a trace both say about their recording. Times are Unix nanoseconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RecordingInfo {
    pub hostname: String,
    pub correlation_id: String,
    pub start_ns: u64,
    pub end_ns: u64,
    pub processes: BTreeMap<u32, RecordedProcess>,
    /// Why something may be missing.
    pub caveats: BTreeSet<String>,
}

impl RecordingInfo {
    /// The UUID of the GPU that a process means by this, if that is known.
    pub fn gpu<'a>(&'a self, pid: u32, gpu_ref: GpuRef, names: &'a [Arc<str>]) -> Option<&'a str> {
        let ordinal = match gpu_ref {
            GpuRef::Named(uuid) => return names.get(uuid as usize).map(|uuid| &**uuid),
            GpuRef::Ordinal(ordinal) => ordinal,
        };
        self.processes.get(&pid)?.gpus.get(&ordinal).map(String::as_str)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RecordedProcess {
    pub comm: String,
    pub workload: Workload,
    /// UUIDs, by the process's own numbers.
    pub gpus: BTreeMap<Option<u8>, String>,
    pub has_exited: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SampleSubject {
    Gpu(String),
    Process(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SampleKind {
    Utilization,
    Temperature,
    Power,
    DeviceMemory,
    /// In seconds since the process began.
    CpuTime,
    HostMemory,
    /// A process's live device and managed allocations.
    Allocated,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    pub time_ns: u64,
    pub subject: SampleSubject,
    pub reading: SampleKind,
    pub value: f64,
}

/// A whole profile, or the part of one since the last.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Capture {
    pub info: RecordingInfo,
    pub names: Vec<Arc<str>>,
    pub spans: Vec<Span>,
    pub samples: Vec<Sample>,
    /// Whether its allocations and frees were recorded, with their sizes.
    pub has_allocations: bool,
    pub is_over: bool,
    /// Why it ended before it was meant to.
    pub cut_short: Option<String>,
}

impl Capture {
    pub fn append(&mut self, part: Self) {
        self.names.extend(part.names);
        self.spans.extend(part.spans);
        self.samples.extend(part.samples);
        self.has_allocations = part.has_allocations;
        (self.info, self.is_over, self.cut_short) = (part.info, part.is_over, part.cut_short);
    }

    pub fn name(&self, id: StringId) -> &str {
        self.names.get(id as usize).map_or("", |name| name)
    }

    pub fn gpu(&self, span: &Span) -> Option<&str> {
        self.info.gpu(span.pid, span.gpu_ref, &self.names)
    }
}
