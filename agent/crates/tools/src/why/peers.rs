//! Asks other hosts' agents for their reports, all at once. A peer that fails or hangs costs only
//! its own part of the answer.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use base64::Engine as _;
use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, HOST};
use hyper::{Request, StatusCode, Uri};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsConnector;
use warpwatch_model::explanation::{GatheredReports, UnansweredPeer};
use warpwatch_model::host_report::HOST_REPORT_ROUTE;
use warpwatch_model::text;
use warpwatch_runtime::http_client::{self, MAX_REPLY_BYTES};
use warpwatch_runtime::tls::{self, ClientFiles, PemFile};

use super::saved;
use crate::{config_file, flag_values};

const DEFAULT_PORT: u16 = 9477;

const HEADING: &str = "Asking other hosts";

#[derive(clap::Args)]
pub struct PeerFlags {
    /// Also ask the agent at this address; can be repeated, or be a list with commas
    ///
    /// That agent has to --listen on an address that this host can reach. The port is 9477 unless
    /// you give one. Put https:// in front for TLS. If a name has several addresses, all of them
    /// are asked.
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', value_parser = parse_peer, help_heading = HEADING)]
    peer: Vec<Peer>,

    /// Wait this long for the peers to answer
    #[arg(long, value_name = "TIME", default_value = "6s", value_parser = flag_values::interval, help_heading = HEADING)]
    peer_timeout: Duration,

    /// Log in to the peers with this user name
    #[arg(long, value_name = "NAME", requires = "peer_password_file", help_heading = HEADING)]
    peer_user: Option<String>,

    /// Read the password of --peer-user from this file
    #[arg(long, value_name = "FILE", requires = "peer_user", help_heading = HEADING)]
    peer_password_file: Option<PathBuf>,

    /// Trust the certificate authority in this file [default: the host's authorities]
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    peer_ca: Option<PathBuf>,

    /// Show the client certificate in this file to peers that ask for one
    #[arg(long, value_name = "FILE", requires = "peer_key", help_heading = HEADING)]
    peer_certificate: Option<PathBuf>,

    /// Read the private key of --peer-certificate from this file
    #[arg(long, value_name = "FILE", requires = "peer_certificate", help_heading = HEADING)]
    peer_key: Option<PathBuf>,
}

impl PeerFlags {
    pub fn is_empty(&self) -> bool {
        self.peer.is_empty()
    }

    fn tls_connector(&self) -> Result<TlsConnector> {
        fn file<'a>(setting: &'a str, path: &'a Option<PathBuf>) -> Option<PemFile<'a>> {
            Some(PemFile { setting, path: path.as_deref()? })
        }
        let config = tls::client_config(&ClientFiles {
            authorities: file("--peer-ca", &self.peer_ca),
            authorities_setting: "--peer-ca",
            certificate_and_key: file("--peer-certificate", &self.peer_certificate)
                .zip(file("--peer-key", &self.peer_key)),
        })?;
        Ok(Arc::new(config).into())
    }

    fn authorization(&self) -> Result<Option<String>> {
        let Some((user, path)) = self.peer_user.as_ref().zip(self.peer_password_file.as_ref())
        else {
            return Ok(None);
        };
        let password = config_file::read_text(path)
            .with_context(|| format!("--peer-password-file: cannot read {}", path.display()))?;
        let credentials = format!("{user}:{}", password.trim_end_matches(['\r', '\n']));
        Ok(Some(format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(credentials))))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Peer {
    /// An IPv6 address has its brackets.
    host: String,
    port: u16,
    uses_tls: bool,
}

impl Peer {
    fn bare_host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    fn authority(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }
}

fn parse_peer(value: &str) -> Result<Peer, &'static str> {
    let parse = || {
        let url: Uri = value.trim().parse().ok()?;
        let (authority, host) = (url.authority()?.as_str(), url.host()?);
        let port = match authority.strip_prefix(host)? {
            "" => DEFAULT_PORT,
            port => port.strip_prefix(':')?.parse().ok()?,
        };
        let uses_tls = url.scheme_str() == Some("https");
        let is_plain = matches!(url.scheme_str(), None | Some("http"));
        (!host.is_empty() && (uses_tls || is_plain) && matches!(url.path(), "" | "/"))
            .then(|| Peer { host: host.to_owned(), port, uses_tls })
    };
    parse().ok_or("expected a host and a port, such as node-1:9477 or https://[fd00::1]:9477")
}

/// What every request needs.
#[derive(Clone)]
struct Credentials {
    tls: Option<TlsConnector>,
    authorization: Option<String>,
}

pub struct Peers {
    list: BTreeSet<Peer>,
    timeout: Duration,
    credentials: Credentials,
}

