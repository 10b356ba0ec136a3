//! Looks up a process's start time, name and workload.

use std::io::Read as _;
use std::sync::Arc;
use std::time::Duration;

use agent_common::event::Comm;
use procfs::process::Process;

use super::{Cgroup, Tenants, Workload};

/// `PF_EXITING`.
const EXITING: u32 = 4;
const MAX_FILE_BYTES: u64 = 64 * 1024;

/// A process as /proc lists it: its start time is only as fine as a clock tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ListedId {
    pub pid: u32,
    pub(super) start_ticks: u64,
}

impl ListedId {
    pub fn new(pid: u32, since_boot: Duration) -> Self {
        let ticks = since_boot.as_nanos() * u128::from(procfs::ticks_per_second()) / 1_000_000_000;
        Self { pid, start_ticks: ticks as u64 }
    }

    pub(super) fn of(process: &Process) -> Option<Self> {
        Some(Self { pid: process.pid.cast_unsigned(), start_ticks: process.stat().ok()?.starttime })
    }

    /// The user that the process runs as.
    pub fn user(self) -> Option<u32> {
        let process = Process::new(self.pid.cast_signed()).ok()?;
        process.status().ok().filter(|_| Self::of(&process) == Some(self)).map(|status| status.euid)
    }

    /// The process and its descendants, up to this many.
    pub fn family(self, limit: usize) -> Vec<Self> {
        let (mut family, mut next) = (vec![self], 0);
        while let Some(parent) = family.get(next).filter(|_| family.len() < limit) {
            let threads = Process::new(parent.pid.cast_signed()).and_then(|parent| parent.tasks());
            let children = threads
                .into_iter()
                .flatten()
                .flatten()
                .flat_map(|thread| thread.children().unwrap_or_default());
            family.extend(
                children.filter_map(|pid| Self::of(&Process::new(pid.cast_signed()).ok()?)),
            );
            next += 1;
        }
        family.truncate(limit);
        family
    }
}

#[derive(Clone, Debug)]
pub struct ProcessInfo {
    pub id: ListedId,
    pub comm: Comm,
    pub workload: Arc<Workload>,
    pub lacks_names: bool,
}

impl ProcessInfo {
    /// All reads go through one handle on the process's folder, so they describe one process even
    /// if the pid is used again meanwhile.
    pub fn read(pid: u32, tenants: &Tenants) -> Option<Self> {
        let process = Process::new(pid.try_into().ok().filter(|_| tenants.has_own_proc())?).ok()?;
        // procfs's own readers refuse or rewrite names that are not UTF-8.
        let bytes_of = |name| {
            let mut bytes = Vec::new();
            let file = process.open_relative(name).ok()?;
            file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
        };
        let name = bytes_of("comm")?;
        let mut comm = Comm::default();
        comm.iter_mut().zip(name.strip_suffix(b"\n")?).for_each(|(slot, byte)| *slot = *byte);
        let cgroups = bytes_of("cgroup")?;
        // With cgroup v1, a process that is exiting is shown in the root.
        let stat =
            process.stat().ok().filter(|stat| stat.flags & EXITING == 0 || stat.num_threads > 1)?;
        let named = tenants.name(Cgroup::from_proc(&cgroups));
        Some(Self {
            id: ListedId { pid, start_ticks: stat.starttime },
            comm,
            workload: named.workload,
            lacks_names: named.lacks_names,
        })
    }

    /// Whether a program's name or command line, which may be cut short, fits this process.
    pub fn is_called(&self, name: &str) -> bool {
        let program = name.split(' ').next().and_then(|path| path.rsplit('/').next());
        let program = program.unwrap_or_default().as_bytes();
        let own = self.comm.split(|byte| *byte == 0).next().unwrap_or_default();
        !own.is_empty() && own == &program[..program.len().min(self.comm.len() - 1)]
    }
}
