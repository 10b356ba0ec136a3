//! `--textfile`: the Prometheus page in a file, for node_exporter's textfile collector.

use std::fs::{self, File, Permissions};
use std::io::{self, Write as _};
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{Format, render};
use crate::engine::{Delivered, Export, Input};
use crate::pipeline::{Inbox, Reporter};
use crate::source::{Source, Status};
use crate::text;

pub fn start(path: PathBuf, interval: Duration, inbox: Inbox) -> io::Result<()> {
    let run = move || {
        let mut reporter = Reporter::new(Source::Textfile, &inbox);
        let endpoint = text::label(path.as_os_str().as_encoded_bytes());
        inbox.wait_until_ready();
        while let Some(snapshot) = inbox.blocking_snapshot() {
            let began = Instant::now();
            let outcome = render(&snapshot, Format::Prometheus).and_then(|(page, size)| {
                replace(&path, &page)?;
                Ok(Delivered { took: began.elapsed(), ..size })
            });
            drop(snapshot);
            reporter.report(match &outcome {
                Ok(_) => Status::healthy(format!("writing {endpoint}")),
                Err(error) => {
                    Status::failed("write_failed", format!("cannot write {endpoint}: {error}"))
                }
            });
            let (endpoint, delivered) = (endpoint.clone(), outcome.ok());
            inbox.send(Input::Export(Export { exporter: "textfile", endpoint, delivered }));
            std::thread::sleep(interval);
        }
    };
    std::thread::Builder::new().name("textfile".into()).spawn(run).map(drop)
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
