//! Keys and values of the maps that the agent reads or fills.

use bytemuck::{Pod, Zeroable};

use crate::event::Comm;

pub const MAX_PROCESSES: usize = 8192;
pub const MAX_THREADS: usize = 16384;
pub const MAX_SPILLS: usize = 8192;

/// Constants that the agent sets before the programs are verified.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Settings {
    pub ring_bytes: u32,
    /// Not 0 on arm64, which lays out registers and arguments differently from x86-64.
    pub arm64: u32,
    /// The inode number of the agent's pid namespace.
    pub pid_namespace: u32,
    pub kernel: KernelLayout,
}

/// Byte offsets in kernel structs, from the running kernel's BTF.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct KernelLayout {
    pub task_group_leader: u32,
    pub task_start_boottime: u32,
    pub task_comm: u32,
    pub task_signal: u32,
    pub task_thread_pid: u32,
    pub signal_live: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_size: u32,
    pub upid_nr: u32,
    pub upid_ns: u32,
    pub pid_namespace_inum: u32,
}

/// A process that has made a traced call, keyed by its id in the root pid namespace.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Process {
    pub start_ns: u64,
    pub pid: u32,
    /// The key of this entry.
    pub root_pid: u32,
    pub comm: Comm,
}

/// What the calls in one spill counter have in common.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct SpillKey {
    pub process: Process,
    pub result: i32,
    pub api: u8,
    pub flags: u8,
    pub direction: u8,
    pub reserved: u8,
}

/// Calls that found no room in the ring.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct SpillTotals {
    pub calls: u64,
    pub bytes: u64,
}

/// What the probes count about themselves.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Tallies {
    /// Calls added to a spill counter.
    pub spilled: u64,
    /// Calls that fitted neither the ring nor the spill map.
    pub spill_map_full: u64,
    /// Start, exec and exit events that found the ring full.
    pub lifecycle_ring_full: u64,
    /// Calls of a process that the process map had no room for.
    pub process_map_full: u64,
    /// Calls counted without their result, because the thread map had no room.
    pub thread_map_full: u64,
}
