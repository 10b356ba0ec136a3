//! Finds the files that processes have mapped as code. Each read of another process takes its mmap
//! lock, and so can be abandoned.

use std::fs::File;
use std::io::{self, BufRead as _, BufReader, Read as _};
use std::ops::Range;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context as _;
use procfs::FromBufRead as _;
use procfs::process::{MMPermissions, MemoryMaps, Process};
use rustix::fs::{AtFlags, CWD, Statx, StatxFlags};
use warpwatch_model::process::ProcfsId;

use crate::abandonable::{self, ReadBlocked};
use crate::process::procfs_id;

/// A healthy process seldom holds its mmap lock for this long.
const SLEEP_LIMIT: Duration = Duration::from_millis(200);
/// A process may have a million mappings, each with a long path. The rest are not read.
const MAX_MAPS_BYTES: u64 = 64 << 20;
/// No real program maps more traced libraries than this.
const MAX_MATCHES: usize = 16;
/// A large Python job maps several hundred files as code.
const MAX_CODE_FILES: usize = 4096;

/// A range of a process's addresses that holds code from a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pid: i32,
    /// The thread whose /proc folder shows the mapping. It is the first, unless that has exited.
    tid: i32,
    addresses: Range<u64>,
    /// The file's path as the process sees it. The process controls it, so it is never opened.
    pub path: Vec<u8>,
}

impl Mapping {
    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// Calls `read` with a link that leads to the mapped file whatever has become of its name, and
    /// without following any link in the process's own root. On an overlay, the link leads to the
    /// upper copy once there is one.
    pub fn with_link<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Path) -> T + Send + 'static,
    ) -> Result<T, ReadBlocked> {
        let link = self.link();
        abandonable::run(self.pid, SLEEP_LIMIT, move || read(&link))
    }

    fn link(&self) -> PathBuf {
        let Range { start, end } = self.addresses;
        PathBuf::from(format!("/proc/{}/map_files/{start:x}-{end:x}", self.tid))
    }

    /// The inode number of the file that is at these addresses now, if any is.
    pub fn current_inode(&self) -> Result<Option<u64>, ReadBlocked> {
        self.with_link(|link| Some(link.metadata().ok()?.ino()))
    }
}

pub(crate) fn list_pids() -> std::io::Result<Vec<i32>> {
    let names = std::fs::read_dir("/proc")?.map(|entry| Ok(entry?.file_name()));
    let names: Vec<_> = names.collect::<std::io::Result<_>>()?;
    Ok(names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect())
}

/// This is empty if /proc cannot be listed.
pub fn all_pids() -> impl Iterator<Item = i32> {
    list_pids().unwrap_or_default().into_iter()
}

/// The processes that have a file with this inode number mapped as code. A stuck process may have,
/// so it is listed too.
pub fn users_of(inode: u64) -> Vec<ProcfsId> {
    let is_user = move |pid| {
        read_process_maps(pid, &|found, _| found == inode, MAX_MATCHES)
            .is_ok_and(|found| !found.is_empty())
    };
    abandonable::run_for_each(all_pids(), SLEEP_LIMIT, is_user)
        .into_iter()
        .filter(|(_, is_user)| is_user.unwrap_or(true))
        .filter_map(|(pid, _)| procfs_id(&Process::new(pid).ok()?))
        .collect()
}

/// The code mappings of a process that `is_wanted` accepts by inode number and path. The inner
/// error means that the process has gone, or that the agent may not read it.
pub fn executable_mappings(
    pid: i32,
    is_wanted: impl Fn(u64, &[u8]) -> bool + Send + 'static,
) -> Result<io::Result<Vec<Mapping>>, ReadBlocked> {
    abandonable::run(pid, SLEEP_LIMIT, move || read_process_maps(pid, &is_wanted, MAX_MATCHES))
}

