//! Keys and values of the maps that the agent reads or fills.

use bytemuck::{Pod, Zeroable};

use crate::event::{Call, Comm, Origin};
use crate::pace::Pace;

pub const MAX_PROCESSES: usize = 8192;
pub const MAX_THREADS: usize = 16384;
pub const MAX_SPILLS: usize = 8192;
pub const MAX_WATCHED: usize = 8192;

/// How closely processes are watched. Each has a level in one map, by its pid in the agent's
/// namespace, and another map has the most that any may get now. The lower of the two counts.
pub mod watch {
    pub const NOT: u32 = 0;
    /// Its forks and its exit are reported, whether or not it calls the driver.
    pub const FAMILY: u32 = 1;
    /// And each of its calls reads the clock.
    pub const TIMES: u32 = 2;
    /// And each awaits its return.
    pub const RESULTS: u32 = 3;
}

/// Constants that the agent sets before the programs are verified.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Settings {
    pub ring_bytes: u32,
    /// Not 0 on arm64, which lays out registers and arguments differently from x86-64.
    pub arm64: u32,
    /// The inode number of the agent's pid namespace.
    pub pid_namespace: u32,
    /// The agent's pid in that namespace.
    pub agent_pid: u32,
    /// Not 0 if even a hot thread reads the clock for each call.
    pub exact_times: u32,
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
    pub task_real_parent: u32,
    pub task_files: u32,
    pub files_table: u32,
    pub table_size: u32,
    pub table_entries: u32,
    pub file_inode: u32,
    pub inode_mode: u32,
    pub inode_device: u32,
    pub signal_live: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_size: u32,
    pub upid_nr: u32,
    pub upid_ns: u32,
    pub pid_namespace_inum: u32,
    pub cgroups: CgroupLayout,
}

/// All 0 if the kernel has no cgroups.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct CgroupLayout {
    pub task_set: u32,
    pub set_links: u32,
    pub link_entry: u32,
    pub link_cgroup: u32,
    pub cgroup_node: u32,
    pub node_name: u32,
    pub node_parent: u32,
}

/// A process that has made a traced call, or a child of one, keyed by its id in the root pid namespace.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Process {
    pub start_ns: u64,
    pub pid: u32,
    /// The key of this entry.
    pub root_pid: u32,
    /// 0 for a child that was remembered when it was forked, and has not called yet.
    pub has_called: u64,
    /// The name at the first call, or after an exec.
    pub comm: Comm,
}

/// A thread that has made a traced call, keyed by its id in the root pid namespace. Only the
/// thread itself writes to its entry.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Thread {
    pub origin: Origin,
    /// Not 0 once a start event for this thread is in the ring.
    pub announced: u64,
    pub writer: Writer,
    pub contexts: Contexts,
    /// Returns that a session probe has asked for and not seen yet.
    pub returns_due: u64,
    pub pace: Pace,
    /// The address of its task, if it has a slot for the probes' shortcut.
    pub slot_owner: u64,
    /// The stack pointer that `in_flight` will return with, or 0 when no call is in flight.
    pub return_stack: u64,
    pub in_flight: Call,
    pub ioctl: Ioctl,
}

/// What one thread knows about the ring's fill.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Writer {
    /// What it knows is trusted only within this tick.
    pub tick: u64,
    pub writes_until_look: u32,
    /// Not 0 once it has woken the reader, until it finds the ring nearly empty again.
    pub has_woken: u32,
}

/// The top of a thread's context stack, current first. What is below it, or was pushed before the
/// probes came, is 0.
pub type Contexts = [u64; 4];

/// An ioctl in flight. It has a place of its own because driver calls make them.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Ioctl {
    /// 0 when there is none.
    pub time_ns: u64,
    pub command: u64,
    /// 0 if the command has no known status field.
    pub status_address: u64,
}

/// What the calls in one spill counter have in common.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct SpillKey {
    pub process: Process,
    pub context: u64,
    /// For an ioctl, its command.
    pub stream: u64,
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
    /// The sum of [`Call::amount`].
    pub amount: u64,
    pub duration_ns: u64,
}

/// What the probes count about themselves.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Tallies {
    /// Calls added to a spill counter.
    pub spilled: u64,
    /// Calls that fitted neither the ring nor the spill map.
    pub spill_map_full: u64,
    /// Start, fork, exec and exit events that found the ring full.
    pub lifecycle_ring_full: u64,
    /// Calls of a process that the process map had no room for.
    pub process_map_full: u64,
    /// Calls counted without their result, because the thread map had no room.
    pub thread_map_full: u64,
    /// Calls of a custom duration metric whose entry was not seen, or was crowded out.
    pub span_unmatched: u64,
    /// Which of these the probes have logged.
    pub logged: u64,
}
