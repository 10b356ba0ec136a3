//! Looks up a process's start time, name and workload.

use std::io::{self, Read as _};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use agent_common::event::Comm;
use procfs::process::Process;

use super::{Visibility, Workload};
use crate::engine::{Input, ProcessId};
use crate::pipeline::Inbox;

const QUEUE_CAPACITY: usize = 4096;
const MAX_FILE_BYTES: u64 = 64 * 1024;

/// A process as /proc lists it: its start time is only as fine as a clock tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ListedId {
    pub pid: u32,
    start_ticks: u64,
}

impl ListedId {
    pub fn new(pid: u32, since_boot: Duration) -> Self {
        let ticks = since_boot.as_nanos() * u128::from(procfs::ticks_per_second()) / 1_000_000_000;
        Self { pid, start_ticks: ticks as u64 }
    }

    pub(super) fn of(process: &Process) -> Option<Self> {
        Some(Self { pid: process.pid.cast_unsigned(), start_ticks: process.stat().ok()?.starttime })
    }
}

#[derive(Clone, Debug)]
pub struct ProcessInfo {
    pub id: ListedId,
    pub comm: Comm,
    pub workload: Arc<Workload>,
}

impl ProcessInfo {
    /// All reads go through one handle on the process's folder, so they describe one process even
    /// if the pid is used again meanwhile.
    pub fn read(pid: u32) -> Option<Self> {
        let process = Process::new(pid.try_into().ok()?).ok()?;
        // procfs's own readers refuse or rewrite names that are not UTF-8.
        let bytes_of = |name| {
            let mut bytes = Vec::new();
            let file = process.open_relative(name).ok()?;
            file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
        };
        let name = bytes_of("comm")?;
        let mut comm = Comm::default();
        comm.iter_mut().zip(name.strip_suffix(b"\n")?).for_each(|(slot, byte)| *slot = *byte);
        Some(Self {
            id: ListedId::of(&process)?,
            comm,
            workload: Arc::new(Workload::from_cgroups(&bytes_of("cgroup")?)),
        })
    }
}

/// Starts the thread that answers the engine's requests to identify a process.
pub fn start_lookups(inbox: Inbox) -> io::Result<SyncSender<ProcessId>> {
    let (requests, queue) = sync_channel::<ProcessId>(QUEUE_CAPACITY);
    std::thread::Builder::new().name("lookups".into()).spawn(move || {
        for id in queue {
            let visibility = Visibility::read(id.pid);
            // Whoever has the pid now may be a bystander. If it is not, it was not a moment ago.
            let found = ProcessInfo::read(id.pid).filter(|info| info.id == id.listed());
            inbox.send(Input::Identified(id, found.map(|info| (info, visibility))));
        }
    })?;
    Ok(requests)
}
