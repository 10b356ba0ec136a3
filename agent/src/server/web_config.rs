//! Reads `--web-config`, in the format of Prometheus's exporter-toolkit. A key that is not
//! implemented is refused, since ignoring one could leave the metrics more open than was meant.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, version};
use serde::Deserialize;
use warpwatch_tools::config_file::read_text;

/// The response headers that the file may set.
const ALLOWED_HEADERS: [&str; 5] = [
    "content-security-policy",
    "strict-transport-security",
    "x-content-type-options",
    "x-frame-options",
    "x-xss-protection",
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WebConfigFile {
    tls_server_config: Option<TlsSection>,
    http_server_config: Option<HttpSection>,
    basic_auth_users: Option<BTreeMap<String, String>>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
struct TlsSection {
    cert: Option<String>,
    cert_file: Option<PathBuf>,
    key: Option<String>,
    key_file: Option<PathBuf>,
    client_ca: Option<String>,
    client_ca_file: Option<PathBuf>,
    client_auth_type: ClientAuth,
    min_version: Option<TlsVersion>,
    max_version: Option<TlsVersion>,
}

/// The toolkit's other kinds are left out, because they take any certificate unchecked.
#[derive(Default, Deserialize, PartialEq)]
enum ClientAuth {
    #[default]
    NoClientCert,
    VerifyClientCertIfGiven,
    RequireAndVerifyClientCert,
}

#[derive(Clone, Copy, Deserialize, PartialEq, PartialOrd)]
#[serde(rename_all = "UPPERCASE")]
enum TlsVersion {
    Tls12,
    Tls13,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HttpSection {
    http2: bool,
    headers: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct WebConfig {
    pub tls: Option<Arc<ServerConfig>>,
    pub needs_client_certificates: bool,
    /// The bcrypt hash of each user's password, by the user's name.
    pub users: BTreeMap<String, String>,
    /// These are added to every response.
    pub headers: HeaderMap,
}

impl WebConfig {
    /// Whether a client has to prove who it is.
    pub fn authenticates(&self) -> bool {
        self.needs_client_certificates || !self.users.is_empty()
    }

    /// Stacks show tenants' code, so they are not served on a port that anyone can read.
    pub fn check_can_serve_stacks(&self) -> Result<()> {
        ensure!(
            self.authenticates(),
            "--serve-stacks needs a --web-config with basic_auth_users or RequireAndVerifyClientCert"
        );
        Ok(())
    }

    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path)
            .with_context(|| format!("cannot use the web configuration {}", path.display()))
    }

    fn parse(path: &Path) -> Result<Self> {
        // The error's snippet of the file is left out, because it could show a key or a hash.
        let file: Option<WebConfigFile> =
            serde_saphyr::from_str(&read_text(path)?).map_err(|error| {
                anyhow!(
                    "{}",
                    error.without_snippet().to_string().lines().next().unwrap_or_default()
                )
            })?;
        let WebConfigFile { tls_server_config, http_server_config, basic_auth_users } =
            file.unwrap_or_default();
        let http = http_server_config.unwrap_or_default();
        let users = basic_auth_users.unwrap_or_default();
        ensure!(!http.http2, "http2 is not implemented; set it to false");
        for (user, hash) in &users {
            ensure!(
                hash.parse::<bcrypt::HashParts>().is_ok(),
                "the password of {user:?} is not a bcrypt hash"
            );
        }
        let header = |(name, value): (String, String)| {
            ensure!(
                ALLOWED_HEADERS.contains(&&*name.to_lowercase()),
                "the header {name:?} cannot be set"
            );
            Ok((HeaderName::try_from(name)?, HeaderValue::try_from(value)?))
        };
        let tls = tls_server_config.filter(|tls| *tls != TlsSection::default());
        let needs_client_certificates = tls
            .as_ref()
            .is_some_and(|tls| tls.client_auth_type == ClientAuth::RequireAndVerifyClientCert);
        let tls = tls.map(|tls| tls.build(path.parent().unwrap_or(path))).transpose()?;
        Ok(Self {
            tls,
            needs_client_certificates,
            users,
            headers: http.headers.into_iter().map(header).collect::<Result<_>>()?,
        })
    }
}

impl TlsSection {
    /// Relative paths start at `folder`.
    fn build(&self, folder: &Path) -> Result<Arc<ServerConfig>> {
        let pem = |name: &str, text: &Option<String>, file: &Option<PathBuf>| match (text, file) {
            (Some(text), None) => Ok(text.clone()),
            (None, Some(file)) => read_text(&folder.join(file))
                .with_context(|| format!("cannot read {name}_file {}", file.display())),
            _ => bail!("set one of {name} and {name}_file"),
        };
        let certificates = |name, text, file| {
            let all: Result<Vec<_>, _> =
                CertificateDer::pem_slice_iter(pem(name, text, file)?.as_bytes()).collect();
            all.ok()
                .filter(|all| !all.is_empty())
                .with_context(|| format!("{name} has no PEM certificate"))
        };
        let allowed = self.min_version.unwrap_or(TlsVersion::Tls12)
            ..=self.max_version.unwrap_or(TlsVersion::Tls13);
        let versions = [(TlsVersion::Tls12, &version::TLS12), (TlsVersion::Tls13, &version::TLS13)];
        let versions: Vec<_> = versions
            .into_iter()
            .filter(|(version, _)| allowed.contains(version))
            .map(|(_, protocol)| protocol)
            .collect();
        ensure!(!versions.is_empty(), "min_version is above max_version");

        let provider = warpwatch_runtime::tls::provider();
        let verifier = if self.client_auth_type == ClientAuth::NoClientCert {
            ensure!(
                self.client_ca.is_none() && self.client_ca_file.is_none(),
                "a client CA needs a client_auth_type, such as RequireAndVerifyClientCert"
            );
            WebPkiClientVerifier::no_client_auth()
        } else {
            let mut roots = RootCertStore::empty();
            certificates("client_ca", &self.client_ca, &self.client_ca_file)?
                .into_iter()
                .try_for_each(|root| roots.add(root))?;
            let builder =
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
            let is_optional = self.client_auth_type == ClientAuth::VerifyClientCertIfGiven;
            if is_optional { builder.allow_unauthenticated() } else { builder }.build()?
        };
        let chain = certificates("cert", &self.cert, &self.cert_file)?;
        let key = PrivateKeyDer::from_pem_slice(pem("key", &self.key, &self.key_file)?.as_bytes());
        let builder = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)?
            .with_client_cert_verifier(verifier);
        let config =
            builder.with_single_cert(chain, key.ok().context("key has no PEM private key")?);
        Ok(Arc::new(config.context("the key and the certificate cannot be used together")?))
    }
}