/// Every file that a process has mapped as code. One that has gone or may not be read has none.
pub fn mapped_code_files(pid: i32) -> Result<Vec<(Mapping, Statx)>, ReadBlocked> {
    abandonable::run(pid, SLEEP_LIMIT, move || {
        let mappings = read_process_maps(pid, &|_, _| true, MAX_CODE_FILES).unwrap_or_default();
        let with_metadata = |mapping: Mapping| {
            // A network file system is not asked, since hundreds of round trips would pass for a hang.
            let (flags, wanted) = (AtFlags::STATX_DONT_SYNC, StatxFlags::BASIC_STATS);
            let metadata = rustix::fs::statx(CWD, mapping.link(), flags, wanted).ok()?;
            Some((mapping, metadata))
        };
        mappings.into_iter().filter_map(with_metadata).collect()
    })
}

fn read_process_maps(
    pid: i32,
    is_wanted: &impl Fn(u64, &[u8]) -> bool,
    max_matches: usize,
) -> io::Result<Vec<Mapping>> {
    if let Some(found) = read_thread_maps(pid, pid, is_wanted, max_matches)? {
        return Ok(found);
    }
    // A kernel thread has no memory, and neither has a first thread that left before the others.
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
    let mut others = threads.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let Some(tid) = others.find(|tid| *tid != pid) else { return Ok(Vec::new()) };
    Ok(read_thread_maps(pid, tid, is_wanted, max_matches)?.unwrap_or_default())
}

/// Returns `None` if the thread has no mappings at all. Lines are split here because a scan reads
/// every line on the host, and because procfs rejects a whole file for a path that is not UTF-8.
fn read_thread_maps(
    pid: i32,
    tid: i32,
    is_wanted: &impl Fn(u64, &[u8]) -> bool,
    max_matches: usize,
) -> io::Result<Option<Vec<Mapping>>> {
    let mut maps = BufReader::new(File::open(format!("/proc/{tid}/maps"))?.take(MAX_MAPS_BYTES));
    if maps.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut found = Vec::new();
    let mut line = Vec::new();
    while found.len() < max_matches && maps.read_until(b'\n', &mut line)? > 0 {
        if let Some((inode, path)) =
            parse_code_line(&line).filter(|(inode, path)| is_wanted(*inode, path))
            && inode != 0
            && let Ok(parsed) = MemoryMaps::from_buf_read(String::from_utf8_lossy(&line).as_bytes())
        {
            found.extend(parsed.iter().map(|map| Mapping {
                pid,
                tid,
                addresses: map.address.0..map.address.1,
                path: path.to_vec(),
            }));
        }
        line.clear();
    }
    Ok(Some(found))
}

/// The inode number and path in a line of /proc/PID/maps, if it describes code.
fn parse_code_line(line: &[u8]) -> Option<(u64, &[u8])> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    fields.nth(1).filter(|permissions| permissions.contains(&b'x'))?;
    let inode = str::from_utf8(fields.nth(2)?).ok()?.parse().ok()?;
    Some((inode, fields.next()?.trim_ascii()))
}

/// Converts an address in the agent's own code to an offset in its executable file.
pub fn own_file_offset(address: u64) -> anyhow::Result<u64> {
    let mut maps = Vec::new();
    Process::myself()?.open_relative("maps")?.read_to_end(&mut maps)?;
    MemoryMaps::from_buf_read(String::from_utf8_lossy(&maps).as_bytes())?
        .iter()
        .filter(|map| map.perms.contains(MMPermissions::EXECUTE))
        .find(|map| (map.address.0..map.address.1).contains(&address))
        .map(|map| address - map.address.0 + map.offset)
        .context("the agent's own code is not in /proc/self/maps")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_its_bytes() {
        let line =
            b"7f00-7f10 r-xp 00001000 fe:00 42       /cuda compat/\xff/libcuda.so.1 (deleted)\n";
        assert_eq!(
            parse_code_line(line),
            Some((42, &b"/cuda compat/\xff/libcuda.so.1 (deleted)"[..]))
        );
        assert_eq!(
            parse_code_line(b"7f00-7f10 r--p 00000000 fe:00 42       /libcuda.so.1\n"),
            None
        );
    }
}
