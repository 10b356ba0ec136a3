//! One driver call, or one piece of work that an application says its GPU did.

use serde::{Deserialize, Serialize};

use super::NameId;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum Kind {
    Launch,
    GraphLaunch,
    Captured,
    Copy,
    Memset,
    Allocate,
    Free,
    Wait,
    Load,
    Compile,
    Ioctl,
    #[default]
    Other,
    /// These two come from records, and their time is the device's.
    GpuKernel,
    GpuMemory,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Launch => "launch",
            Self::GraphLaunch => "graph_launch",
            Self::Captured => "captured_launch",
            Self::Copy => "copy",
            Self::Memset => "memset",
            Self::Allocate => "alloc",
            Self::Free => "free",
            Self::Wait => "wait",
            Self::Load => "load",
            Self::Compile => "compile",
            Self::Ioctl => "ioctl",
            Self::Other => "call",
            Self::GpuKernel => "gpu_kernel",
            Self::GpuMemory => "gpu_memory",
        }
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
    Error(NameId),
    /// It had not returned at the end, and its duration is its age then.
    Unfinished,
}

/// Which GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Place {
    /// As its process numbers them.
    Ordinal(Option<u8>),
    Named(NameId),
}

impl Default for Place {
    fn default() -> Self {
        Self::Ordinal(None)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Detail {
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
    pub kind: Kind,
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
    pub name: NameId,
    pub api: NameId,
    pub stream: u64,
    pub place: Place,
    pub detail: Detail,
}

impl Span {
    pub fn end_ns(&self) -> u64 {
        self.start_ns.saturating_add(self.duration_ns)
    }

    pub fn error(&self) -> Option<NameId> {
        if let Outcome::Error(name) = self.outcome { Some(name) } else { None }
    }

    /// What it moved, unless it is known to have failed.
    pub fn bytes_moved(&self) -> Option<u64> {
        let Detail::Transfer { bytes, .. } = self.detail else { return None };
        bytes.filter(|_| self.error().is_none())
    }
}
