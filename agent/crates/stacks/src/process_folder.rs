//! A process's folder in /proc. Every read goes through one handle on it, so that all describe the
//! same process even if its pid is used again meanwhile.

use std::fs::File;
use std::io::{self, Read as _};
use std::os::fd::OwnedFd;

use anyhow::{Context as _, Result, ensure};
use procfs::FromRead as _;
use procfs::process::Stat;
use rustix::fs::{Mode, OFlags};
use warpwatch_model::process::ProcfsId;
use warpwatch_model::text;
use warpwatch_runtime::sys;

const MAX_FILE_BYTES: u64 = 64 * 1024;
/// No more of a process's threads are even counted.
const MAX_LISTED_THREADS: usize = 65_536;
const HAS_EXITED: &str = "it has exited";

pub struct ProcessFolder {
    pub pid: u32,
    /// All threads, with the main one first and the rest in the order of their ids.
    pub tids: Vec<u32>,
    /// An address in the code of the program itself, as opposed to its libraries.
    pub program_address: u64,
    folder: OwnedFd,
    /// The folder of a thread that has the process's memory. The main one may have left before the
    /// others, and only a folder directly under /proc has `map_files`.
    memory_folder: OwnedFd,
}

impl ProcessFolder {
    pub fn open(id: ProcfsId) -> Result<Self> {
        let folder = open_folder(id.pid).context(HAS_EXITED)?;
        let is_same = stat(&folder, "stat").is_some_and(|stat| stat.starttime == id.start_ticks);
        ensure!(is_same, HAS_EXITED);
        let status = read(&folder, "status").context(HAS_EXITED)?;
        let group = last_number_of(&status, b"Tgid:").context(HAS_EXITED)?;
        ensure!(group == id.pid, "it is a thread of process {group}, and not a process");

        let tasks = sys::descriptor_path(&folder).join("task").read_dir().context(HAS_EXITED)?;
        let names = tasks.flatten().take(MAX_LISTED_THREADS).map(|task| task.file_name());
        let mut tids: Vec<u32> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
        tids.sort_unstable_by_key(|tid| (*tid != id.pid, *tid));
        let with_memory = tids.iter().find_map(|tid| {
            let own_folder = open_folder(*tid)?;
            // That the process still has this thread shows that the folder above is its own.
            let stat = stat(&folder, &format!("task/{tid}/stat")).filter(|stat| stat.vsize != 0)?;
            Some((own_folder, stat.startcode))
        });
        let (memory_folder, program_address) =
            with_memory.context("it has exited, or is a thread of the kernel")?;
        Ok(Self { pid: id.pid, tids, program_address, folder, memory_folder })
    }

    /// Opens `maps`, `mem` or an entry of `map_files`.
    pub fn open_memory_file(&self, name: &str, flags: OFlags) -> io::Result<File> {
        open_in(&self.memory_folder, name, flags)
    }

    /// Returns `None` if the thread has exited.
    pub fn thread_name(&self, tid: u32) -> Option<String> {
        let name = read(&self.folder, &format!("task/{tid}/comm"))?;
        Some(text::label(name.strip_suffix(b"\n")?))
    }

    /// The id that a thread has in its own pid namespace.
    pub fn inner_tid(&self, tid: u32) -> Option<u32> {
        let status = read(&self.folder, &format!("task/{tid}/status"))?;
        // A kernel without pid namespaces has no such line.
        Some(last_number_of(&status, b"NSpid:").unwrap_or(tid))
    }

    /// The line that says where a thread sleeps.
    pub fn system_call(&self, tid: u32) -> Option<Vec<u8>> {
        read(&self.folder, &format!("task/{tid}/syscall"))
    }
}

fn open_folder(id: u32) -> Option<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    rustix::fs::open(format!("/proc/{id}"), flags, Mode::empty()).ok()
}

fn open_in(folder: &OwnedFd, name: &str, flags: OFlags) -> io::Result<File> {
    Ok(rustix::fs::openat(folder, name, flags | OFlags::CLOEXEC, Mode::empty())?.into())
}

fn read(folder: &OwnedFd, name: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(2048);
    let file = open_in(folder, name, OFlags::RDONLY).ok()?;
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
}

fn stat(folder: &OwnedFd, name: &str) -> Option<Stat> {
    Stat::from_read(&read(folder, name)?[..]).ok()
}

/// The kernel escapes a newline in a thread's name, so a name cannot pass for a line of `status`.
fn last_number_of(status: &[u8], key: &[u8]) -> Option<u32> {
    let numbers = status.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(key))?;
    str::from_utf8(numbers).ok()?.split_whitespace().next_back()?.parse().ok()
}

#[cfg(test)]
impl ProcessFolder {
    pub fn of_child(pid: u32) -> Result<Self> {
        let start_ticks = procfs::process::Process::new(pid.cast_signed())?.stat()?.starttime;
        Self::open(ProcfsId { pid, start_ticks })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_with_the_same_pid_and_another_start_time_is_not_opened() -> Result<()> {
        let child = sim::Caller::spawn(&mut std::process::Command::new(sim::caller()))?;
        let pid = child.pid();
        assert_eq!(ProcessFolder::of_child(pid)?.tids, [pid]);
        let earlier = ProcessFolder::open(ProcfsId { pid, start_ticks: 1 });
        assert_eq!(earlier.err().map(|error| error.to_string()).as_deref(), Some(HAS_EXITED));
        Ok(())
    }
}