impl Peers {
    /// Reads the files that the flags name, so that a mistake in them shows before anyone is asked.
    pub fn new(flags: &PeerFlags) -> Result<Self> {
        let uses_tls = flags.peer.iter().any(|peer| peer.uses_tls);
        let has_tls_files = flags.peer_ca.is_some() || flags.peer_certificate.is_some();
        ensure!(
            uses_tls || !has_tls_files,
            "--peer-ca and --peer-certificate need a --peer that starts with https://"
        );
        let credentials = Credentials {
            tls: uses_tls.then(|| flags.tls_connector()).transpose()?,
            authorization: flags.authorization()?,
        };
        Ok(Self {
            list: flags.peer.iter().cloned().collect(),
            timeout: flags.peer_timeout,
            credentials,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn ask_all(&self) -> Result<GatheredReports> {
        // Each peer takes a descriptor, and the usual limit is 1,024.
        warpwatch_runtime::sys::raise_descriptor_limit();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let answers = runtime.block_on(async {
            let deadline = Instant::now() + self.timeout;
            let ask =
                |peer: &Peer| ask_every_address(peer.clone(), self.credentials.clone(), deadline);
            self.list.iter().map(ask).collect::<JoinSet<_>>().join_all().await
        });
        // A lookup of a name that hangs cannot be cancelled.
        runtime.shutdown_background();

        // Parsing comes last, so that its time does not count against the peers.
        let mut gathered = GatheredReports::default();
        for (peer, body) in answers.into_iter().flatten() {
            let parse = |body: Bytes| {
                saved::parse(&body, &mut gathered)
                    .context("its answer is not a warpwatch agent's report")
            };
            if let Err(error) = body.and_then(parse) {
                gathered.unanswered.push(UnansweredPeer { peer, error: format!("{error:#}") });
            }
        }
        Ok(gathered)
    }
}

/// Returns the name and the answer of each address.
async fn ask_every_address(
    peer: Peer,
    credentials: Credentials,
    deadline: Instant,
) -> Vec<(String, Result<Bytes>)> {
    let lookup = timeout_at(deadline, tokio::net::lookup_host((peer.bare_host(), peer.port))).await;
    let addresses = match lookup.ok().context("looking up its name took too long") {
        Ok(Ok(addresses)) => BTreeSet::from_iter(addresses),
        Ok(Err(error)) => return vec![(peer.authority(), Err(error.into()))],
        Err(error) => return vec![(peer.authority(), Err(error))],
    };
    let ask_one = |address: SocketAddr| {
        let (peer, credentials) = (peer.clone(), credentials.clone());
        async move {
            let answer = timeout_at(deadline, ask(&peer, address, credentials)).await;
            let name = match peer.authority() {
                name if name == address.to_string() => name,
                name => format!("{name} ({})", address.ip()),
            };
            (name, answer.ok().context("it did not answer within --peer-timeout").flatten())
        }
    };
    addresses.into_iter().map(ask_one).collect::<JoinSet<_>>().join_all().await
}

async fn ask(peer: &Peer, address: SocketAddr, credentials: Credentials) -> Result<Bytes> {
    let mut request = Request::get(HOST_REPORT_ROUTE).header(HOST, peer.authority());
    if let Some(authorization) = credentials.authorization {
        request = request.header(AUTHORIZATION, authorization);
    }
    let request = request.body(Default::default())?;
    let stream = TcpStream::connect(address).await?;
    let reply = match credentials.tls.filter(|_| peer.uses_tls) {
        Some(tls) => {
            let stream = tls.connect(peer.bare_host().to_owned().try_into()?, stream).await?;
            http_client::exchange(stream, request, MAX_REPLY_BYTES).await?
        }
        None => http_client::exchange(stream, request, MAX_REPLY_BYTES).await.context(
            "it gave no complete HTTP answer; if it uses TLS, put https:// in front of its \
                 address",
        )?,
    };
    match reply.status {
        StatusCode::OK => Ok(reply.body),
        StatusCode::UNAUTHORIZED => {
            bail!("it needs the right --peer-user and --peer-password-file")
        }
        StatusCode::NOT_FOUND => {
            bail!("it does not serve {HOST_REPORT_ROUTE}, so it may be an older agent")
        }
        status => bail!("it answered {status}: {}", text::label(reply.body.trim_ascii())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_is_a_host_with_perhaps_a_scheme_and_a_port() {
        let parsed = |text| parse_peer(text).ok().map(|peer| (peer.authority(), peer.uses_tls));
        assert_eq!(parsed("node-1"), Some(("node-1:9477".into(), false)));
        assert_eq!(parsed(" http://10.0.0.1:80/"), Some(("10.0.0.1:80".into(), false)));
        assert_eq!(parsed("https://[fd00::1]:1"), Some(("[fd00::1]:1".into(), true)));
        for wrong in ["", ":9477", "a:", "a:99999", "ftp://a", "http://a/metrics", "me:secret@a:1"]
        {
            assert_eq!(parsed(wrong), None, "{wrong}");
        }
    }
}
