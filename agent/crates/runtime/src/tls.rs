//! The cryptography behind every TLS connection, and the settings of a client.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

/// Returns ring's algorithms, which the agent's clients and its server all use.
#[expect(
    deprecated,
    reason = "it lacks post-quantum key exchange, but needs no more than cc to build"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// A PEM file, with the flag or the variable that names it, for errors.
#[derive(Clone, Copy)]
pub struct PemFile<'a> {
    pub setting: &'a str,
    pub path: &'a Path,
}

impl PemFile<'_> {
    fn cannot_read(self) -> String {
        format!("{}: cannot read {}", self.setting, self.path.display())
    }

    fn certificates(self) -> Result<Vec<CertificateDer<'static>>> {
        let all = CertificateDer::pem_file_iter(self.path).and_then(Iterator::collect);
        all.with_context(|| self.cannot_read())
    }
}

pub struct ClientFiles<'a> {
    /// Without this, the host's authorities are trusted.
    pub authorities: Option<PemFile<'a>>,
    /// The setting that an error suggests if no authority is trusted.
    pub authorities_setting: &'a str,
    pub certificate_and_key: Option<(PemFile<'a>, PemFile<'a>)>,
}

pub fn client_config(files: &ClientFiles) -> Result<ClientConfig> {
    let trusted = files.authorities.map(PemFile::certificates).transpose()?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        trusted.unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
    );
    ensure!(
        !roots.is_empty(),
        "no certificate authority is trusted: set {}",
        files.authorities_setting
    );
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let Some((chain, key)) = files.certificate_and_key else {
        return Ok(builder.with_no_client_auth());
    };
    let secret = PrivateKeyDer::from_pem_file(key.path).with_context(|| key.cannot_read())?;
    builder.with_client_auth_cert(chain.certificates()?, secret).context(key.setting.to_owned())
}
