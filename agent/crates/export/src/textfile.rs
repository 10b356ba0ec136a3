//! `--textfile`: the Prometheus page in a file, for node_exporter's textfile collector.

use std::fs::{File, Permissions};
use std::io::{self, Write as _};
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use warpwatch_model::exports::ExportSize;
use warpwatch_model::snapshot::Snapshot;
use warpwatch_model::source::{Source, SourceStatus};
use warpwatch_model::text;

use crate::exporter::Exporter;
use crate::render::{Format, render};

pub struct TextfileExporter {
    pub path: PathBuf,
    pub interval: Duration,
}

impl Exporter for TextfileExporter {
    const SOURCE: Source = Source::new("textfile");

    fn endpoint(&self) -> String {
        text::label(self.path.as_os_str().as_encoded_bytes())
    }

    fn longest_delivery(&self) -> Duration {
        Duration::from_secs(60)
    }

    fn deliver(
        &mut self,
        snapshot: Snapshot,
        _: &dyn Fn(SourceStatus),
    ) -> Result<ExportSize, SourceStatus> {
        let written = render(&snapshot, Format::Prometheus).and_then(|(page, size)| {
            replace(&self.path, &page)?;
            Ok(size)
        });
        written.map_err(|error| {
            SourceStatus::failed(
                "write_failed",
                format!("cannot write {}: {error}", self.endpoint()),
            )
        })
    }

    fn healthy(&self) -> SourceStatus {
        SourceStatus::healthy(format!("writing {}", self.endpoint()))
    }

    fn wait_after(&self, _took: Duration) -> Duration {
        self.interval
    }
}

/// Replaces the file atomically: a reader sees the old file or the new one, whatever goes wrong.
fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    // The temporary name is random, so it does not end in .prom, which node_exporter would read.
    // `create_new` follows no link that another user has put in the folder. Unlike `tempfile_in`,
    // it keeps the random name out of errors, so a lasting failure has one status and one log line.
    let folder = path.parent().unwrap_or(path);
    let mut staged = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    staged.as_file().set_permissions(Permissions::from_mode(0o644))?;
    staged.as_file_mut().write_all(contents)?;
    staged.as_file().sync_all()?;
    staged.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_link_is_replaced_by_a_readable_file_and_not_followed() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let [path, target] = ["gpu.prom", "target"].map(|name| folder.path().join(name));
        fs::write(&target, "untouched")?;
        std::os::unix::fs::symlink(&target, &path)?;
        replace(&path, b"page")?;
        assert_eq!(fs::read(&target)?, b"untouched");
        assert_eq!(fs::read(&path)?, b"page");
        assert_eq!(path.symlink_metadata()?.permissions().mode() & 0o777, 0o644);
        Ok(())
    }

    #[test]
    fn a_failure_leaves_nothing_behind_and_reads_the_same_each_time() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        fs::create_dir(folder.path().join("folder.prom"))?;
        for name in ["folder.prom", "missing/gpu.prom"] {
            let error = || replace(&folder.path().join(name), b"page").unwrap_err().to_string();
            assert_eq!(error(), error());
        }
        assert_eq!(fs::read_dir(folder.path())?.count(), 1);
        Ok(())
    }
}
