//! A real Prometheus on loopback.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, ensure};

use crate::free_address::free_address;
use crate::process::Process;
use crate::wait::eventually;

pub struct Prometheus {
    _process: Process,
    url: String,
    promtool: PathBuf,
    log: PathBuf,
}

impl Prometheus {
    /// `programs` has prometheus and promtool. Files that `config` names are in `folder`.
    pub fn start(programs: &Path, folder: &Path, config: &str) -> Result<Self> {
        let (address, log) = (free_address()?, folder.join("prometheus.log"));
        std::fs::write(folder.join("prometheus.yml"), config)?;
        let mut server = Command::new(programs.join("prometheus"));
        server
            .current_dir(folder)
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        server.arg(format!("--web.listen-address={address}")).stderr(File::create(&log)?);
        let (url, promtool) = (format!("http://{address}"), programs.join("promtool"));
        Ok(Self { _process: Process::spawn(&mut server)?, url, promtool, log })
    }

    /// Runs an instant query. The answer has one line for each series, such as `{hostname="a"} =>
    /// 61`.
    pub fn query(&self, query: &str) -> Result<String> {
        let output =
            Command::new(&self.promtool).args(["query", "instant", &self.url, query]).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8(output.stdout)?;
        let mut lines: Vec<_> =
            text.lines().filter_map(|line| Some(line.rsplit_once(" @[")?.0)).collect();
        lines.sort_unstable();
        Ok(lines.join("\n"))
    }

    pub fn await_answer(&self, query: &str, is_right: impl Fn(&str) -> bool) -> Result<()> {
        let ask = || {
            let answer = self.query(query)?;
            ensure!(is_right(&answer), "it gives {answer:?}");
            Ok(())
        };
        eventually(ask).with_context(|| {
            format!("{}\n{query}", std::fs::read_to_string(&self.log).unwrap_or_default())
        })
    }
}
