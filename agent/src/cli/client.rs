//! How a command reaches a running agent's control socket.

use std::ffi::OsString;
use std::io::{BufRead as _, BufReader, ErrorKind, Read as _, Write as _};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow, ensure};

use crate::config;
use crate::server::control::{Answer, Request, SETTLE_LIMIT, SOCKET};

#[derive(clap::Args)]
pub struct Connection {
    /// The agent's --runtime-dir [default: from its variable or file, or /run/warpwatch]
    #[arg(long, value_name = "DIR")]
    runtime_dir: Option<PathBuf>,

    /// The agent's configuration file, for its runtime-dir
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Connection {
    fn socket(&self) -> Result<PathBuf> {
        if let Some(folder) = &self.runtime_dir {
            return Ok(folder.join(SOCKET));
        }
        let flags = self.config.iter().flat_map(|file| [OsString::from("--config"), file.into()]);
        let options = config::resolve(&flags.collect::<Vec<_>>(), |name| std::env::var_os(name))?;
        Ok(options.runtime_dir.join(SOCKET))
    }

    pub fn to(runtime_dir: PathBuf) -> Self {
        Self { runtime_dir: Some(runtime_dir), config: None }
    }

    /// Returns once the agent has done it.
    pub fn ask(&self, request: &Request) -> Result<Vec<u8>> {
        let path = self.socket()?;
        let mut stream = UnixStream::connect(&path).map_err(|error| {
            let hint = match error.kind() {
                ErrorKind::PermissionDenied => "this needs root",
                _ => "is the agent running, with this --runtime-dir? Start it with `warpwatch run`, or `systemctl start warpwatch`",
            };
            anyhow!("cannot connect to {}: {error}; {hint}", path.display())
        })?;
        stream.set_read_timeout(Some(SETTLE_LIMIT + SETTLE_LIMIT / 10))?;
        stream
            .write_all((serde_json::to_string(request)? + "\n").as_bytes())
            .context("the agent hung up")?;
        let mut line = String::new();
        let mut stream = BufReader::new(stream);
        stream.read_line(&mut line).context("the agent did not answer")?;
        ensure!(!line.is_empty(), "the agent stopped before it answered");
        let answer: Answer = serde_json::from_str(&line)?;
        let mut body = vec![0; answer.bytes];
        stream.read_exact(&mut body).context("the agent's answer was cut short")?;
        answer.error.map_or(Ok(body), |error| Err(anyhow!(error)))
    }
}
