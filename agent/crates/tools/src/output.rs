//! A file that a command writes. It is opened before the work, so that a bad path loses nothing, and
//! replaces the old file only once it is whole.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};

pub struct Output {
    pub path: PathBuf,
    file: File,
    /// `None` for a link, a pipe or a device, which is written through.
    staged: Option<PathBuf>,
}

impl Output {
    pub fn create(path: &Path) -> Result<Self> {
        let is_special = path.symlink_metadata().is_ok_and(|found| !found.is_file());
        let staged =
            (!is_special).then(|| path.with_added_extension(format!("{}.tmp", std::process::id())));
        let file = match &staged {
            Some(staged) => File::create_new(staged),
            None => File::options().write(true).create(true).truncate(false).open(path),
        };
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path: path.to_owned(), file, staged })
    }

    /// Whether it is a file, beside which others can be put.
    pub fn is_regular(&self) -> bool {
        let is_descriptor = self.path.starts_with("/dev") || self.path.starts_with("/proc");
        self.staged.is_some() || (self.path.is_file() && !is_descriptor)
    }

    pub fn write(&self, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let write = || {
            // Only a link to a file can be emptied, or needs to be.
            let _ = self.file.set_len(0);
            let mut buffered = BufWriter::new(&self.file);
            fill(&mut buffered)?;
            buffered.flush()?;
            if let Some(staged) = &self.staged {
                self.file.sync_all()?;
                fs::rename(staged, &self.path)?;
            }
            anyhow::Ok(())
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.staged.iter().for_each(|staged| drop(fs::remove_file(staged)));
    }
}
