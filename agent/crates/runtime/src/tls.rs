//! The cryptography behind every TLS connection.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// Returns ring's algorithms, which the agent's clients and its server all use.
#[expect(
    deprecated,
    reason = "it lacks post-quantum key exchange, but needs no more than cc to build"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
