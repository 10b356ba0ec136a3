//! Holds a library open for as long as it has probes, without blocking an unmount.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Result, ensure};
use rustix::fs::{Mode, OFlags};
use rustix::mount::OpenTreeFlags;
use warpwatch_runtime::sys;

use crate::raw;
use crate::same_file::is_same_file;

/// Opens a path only if it is a regular file: opening a device or a FIFO can block, or worse.
pub fn open_regular(path: &Path) -> Result<File> {
    let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let handle = File::from(handle.map_err(io::Error::from)?);
    ensure!(handle.metadata()?.is_file(), "it is not a regular file");
    // Without this flag, a lease that the file's owner holds would make the open wait.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let file = rustix::fs::open(sys::descriptor_path(&handle), flags, Mode::empty());
    Ok(file.map_err(io::Error::from)?.into())
}

/// A breakpoint goes into whatever is at its offset, so a job that maps a file which was
/// overwritten in place can crash. A lease makes the writer wait until the probes are off.
pub struct LeasedFile {
    pub file: File,
    /// Not every file system has leases.
    has_lease: bool,
}

impl LeasedFile {
    /// Returns `None` if someone has the file open for writing.
    pub fn new(file: File) -> Option<Self> {
        let file = through_private_mount(&file).unwrap_or(file);
        match raw::take_lease(&file) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                log::warn!(
                    "without CAP_LEASE, a library that is overwritten in place can crash its jobs"
                );
                Some(Self { file, has_lease: false })
            }
            lease => Some(Self { file, has_lease: lease.is_ok() }),
        }
    }

    pub fn has_waiting_writer(&mut self) -> bool {
        if !self.has_lease || raw::is_lease_intact(&self.file) {
            return false;
        }
        // Some programs, like touch, break the lease without waiting. It can then be taken anew.
        if raw::take_lease(&self.file).is_err() {
            return true;
        }
        raw::give_up_lease(&self.file);
        raw::take_lease(&self.file).is_err()
    }
}

/// Opens the same file through a mount of the agent's own, so that the mount it was found on can
/// still be unmounted. This fails for a mount in another namespace, but an unmount on the host does
/// not wait for such a mount.
fn through_private_mount(file: &File) -> Option<File> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    let mount = rustix::mount::open_tree(file, "", flags).ok()?;
    open_regular(&sys::descriptor_path(&mount)).ok().filter(|reopened| is_same_file(reopened, file))
}
