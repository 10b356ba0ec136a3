//! Finds a running agent, and sends it HTTP requests over a Unix socket or its port.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use hyper::body::Bytes;
use hyper::{Method, Request};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::{TcpStream, UnixStream};
use warpwatch_model::control::{CONTROL_SOCKET, ErrorAnswer, SETTLE_LIMIT};
use warpwatch_model::text;
use warpwatch_runtime::http_client::{self, Reply};

use crate::config_file::{self, DEFAULT_LISTEN, DEFAULT_RUNTIME_DIR};
use crate::flag_values;

const MAX_REPLY_BYTES: usize = 1 << 30;
/// The timeout for a request that the agent can answer at once.
pub const QUICK_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout for a request that may wait for probes to be attached or removed.
pub const SLOW_TIMEOUT: Duration = SETTLE_LIMIT.saturating_add(QUICK_TIMEOUT);
const HOW_TO_START: &str = "Start it with `warpwatch run`, or `systemctl start warpwatch`";

const HEADING: &str = "Finding the agent";

#[derive(clap::Args)]
pub struct AgentFlags {
    /// Look for the agent's socket in this folder [default: from the agent's variable or file, or
    /// /run/warpwatch]
    ///
    /// Give this option if the agent was started with --runtime-dir. Only root and the agent's own
    /// user may use the socket.
    #[arg(long, value_name = "DIR", help_heading = HEADING)]
    runtime_dir: Option<PathBuf>,

    /// Find the agent by the settings in this configuration file
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    config: Option<PathBuf>,
}

/// The commands that only read take these flags, since the HTTP port can serve them too.
#[derive(clap::Args)]
pub struct ReadOnlyAgentFlags {
    /// Ask the agent at this HTTP address, which needs no root [default: the agent's socket, or
    /// without root its --listen address]
    #[arg(long, value_name = "HOST:PORT", help_heading = HEADING)]
    address: Option<String>,

    #[command(flatten)]
    agent: AgentFlags,
}

/// Where a running agent is reached.
pub enum AgentClient {
    Socket(PathBuf),
    /// The HTTP port, as HOST:PORT.
    Port(String),
}

impl AgentFlags {
    /// Whether a flag says which agent is meant.
    pub fn is_named(&self) -> bool {
        self.runtime_dir.is_some() || self.config.is_some()
    }

    pub fn socket(&self, name: &str) -> Result<PathBuf> {
        let folder = match &self.runtime_dir {
            Some(folder) => folder.clone(),
            None => {
                let parse = |value: &OsStr| Ok(PathBuf::from(value));
                config_file::setting("runtime-dir", self.config.as_deref(), parse)?
                    .unwrap_or(DEFAULT_RUNTIME_DIR.into())
            }
        };
        Ok(folder.join(name))
    }

    fn listen(&self) -> Result<SocketAddr> {
        let parse = |value: &OsStr| flag_values::address(&value.to_string_lossy());
        match config_file::setting("listen", self.config.as_deref(), parse)? {
            Some(address) => Ok(address),
            None => Ok(DEFAULT_LISTEN.parse()?),
        }
    }

    pub fn control(&self) -> Result<AgentClient> {
        self.socket(CONTROL_SOCKET).map(AgentClient::Socket)
    }
}

impl ReadOnlyAgentFlags {
    /// Chooses the control socket, or the HTTP port if this user may not use the socket.
    pub fn agent(&self) -> Result<AgentClient> {
        if let Some(address) = &self.address {
            return Ok(AgentClient::Port(
                address.trim_start_matches("http://").trim_end_matches('/').to_owned(),
            ));
        }
        let socket = self.agent.socket(CONTROL_SOCKET)?;
        let is_denied = rustix::fs::access(&socket, rustix::fs::Access::WRITE_OK)
            == Err(rustix::io::Errno::ACCESS);
        if !is_denied || self.agent.runtime_dir.is_some() {
            return Ok(AgentClient::Socket(socket));
        }
        let listen = self.agent.listen()?;
        let host =
            if listen.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { listen.ip() };
        Ok(AgentClient::Port(SocketAddr::new(host, listen.port()).to_string()))
    }
}

impl AgentClient {
    /// Returns the reply whatever its status is.
    pub fn exchange(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
        timeout: Duration,
    ) -> Result<Reply> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header("host", "localhost")
            .body(body.into())?;
        let exchange = async {
            let reply = match self {
                Self::Socket(path) => {
                    let stream = UnixStream::connect(path).await.map_err(|error| {
                        let hint = match error.kind() {
                            ErrorKind::PermissionDenied => {
                                "this needs root, so run it with sudo".to_owned()
                            }
                            _ => format!(
                                "is the agent running, with this --runtime-dir? {HOW_TO_START}"
                            ),
                        };
                        anyhow!("cannot connect to {}: {error}; {hint}", path.display())
                    })?;
                    http_client::exchange(stream, request, MAX_REPLY_BYTES)
                        .await
                        .context("the agent stopped before it answered")
                }
                Self::Port(address) => {
                    let stream = TcpStream::connect(address).await.map_err(|error| {
                        anyhow!("cannot connect to {address}: {error}; is the agent running there? {HOW_TO_START}")
                    })?;
                    let reply = http_client::exchange(stream, request, MAX_REPLY_BYTES).await;
                    reply.with_context(|| {
                        format!(
                            "{address} gave no plain HTTP answer; if the agent uses TLS, run this \
                         command as root on its host"
                        )
                    })
                }
            };
            anyhow::Ok(reply?)
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime
            .block_on(async { tokio::time::timeout(timeout, exchange).await })
            .ok()
            .context("the agent does not answer; check that it is running, and read its log")?
    }

    pub fn get(&self, path: &str) -> Result<Bytes> {
        body_if_success(self.exchange(Method::GET, path, Vec::new(), QUICK_TIMEOUT)?)
    }

    /// Returns once the agent has carried out the request.
    pub fn post(&self, path: &str, request: &impl Serialize) -> Result<Bytes> {
        let body = serde_json::to_vec(request)?;
        body_if_success(self.exchange(Method::POST, path, body, SLOW_TIMEOUT)?)
    }

    /// Posts a request, and parses the answer as JSON.
    pub fn call<T: DeserializeOwned>(
        &self,
        path: &str,
        request: &impl Serialize,
        timeout: Duration,
    ) -> Result<T> {
        let reply = self.exchange(Method::POST, path, serde_json::to_vec(request)?, timeout)?;
        Ok(serde_json::from_slice(&body_if_success(reply)?)?)
    }
}

/// Turns a refusal into an error with the agent's own words, made safe for a terminal.
fn body_if_success(reply: Reply) -> Result<Bytes> {
    if reply.status.is_success() {
        return Ok(reply.body);
    }
    match serde_json::from_slice(&reply.body) {
        Ok(ErrorAnswer { error }) => bail!("{}", text::long_name(error.as_bytes())),
        Err(_) => {
            bail!("the agent answered {}: {}", reply.status, text::label(reply.body.trim_ascii()))
        }
    }
}
