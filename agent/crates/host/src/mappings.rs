//! Which files processes have mapped as code.

use std::fs::File;
use std::io::{self, BufRead as _, BufReader, Read as _};
use std::os::unix::fs::MetadataExt as _;
use std::path::PathBuf;

use anyhow::Context as _;
use procfs::FromBufRead as _;
use procfs::process::{MMPermissions, MemoryMaps, Process};
use warpwatch_model::process::ProcfsId;

use crate::process::procfs_id;

/// A process may have a million mappings, each with a long path. The rest are not read.
const MAX_MAPS_BYTES: u64 = 64 << 20;
/// No real program maps more libraries that are traced.
const MAX_MATCHES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// The process, or one of its threads if its first thread has exited.
    task: i32,
    range: (u64, u64),
    /// As the process sees it. It is the process's own text, and is never opened.
    pub path: Vec<u8>,
}

impl Mapping {
    /// Leads to the mapped file whatever has become of its name, and without following any link
    /// in the process's own root. On an overlay, it leads to the copy once there is one.
    pub fn link(&self) -> PathBuf {
        format!("/proc/{}/map_files/{:x}-{:x}", self.task, self.range.0, self.range.1).into()
    }

    pub fn is_still_of(&self, inode: u64) -> bool {
        std::fs::metadata(self.link()).is_ok_and(|file| file.ino() == inode)
    }
}

pub fn all_pids() -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The processes that have a file with this inode number mapped as code.
pub fn users_of(inode: u64) -> Vec<ProcfsId> {
    let is_user = |pid: &i32| {
        executable_mappings(*pid, &|found, _| found == inode).is_ok_and(|found| !found.is_empty())
    };
    all_pids().filter(is_user).filter_map(|pid| procfs_id(&Process::new(pid).ok()?)).collect()
}

/// The code mappings of a process that `is_wanted` accepts by inode number and path.
pub fn executable_mappings(
    pid: i32,
    is_wanted: &impl Fn(u64, &[u8]) -> bool,
) -> io::Result<Vec<Mapping>> {
    if let Some(found) = read_maps(pid, is_wanted)? {
        return Ok(found);
    }
    // A kernel thread has no memory, and neither has a first thread that left before the others.
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
    let mut others = threads.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let found = others.find(|tid| *tid != pid).map(|tid| read_maps(tid, is_wanted)).transpose()?;
    Ok(found.flatten().unwrap_or_default())
}

/// `None` if the task has no mappings at all. Lines are split here because a scan reads every
/// line on the host, and because procfs gives up on the whole file at a path that is not UTF-8.
fn read_maps(
    task: i32,
    is_wanted: &impl Fn(u64, &[u8]) -> bool,
) -> io::Result<Option<Vec<Mapping>>> {
    let mut maps = BufReader::new(File::open(format!("/proc/{task}/maps"))?.take(MAX_MAPS_BYTES));
    if maps.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let (mut found, mut line) = (Vec::new(), Vec::new());
    while found.len() < MAX_MATCHES && maps.read_until(b'\n', &mut line)? > 0 {
        if let Some((inode, path)) =
            code_file(&line).filter(|(inode, path)| is_wanted(*inode, path))
            && inode != 0
            && let Ok(parsed) = MemoryMaps::from_buf_read(String::from_utf8_lossy(&line).as_bytes())
        {
            found.extend(parsed.iter().map(|map| Mapping {
                task,
                range: map.address,
                path: path.to_vec(),
            }));
        }
        line.clear();
    }
    Ok(Some(found))
}

/// The inode number and path in a line of /proc/PID/maps, if it describes code.
fn code_file(line: &[u8]) -> Option<(u64, &[u8])> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    fields.nth(1).filter(|permissions| permissions.contains(&b'x'))?;
    let inode = str::from_utf8(fields.nth(2)?).ok()?.parse().ok()?;
    Some((inode, fields.next()?.trim_ascii()))
}

/// Where in the agent's own executable the code at this address lies.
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
        assert_eq!(code_file(line), Some((42, &b"/cuda compat/\xff/libcuda.so.1 (deleted)"[..])));
        assert_eq!(code_file(b"7f00-7f10 r--p 00000000 fe:00 42       /libcuda.so.1\n"), None);
    }
}
