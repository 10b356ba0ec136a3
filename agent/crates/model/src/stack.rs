//! Where the threads of a process are. All text here came from a tenant's memory or files, and has
//! been through [`crate::text`].

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use crate::workload::Workload;

pub const STACK_DOCUMENT_VERSION: u32 = 1;

/// The values of `--stacks`.
#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum StackMode {
    /// The agent also takes stacks by itself, where a hang is known or cannot be ruled out.
    Auto,
    OnRequest,
    Off,
}

/// What `warpwatch stack --json` prints.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StackDocument {
    pub version: u32,
    pub hostname: String,
    pub processes: Vec<ProcessStack>,
    /// Each sentence says what is missing, and why.
    #[serde(default)]
    pub caveats: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessStack {
    pub pid: u32,
    pub comm: String,
    #[serde(rename = "labels", with = "crate::workload::as_labels")]
    pub workload: Workload,
    /// The Unix time at which the stacks were read.
    pub timestamp_seconds: f64,
    /// The interpreter's version, such as `3.12` or `3.14t`, if the process has one that is known.
    pub python_version: Option<String>,
    /// The main thread comes first. There are none if the process could not be read.
    pub threads: Vec<ThreadStack>,
    /// Each sentence says what is missing, and why.
    pub caveats: Vec<String>,
}

impl ProcessStack {
    /// About how much its frames take, in memory or as JSON.
    pub fn bytes(&self) -> usize {
        const FRAME_BYTES: usize = 48;
        let python = self.threads.iter().flat_map(|thread| &thread.python);
        let native = self.threads.iter().flat_map(|thread| &thread.native);
        (python.map(|frame| frame.function.len() + frame.file.len()))
            .chain(
                native.map(|frame| {
                    frame.function.as_ref().map_or(0, String::len) + frame.module.len()
                }),
            )
            .map(|text| FRAME_BYTES + text)
            .sum()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadStack {
    /// The thread's id in the agent's pid namespace.
    pub tid: u32,
    pub name: String,
    /// The driver call that the thread is in, such as `cuStreamSynchronize`, if its name is known.
    pub in_call: Option<String>,
    /// Whether the job has called libcuda on this thread, and the call has not returned. The
    /// driver's own threads never leave libcuda, and do not count.
    pub in_driver: bool,
    /// The innermost frame comes first, here and in `native`.
    pub python: Vec<PythonFrame>,
    pub native: Vec<NativeFrame>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PythonFrame {
    pub function: String,
    pub file: String,
    pub line: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NativeFrame {
    /// This is `None` if the file has no symbol there.
    pub function: Option<String>,
    /// The name of the file that the code is in.
    pub module: String,
}
