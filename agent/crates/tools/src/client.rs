//! How a command reaches a running agent.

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
use warpwatch_model::control::{CONTROL_SOCKET, SETTLE_LIMIT};
use warpwatch_model::text;
use warpwatch_runtime::http_client::{self, Reply};

use crate::config_file::{self, DEFAULT_LISTEN, DEFAULT_RUNTIME_DIR};
use crate::flag_values;

const MAX_REPLY_BYTES: usize = 1 << 30;
const READ_LIMIT: Duration = Duration::from_secs(10);
const HOW_TO_START: &str = "Start it with `warpwatch run`, or `systemctl start warpwatch`";

#[derive(clap::Args)]
pub struct Connection {
    /// The agent's --runtime-dir [default: from its variable or file, or /run/warpwatch]
    #[arg(long, value_name = "DIR")]
    runtime_dir: Option<PathBuf>,

    /// The agent's configuration file, for its runtime-dir
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// For the commands that only read, which the HTTP port can serve too.
#[derive(clap::Args)]
pub struct Viewer {
    /// Ask the agent at this HTTP address, which needs no root [default: its socket, or without
    /// root its --listen]
    #[arg(long, value_name = "HOST:PORT")]
    address: Option<String>,

    #[command(flatten)]
    agent: Connection,
}

pub enum Agent {
    Socket(PathBuf),
    Port(String),
}

impl Connection {
    pub fn socket(&self, name: &str) -> Result<PathBuf> {
        let folder = match &self.runtime_dir {
            Some(folder) => folder.clone(),
            None => config_file::setting("runtime-dir", self.config.as_deref())?
                .unwrap_or(DEFAULT_RUNTIME_DIR.into())
                .into(),
        };
        Ok(folder.join(name))
    }

    fn listen(&self) -> Result<SocketAddr> {
        let value = config_file::setting("listen", self.config.as_deref())?
            .unwrap_or(DEFAULT_LISTEN.into());
        flag_values::address(&value.to_string_lossy()).map_err(|why| anyhow!("listen: {why}"))
    }

    pub fn control(&self) -> Result<Agent> {
        self.socket(CONTROL_SOCKET).map(Agent::Socket)
    }
}

impl Viewer {
    pub fn agent(&self) -> Result<Agent> {
        if let Some(address) = &self.address {
            return Ok(Agent::Port(
                address.trim_start_matches("http://").trim_end_matches('/').to_owned(),
            ));
        }
        let socket = self.agent.socket(CONTROL_SOCKET)?;
        let is_denied = rustix::fs::access(&socket, rustix::fs::Access::WRITE_OK)
            == Err(rustix::io::Errno::ACCESS);
        if !is_denied || self.agent.runtime_dir.is_some() {
            return Ok(Agent::Socket(socket));
        }
        let listen = self.agent.listen()?;
        let host =
            if listen.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { listen.ip() };
        Ok(Agent::Port(SocketAddr::new(host, listen.port()).to_string()))
    }
}

impl Agent {
    pub fn exchange(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Reply> {
        let limit = if method == Method::GET { READ_LIMIT } else { SETTLE_LIMIT + READ_LIMIT };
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
                            ErrorKind::PermissionDenied => "this needs root".to_owned(),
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
                    reply.with_context(|| format!("{address} gave no plain HTTP answer; with TLS, run this as root on that host"))
                }
            };
            anyhow::Ok(reply?)
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime
            .block_on(async { tokio::time::timeout(limit, exchange).await })
            .ok()
            .context("the agent does not answer")?
    }

    fn ask(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Bytes> {
        let reply = self.exchange(method, path, body)?;
        if reply.status.is_success() {
            return Ok(reply.body);
        }
        match serde_json::from_slice::<serde_json::Value>(&reply.body)
            .ok()
            .as_ref()
            .and_then(|body| body["error"].as_str())
        {
            Some(error) => bail!("{}", text::long_name(error.as_bytes())),
            None => bail!(
                "the agent answered {}: {}",
                reply.status,
                text::label(reply.body.trim_ascii())
            ),
        }
    }

    pub fn get(&self, path: &str) -> Result<Bytes> {
        self.ask(Method::GET, path, Vec::new())
    }

    /// Returns once the agent has done it.
    pub fn post(&self, path: &str, order: &impl Serialize) -> Result<Bytes> {
        self.ask(Method::POST, path, serde_json::to_vec(order)?)
    }

    pub fn call<T: DeserializeOwned>(&self, path: &str, order: &impl Serialize) -> Result<T> {
        Ok(serde_json::from_slice(&self.post(path, order)?)?)
    }
}
