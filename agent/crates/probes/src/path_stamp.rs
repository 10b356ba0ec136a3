//! Tells with one `stat` whether a path may lead to another file than it did.

use std::os::unix::fs::MetadataExt as _;
use std::path::Path;

/// Equal stamps mean that the file was not replaced, written to or mounted over. An overlay's
/// copy-up keeps the device and inode numbers, but it gives the copy a new change time.
#[derive(Debug, PartialEq, Eq)]
pub struct PathStamp {
    device: u64,
    inode: u64,
    size: u64,
    /// The time of the inode's last change, in seconds and nanoseconds. No program can set it back.
    changed: (i64, i64),
}

impl PathStamp {
    /// Returns `None` if the path leads nowhere.
    pub fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        let changed = (file.ctime(), file.ctime_nsec());
        Some(Self { device: file.dev(), inode: file.ino(), size: file.size(), changed })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_survives_a_read_and_not_a_replacement() -> std::io::Result<()> {
        let folder = tempfile::tempdir()?;
        let [library, upgrade] = ["library", "upgrade"].map(|name| folder.path().join(name));
        assert_eq!(PathStamp::of(&library), None);
        std::fs::write(&library, "old")?;
        let stamp = PathStamp::of(&library);
        std::fs::read(&library)?;
        assert_eq!(PathStamp::of(&library), stamp);
        std::fs::write(&upgrade, "new")?;
        std::fs::rename(&upgrade, &library)?;
        assert_ne!(PathStamp::of(&library), stamp);
        Ok(())
    }
}
