//! One driver call, or one piece of work that an application says its GPU did.

use serde::{Deserialize, Serialize};

use super::strings::StringId;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum SpanKind {
    Launch,
    GraphLaunch,
    #[strum(serialize = "captured_launch")]
    Captured,
    Copy,
    Memset,
    #[strum(serialize = "alloc")]
    Allocate,
    Free,
    Wait,
    Load,
    Compile,
    Ioctl,
    #[default]
    #[strum(serialize = "call")]
    Other,
    /// These two come from records, and their time is the device's.
    GpuKernel,
    GpuMemory,
}

impl SpanKind {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn is_submission(self) -> bool {
        matches!(self, Self::Launch | Self::GraphLaunch | Self::Copy | Self::Memset)
    }

    pub fn is_on_device(self) -> bool {
        matches!(self, Self::GpuKernel | Self::GpuMemory)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// Its return was not seen, so it has no duration either.
    #[default]
    Unseen,
    /// It has a duration, but its source gives no result.
    Returned,
    Success,
    Error(StringId),
    /// It had not returned at the end, and its duration is its age then.
    Unfinished,
}

/// Which GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum GpuRef {
    /// As its process numbers them.
    Ordinal(Option<u8>),
    Named(StringId),
}

impl Default for GpuRef {
    fn default() -> Self {
        Self::Ordinal(None)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum SpanDetail {
    #[default]
    None,
    Geometry {
        grid: [u32; 3],
        block: [u32; 3],
        shared_bytes: u32,
    },
    Transfer {
        direction: u8,
        bytes: Option<u64>,
        blocks_until_done: bool,
        /// For a copy between GPUs, the ordinals of its source and its destination.
        ends: [Option<u8>; 2],
    },
    Memory {
        address: u64,
        /// 0 for a free.
        bytes: u64,
        /// The process's device and managed allocations after the call.
        live_bytes: u64,
        /// The context that it would go with, or 0.
        context: u64,
    },
    /// All of a context's allocations went.
    Emptied {
        context: u64,
        live_bytes: u64,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub kind: SpanKind,
    pub pid: u32,
    /// 0 for a record.
    pub tid: u32,
    /// In Unix time.
    pub start_ns: u64,
    pub duration_ns: u64,
    /// A record that gave no start is taken to have ended when it arrived.
    pub start_is_guessed: bool,
    pub outcome: Outcome,
    /// The kernel, program, command or operation.
    pub name: StringId,
    pub api: StringId,
    pub stream: u64,
    pub gpu_ref: GpuRef,
    pub detail: SpanDetail,
}

impl Span {
    pub fn end_ns(&self) -> u64 {
        self.start_ns.saturating_add(self.duration_ns)
    }

    pub fn error(&self) -> Option<StringId> {
        if let Outcome::Error(name) = self.outcome { Some(name) } else { None }
    }

    /// What it moved, unless it is known to have failed.
    pub fn bytes_moved(&self) -> Option<u64> {
        let SpanDetail::Transfer { bytes, .. } = self.detail else { return None };
        bytes.filter(|_| self.error().is_none())
    }
}
