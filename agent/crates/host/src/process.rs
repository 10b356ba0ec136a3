//! Looks up a process's start time, name and workload.

use std::io::Read as _;

use agent_common::event::Comm;
use procfs::process::Process;
use warpwatch_model::process::{ProcessInfo, ProcfsId};

use crate::cgroup::Cgroup;
use crate::tenants::Tenants;

/// The flag in /proc/PID/stat of a thread that has begun to exit.
const PF_EXITING: u32 = 4;
const PF_FORKNOEXEC: u32 = 0x40;
const MAX_FILE_BYTES: u64 = 64 * 1024;

pub(super) fn procfs_id(process: &Process) -> Option<ProcfsId> {
    Some(ProcfsId { pid: process.pid.cast_unsigned(), start_ticks: process.stat().ok()?.starttime })
}

/// The effective user id of the process.
pub fn user_of(id: ProcfsId) -> Option<u32> {
    let process = Process::new(id.pid.cast_signed()).ok()?;
    process.status().ok().filter(|_| procfs_id(&process) == Some(id)).map(|status| status.euid)
}

/// The real user id of the process, by which limits are shared out. This takes no mmap lock.
pub fn real_user_of(pid: i32) -> Option<u32> {
    real_uid(&read_bytes(&Process::new(pid).ok()?, "status")?)
}

/// procfs's own readers refuse or rewrite names that are not UTF-8.
pub(super) fn read_bytes(process: &Process, name: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let file = process.open_relative(name).ok()?;
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// What decides whether links for one process are of any use.
#[derive(Clone, Copy)]
pub struct ProcessLineage {
    /// Whether it was forked and has not run exec, as a data loader's worker.
    pub is_fork: bool,
    /// The kernel finds a link's process through its first thread.
    pub has_first_thread: bool,
    /// This changes at an exec, which gives the process another first thread if any other ran it.
    pub stack_start: u64,
}

pub fn lineage(pid: u32) -> Option<ProcessLineage> {
    let stat = Process::new(pid.cast_signed()).ok()?.stat().ok()?;
    Some(ProcessLineage {
        is_fork: stat.flags & PF_FORKNOEXEC != 0,
        has_first_thread: stat.flags & PF_EXITING == 0,
        stack_start: stat.startstack,
    })
}

/// Lists the process and then its descendants, with `limit` entries at most.
pub fn with_descendants(id: ProcfsId, limit: usize) -> Vec<ProcfsId> {
    let mut tree = vec![id];
    let mut next = 0;
    while let Some(parent) = tree.get(next).filter(|_| tree.len() < limit) {
        let threads = Process::new(parent.pid.cast_signed()).and_then(|parent| parent.tasks());
        let children = threads
            .into_iter()
            .flatten()
            .flatten()
            .flat_map(|thread| thread.children().unwrap_or_default());
        tree.extend(children.filter_map(|pid| procfs_id(&Process::new(pid.cast_signed()).ok()?)));
        next += 1;
    }
    tree.truncate(limit);
    tree
}

/// None of these files takes the mmap lock, so a stuck process can be read too.
///
/// All reads go through one handle on the process's folder, so they describe one process even
/// if the pid is used again meanwhile.
pub fn read_process(pid: u32, tenants: &Tenants) -> Option<ProcessInfo> {
    if !tenants.has_own_proc() {
        return None;
    }
    let process = Process::new(pid.try_into().ok()?).ok()?;
    let bytes_of = |name| read_bytes(&process, name);
    let name = bytes_of("comm")?;
    let mut comm = Comm::default();
    comm.iter_mut().zip(name.strip_suffix(b"\n")?).for_each(|(slot, byte)| *slot = *byte);
    let cgroups = bytes_of("cgroup")?;
    // With cgroup v1, a process that is exiting is shown in the root cgroup, so it is ignored.
    let stat =
        process.stat().ok().filter(|stat| stat.flags & PF_EXITING == 0 || stat.num_threads > 1)?;
    let labels = tenants.labels_of(Cgroup::from_proc(&cgroups));
    let uid = bytes_of("status").and_then(|status| real_uid(&status));
    Some(ProcessInfo {
        id: ProcfsId { pid, start_ticks: stat.starttime },
        comm,
        workload: labels.workload,
        instance: labels.instance,
        lacks_names: labels.lacks_names,
        is_stopped: matches!(stat.state, 'T' | 't'),
        uid,
        user_name: uid.and_then(|uid| tenants.user_name(uid)),
        process_group: u32::try_from(stat.pgrp).ok().filter(|group| *group != 0),
    })
}

/// The kernel escapes a newline in the process's name, so a name cannot pass for this line.
pub(super) fn real_uid(status: &[u8]) -> Option<u32> {
    let ids = status.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(b"Uid:"))?;
    str::from_utf8(ids).ok()?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_real_uid_is_read_whatever_the_name() {
        let status = b"Name:\t\xff\\nUid:\t7\nUmask:\t0022\nUid:\t1000\t0\t0\t0\n";
        assert_eq!(real_uid(status), Some(1000));
        assert_eq!(real_uid(b"Name:\tpython\n"), None);
    }
}
