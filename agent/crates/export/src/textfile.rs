//! `--textfile`: the Prometheus page in a file, for node_exporter's textfile collector.

use std::fs::{self, File, Permissions};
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

/// A reader sees the old file or the new one, whatever goes wrong.
fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    // The collector reads only names that end in .prom. Two agents may overlap at a restart.
    let staged = path.with_added_extension(format!("{}.tmp", std::process::id()));
    let write = || {
        // Others may be able to write to the folder, so a link that is there is not followed.
        let _ = fs::remove_file(&staged);
        let mut file = File::create_new(&staged)?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        file.write_all(contents)?;
        file.sync_all()?;
        fs::rename(&staged, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&staged)))
}
