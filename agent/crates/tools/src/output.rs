//! A file that a command writes. It is opened before the work, so that a bad path loses nothing, and
//! it replaces the old file only once it is complete.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use tempfile::TempPath;

pub struct OutputFile {
    pub path: PathBuf,
    file: File,
    /// The file's name until it is complete. A link, a pipe or a device has none, since it is
    /// written through and not replaced.
    temporary: Option<TempPath>,
}

impl OutputFile {
    pub fn create(path: &Path) -> Result<Self> {
        Self::open(path).with_context(|| format!("cannot write {}", path.display()))
    }

    fn open(path: &Path) -> io::Result<Self> {
        if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file()) {
            let file = File::options().write(true).create(true).truncate(false).open(path)?;
            return Ok(Self { path: path.to_owned(), file, temporary: None });
        }
        // `create_new` leaves the mode to the umask, where tempfile by itself would choose 0600.
        let (file, temporary) = tempfile::Builder::new()
            .make_in(path.parent().unwrap_or(path), |name| File::create_new(name))?
            .into_parts();
        Ok(Self { path: path.to_owned(), file, temporary: Some(temporary) })
    }

    /// Whether it is an ordinary file, beside which others can be put.
    pub fn is_regular(&self) -> bool {
        let is_descriptor = self.path.starts_with("/dev") || self.path.starts_with("/proc");
        self.temporary.is_some() || (self.path.is_file() && !is_descriptor)
    }

    pub fn write(self, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let write = || {
            // This empties a file behind a link. It fails on a pipe or a device, which is harmless.
            let _ = self.file.set_len(0);
            let mut buffered = BufWriter::new(&self.file);
            fill(&mut buffered)?;
            buffered.flush()?;
            if let Some(temporary) = self.temporary {
                self.file.sync_all()?;
                temporary.persist(&self.path).map_err(|failure| failure.error)?;
            }
            anyhow::Ok(())
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn write(path: &Path, text: &str) -> Result<()> {
        OutputFile::create(path)?.write(|file| Ok(file.write_all(text.as_bytes())?))
    }

    #[test]
    fn a_file_has_the_usual_mode_and_survives_a_failed_write() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let [path, usual] = ["out", "usual"].map(|name| folder.path().join(name));
        fs::write(&usual, "")?;
        write(&path, "old")?;
        assert_eq!(path.metadata()?.permissions(), usual.metadata()?.permissions());
        assert!(OutputFile::create(&path)?.write(|_| anyhow::bail!("no")).is_err());
        assert_eq!(fs::read_to_string(&path)?, "old");
        assert_eq!(fs::read_dir(&folder)?.count(), 2);
        Ok(())
    }

    #[test]
    fn a_link_is_written_through() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let [link, target] = ["link", "target"].map(|name| folder.path().join(name));
        fs::write(&target, "longer")?;
        std::os::unix::fs::symlink(&target, &link)?;
        write(&link, "new")?;
        assert!(link.is_symlink() && fs::read_to_string(&target)? == "new");
        Ok(())
    }
}
