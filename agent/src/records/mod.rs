//! What applications say about their work on the GPU. docs/records.md has the format.

mod metrics;
mod parse;

use std::sync::Arc;

pub use metrics::{BUILT_IN, Metric};
pub use parse::{parse, whole_number};
use serde::Deserialize;

use crate::host::{ListedId, Workload};
use crate::{cuda, text};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Kernel,
    Memory,
    Compilation,
    /// A stretch of time in which a profiler saw all of the sender's work.
    Window,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Device {
    Uuid(String),
    /// As the sender numbers them.
    Ordinal(Option<u8>),
}

/// Its texts are printable and bounded.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub kind: Kind,
    pub name: String,
    pub operation: String,
    pub device: Device,
    pub stream: u64,
    /// In Unix time.
    pub start_ns: Option<u64>,
    pub duration_ns: u64,
    pub bytes: Option<u64>,
    /// `None` for a success.
    pub error: Option<String>,
    pub correlation_id: Option<String>,
    pub is_from_profiler: bool,
    pub metrics: Vec<(Metric, f64)>,
}

impl Record {
    /// The same as the probes give a launch of this kernel.
    pub fn label(&self) -> String {
        match self.kind {
            Kind::Kernel => cuda::short_kernel_name(self.name.as_bytes()),
            _ => text::label(self.name.as_bytes()),
        }
    }
}

/// Known from its socket's credentials, and never from what it says.
#[derive(Clone, Debug)]
pub struct Sender {
    /// Its pid is 0 if it is outside the agent's pid namespace.
    pub id: ListedId,
    pub comm: String,
    pub workload: Arc<Workload>,
    pub user: u32,
}
