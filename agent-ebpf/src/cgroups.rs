//! Reports the cgroups of a process that is ending, because a short one may be gone from /proc
//! before the agent reads it. The record has names and not ids: names work on v1, v2 and hybrid
//! hosts alike, and still mean something after the cgroup is removed.

use agent_common::event::Lifecycle;
use aya_ebpf::btf_maps::PerCpuArray;
use aya_ebpf::macros::btf_map;

use crate::emit;
use crate::sys::{self, read_kernel, setting};

/// With cgroup v1 each controller can have a hierarchy, and runtimes add named ones, so a host can
/// have more than 16.
const MAX_HIERARCHIES: usize = 64;
const MAX_DEPTH: usize = 16;
const MAX_NAME: usize = 256;
const CAPACITY: usize = 4096;
const HEADER_SIZE: usize = size_of::<Lifecycle>();

#[repr(C, align(8))]
struct Record([u8; CAPACITY + MAX_NAME]);

#[btf_map]
static CGROUP_RECORD: PerCpuArray<Record, 1> = PerCpuArray::new();

#[inline(always)]
pub fn report(header: &Lifecycle) -> Option<()> {
    let record =
        sys::per_cpu_entry(&CGROUP_RECORD).filter(|_| setting!(kernel.cgroups.task_set) != 0)?;
    *bytemuck::try_from_bytes_mut(&mut record.0[..HEADER_SIZE]).ok()? = *header;
    let set: u64 = read_kernel(sys::current_task() + setting!(kernel.cgroups.task_set))?;
    let head = set + setting!(kernel.cgroups.set_links);
    let (mut entry, mut length) = (head, HEADER_SIZE as u64);
    for _ in 0..MAX_HIERARCHIES {
        entry = read_kernel(entry)?;
        if entry == head {
            break;
        }
        let link = entry - setting!(kernel.cgroups.link_entry);
        length = append_path(link, length);
    }
    emit::record_if_room(record.0.get(..sys::opaque(length) as usize)?);
    Some(())
}

verified_once! {
    /// Returns the record's new length, which is the old one if the path does not fit.
    fn append_path(link: u64, length: u64) -> u64 {
        try_append_path(link, length).unwrap_or(length)
    }
}

#[inline(always)]
fn try_append_path(link: u64, mut length: u64) -> Option<u64> {
    let record = sys::per_cpu_entry(&CGROUP_RECORD)?;
    let cgroup: u64 = read_kernel(link + setting!(kernel.cgroups.link_cgroup))?;
    let mut node: u64 = read_kernel(cgroup + setting!(kernel.cgroups.cgroup_node))?;
    for depth in 0..=MAX_DEPTH {
        let at = Some(sys::opaque(length) as usize).filter(|at| *at < CAPACITY)?;
        let buffer = &mut record.0[at..at + MAX_NAME];
        let parent: u64 = read_kernel(node + setting!(kernel.cgroups.node_parent))?;
        if parent == 0 || depth == MAX_DEPTH {
            buffer[0] = 0;
            break;
        }
        let name = read_kernel(node + setting!(kernel.cgroups.node_name))?;
        length += sys::read_kernel_string(name, buffer)?;
        node = parent;
    }
    Some(length + 1)
}
