//! One record, and the process that sent it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::metrics::RecordMetricId;
use crate::process::ProcfsId;
use crate::workload::Workload;
use crate::{cuda, text};

/// What a record describes, which is its `type` in the JSON.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RecordKind {
    Kernel,
    /// A copy, a memset or another operation on memory.
    Memory,
    Compilation,
    /// A stretch of time in which a profiler saw all of the sender's work.
    Window,
}

/// The GPU that a record is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RecordDevice {
    Uuid(String),
    /// The sender's own CUDA device number, or `None` if the record names no GPU.
    Ordinal(Option<u8>),
}

/// One piece of work that an application reported. Its texts are printable and bounded in length.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub kind: RecordKind,
    /// The name of the kernel or the compiled program. Other records may leave it empty.
    pub name: String,
    /// The name of a memory operation. Other records may leave it empty.
    pub operation: String,
    pub device: RecordDevice,
    pub stream: u64,
    /// The start, in Unix time.
    pub start_ns: Option<u64>,
    pub duration_ns: u64,
    pub bytes: Option<u64>,
    /// This is `None` if the work succeeded.
    pub error: Option<String>,
    /// The record joins the open recordings that have this id.
    pub correlation_id: Option<String>,
    /// Whether a profiler measured the work, and not the application's own timers.
    pub is_from_profiler: bool,
    pub metrics: Vec<(RecordMetricId, f64)>,
}

impl Record {
    /// Returns the name for a label. A kernel gets the same short name as its launches do.
    pub fn label(&self) -> String {
        match self.kind {
            RecordKind::Kernel => cuda::short_kernel_name(self.name.as_bytes()),
            _ => text::label(self.name.as_bytes()),
        }
    }
}

/// The process that sent some records. It is known from the socket's credentials, and never from
/// what it sends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordSender {
    /// The pid is 0 if the process is outside the agent's pid namespace.
    pub id: ProcfsId,
    pub comm: String,
    pub workload: Arc<Workload>,
    /// The process's user id.
    pub user: u32,
}
