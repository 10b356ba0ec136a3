//! Holds the current web configuration, and checks the passwords of requests against it.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use base64::Engine as _;
use hyper::header::HeaderValue;
use lru::LruCache;
use sha2::{Digest as _, Sha256};
use warpwatch_runtime::sys::lock;

use super::web_config::WebConfig;

const MAX_CACHED_CREDENTIALS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

pub struct AccessControl {
    config: Mutex<Arc<WebConfig>>,
    /// The digests of credentials that were right are cached, because bcrypt is slow on purpose.
    accepted: Mutex<LruCache<[u8; 32], ()>>,
    /// One password is verified at a time, so that wrong passwords can take one core at most.
    bcrypt_lock: tokio::sync::Mutex<()>,
}

impl AccessControl {
    pub fn new(config: WebConfig) -> Self {
        Self {
            config: Mutex::new(Arc::new(config)),
            accepted: Mutex::new(LruCache::new(MAX_CACHED_CREDENTIALS)),
            bcrypt_lock: tokio::sync::Mutex::default(),
        }
    }

    pub fn config(&self) -> Arc<WebConfig> {
        lock(&self.config).clone()
    }

    pub fn set_config(&self, config: WebConfig) {
        *lock(&self.config) = Arc::new(config);
    }

    /// Every request is authorized if no user is configured.
    pub async fn is_authorized(&self, authorization: Option<&HeaderValue>) -> bool {
        let config = self.config();
        let Some(any_hash) = config.users.values().next() else { return true };
        let Some((user, password)) = authorization.and_then(credentials) else { return false };
        let is_known = config.users.contains_key(&user);
        // An unknown user is verified too, so that it takes as long to refuse as a wrong password.
        let hash = config.users.get(&user).unwrap_or(any_hash).clone();
        // The digest covers the hash, so a changed password does not match an old entry.
        let digest: [u8; 32] = Sha256::digest(format!("{hash}:{user}:{password}")).into();
        if is_known && lock(&self.accepted).get(&digest).is_some() {
            return true;
        }
        let _guard = self.bcrypt_lock.lock().await;
        let verified = tokio::task::spawn_blocking(move || bcrypt::verify(password, &hash)).await;
        let is_right = is_known && matches!(verified, Ok(Ok(true)));
        if is_right {
            lock(&self.accepted).put(digest, ());
        }
        is_right
    }
}

/// Decodes the user and the password of a Basic `Authorization` header.
fn credentials(header: &HeaderValue) -> Option<(String, String)> {
    let (_, encoded) = header
        .to_str()
        .ok()?
        .split_once(' ')
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let text =
        String::from_utf8(base64::engine::general_purpose::STANDARD.decode(encoded.trim()).ok()?)
            .ok()?;
    text.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
}
