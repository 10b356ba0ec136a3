//! Reads files under another root, such as the host's or a container's.

use std::fs::{File, ReadDir};
use std::io::{self, Read as _};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use warpwatch_runtime::sys;

/// No more than this many entries of one folder are listed.
const MAX_NAMES: usize = 65_536;

/// A folder inside which absolute links resolve as they would for a process rooted there.
pub struct RootDir(OwnedFd);

impl RootDir {
    const FLAGS: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

    pub fn open(path: &Path) -> Option<Self> {
        rustix::fs::open(path, Self::FLAGS, Mode::empty()).ok().map(Self)
    }

    /// Returns an `O_PATH` descriptor, so the file itself is not opened.
    pub fn resolve(&self, path: &Path) -> Option<OwnedFd> {
        match rustix::fs::openat2(&self.0, path, Self::FLAGS, Mode::empty(), ResolveFlags::IN_ROOT)
        {
            // `openat2` fails before Linux 5.6, under some seccomp filters, and in a race with a
            // rename anywhere on the host.
            Err(Errno::NOSYS | Errno::PERM | Errno::AGAIN) => {
                let relative = Path::new(".").join(path.strip_prefix("/").ok()?);
                rustix::fs::openat(&self.0, relative, Self::FLAGS, Mode::empty()).ok()
            }
            other => other.ok(),
        }
    }

    pub fn entries(&self) -> io::Result<ReadDir> {
        sys::descriptor_path(&self.0).read_dir()
    }

    /// Treats a folder under this root as a root of its own.
    pub fn subroot(&self, path: impl AsRef<Path>) -> Option<Self> {
        self.resolve(path.as_ref()).map(Self)
    }

    /// The path by which the agent reaches the file, with every link resolved.
    pub fn real_path(&self, path: &Path) -> Option<PathBuf> {
        std::fs::read_link(sys::descriptor_path(&self.resolve(path)?)).ok()
    }

    pub fn names_in(&self, folder: &Path) -> impl Iterator<Item = String> + use<> {
        let entries = self.subroot(folder).and_then(|folder| folder.entries().ok());
        let entries = entries.into_iter().flatten().flatten().take(MAX_NAMES);
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    }

    /// Reads up to `limit` bytes of a regular file. Opening anything else could block.
    pub fn read(&self, path: &Path, limit: u64) -> Option<String> {
        let handle = File::from(self.resolve(path)?);
        handle.metadata().ok().filter(|found| found.is_file())?;
        let mut bytes = Vec::new();
        File::open(sys::descriptor_path(&handle)).ok()?.take(limit).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}
