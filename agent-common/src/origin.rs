//! The process and thread that a record is about.

use bytemuck::{Pod, Zeroable};

/// Who made a call. Ids are those of the agent's pid namespace, and 0 outside it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Origin {
    pub pid: u32,
    pub tid: u32,
    /// When the process started, in nanoseconds since boot.
    pub start_ns: u64,
}
