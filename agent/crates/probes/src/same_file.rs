//! Decides whether two open files are the same file to the kernel's uprobes.
//!
//! A uprobe belongs to the inode that holds the data. `stat` cannot name that inode: every
//! overlay mount gives one file another device number, and a copy-up keeps the old numbers for a
//! new file. But one inode has one page cache, so two files are one exactly when their first
//! pages are the same page of memory.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt as _;

use procfs::process::{PageInfo, Process};
use rustix::fs::Statx;

use crate::raw::MappedPage;

/// The attributes of a file that change when its contents do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileVersion {
    pub inode: u64,
    size: u64,
    /// The time of the last write, in seconds and nanoseconds.
    modified: (i64, i64),
}

impl From<&Metadata> for FileVersion {
    fn from(file: &Metadata) -> Self {
        Self { inode: file.ino(), size: file.size(), modified: (file.mtime(), file.mtime_nsec()) }
    }
}

impl From<&Statx> for FileVersion {
    fn from(file: &Statx) -> Self {
        let modified = (file.stx_mtime.tv_sec, file.stx_mtime.tv_nsec.into());
        Self { inode: file.stx_ino, size: file.stx_size, modified }
    }
}

impl FileVersion {
    pub fn of(file: &File) -> Option<Self> {
        file.metadata().ok().as_ref().map(Self::from)
    }
}

pub fn is_same_file(a: &File, b: &File) -> bool {
    let (Some(first), Some(second)) = (FileVersion::of(a), FileVersion::of(b)) else {
        return false;
    };
    // Page numbers are shown only with CAP_SYS_ADMIN. Without them, equal versions have to do.
    first.size == second.size && share_first_page(a, b).unwrap_or(first == second)
}

fn share_first_page(a: &File, b: &File) -> Option<bool> {
    let mut pagemap = Process::myself().ok()?.pagemap().ok()?;
    let mut frame = |page: &MappedPage| match pagemap
        .get_info((page.address() / procfs::page_size()) as usize)
    {
        Ok(PageInfo::MemoryPage(flags)) => {
            Some(flags.get_page_frame_number().0).filter(|frame| *frame != 0)
        }
        _ => None,
    };
    // The kernel may move or drop a page at any time, so the first is read before and after.
    (0..3).find_map(|_| {
        let (a, b) = (MappedPage::of(a).ok()?, MappedPage::of(b).ok()?);
        let (before, other, after) = (frame(&a)?, frame(&b)?, frame(&a)?);
        (before == after).then_some(before == other)
    })
}
