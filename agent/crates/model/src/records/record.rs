//! One record, and the process that sent it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::metrics::RecordMetricId;
use crate::process::ProcfsId;
use crate::workload::Workload;
use crate::{cuda, text};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RecordKind {
    Kernel,
    Memory,
    Compilation,
    /// A stretch of time in which a profiler saw all of the sender's work.
    Window,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RecordDevice {
    Uuid(String),
    /// As the sender numbers them.
    Ordinal(Option<u8>),
}

/// Its texts are printable and bounded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub kind: RecordKind,
    pub name: String,
    pub operation: String,
    pub device: RecordDevice,
    pub stream: u64,
    /// In Unix time.
    pub start_ns: Option<u64>,
    pub duration_ns: u64,
    pub bytes: Option<u64>,
    /// `None` for a success.
    pub error: Option<String>,
    pub correlation_id: Option<String>,
    pub is_from_profiler: bool,
    pub metrics: Vec<(RecordMetricId, f64)>,
}

impl Record {
    /// The same as the probes give a launch of this kernel.
    pub fn label(&self) -> String {
        match self.kind {
            RecordKind::Kernel => cuda::short_kernel_name(self.name.as_bytes()),
            _ => text::label(self.name.as_bytes()),
        }
    }
}

/// Known from its socket's credentials, and never from what it says.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordSender {
    /// Its pid is 0 if it is outside the agent's pid namespace.
    pub id: ProcfsId,
    pub comm: String,
    pub workload: Arc<Workload>,
    pub user: u32,
}
