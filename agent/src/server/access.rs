//! Who may ask: keeps the web configuration current, and checks passwords.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use base64::Engine as _;
use hyper::header::HeaderValue;
use sha2::{Digest as _, Sha256};
use warpwatch_model::source::{Source, SourceStatus};
use warpwatch_runtime::collector::{Collector, CollectorSpec};
use warpwatch_runtime::context::CollectorContext;
use warpwatch_runtime::sys::lock;

use super::web_config::WebConfig;

const SOURCE: Source = Source::new("web_config");
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
const MAX_REMEMBERED: usize = 256;

#[derive(Default)]
pub struct Access {
    config: Mutex<Arc<WebConfig>>,
    /// Digests of credentials that were right. bcrypt is slow on purpose.
    accepted: Mutex<HashSet<[u8; 32]>>,
    /// So that wrong passwords can take one core at most.
    checking: tokio::sync::Mutex<()>,
}

/// Follows the web configuration and the files that it names. The last good one stays in use while
/// they are broken.
pub struct WebConfigReloader {
    pub path: PathBuf,
    pub access: Arc<Access>,
}

impl WebConfigReloader {
    fn reload(&self) -> Result<()> {
        let (old, new) = (self.access.config(), WebConfig::read(&self.path)?);
        // An editor may have emptied the file for a moment.
        let opens_up = new.tls.is_some() != old.tls.is_some()
            || (old.needs_certificates && !new.needs_certificates)
            || (new.users.is_empty() && !old.users.is_empty());
        anyhow::ensure!(
            !opens_up,
            "switching TLS, or passwords or client certificates off, needs a restart"
        );
        *lock(&self.access.config) = Arc::new(new);
        Ok(())
    }
}

impl Collector for WebConfigReloader {
    fn spec(&self) -> CollectorSpec {
        CollectorSpec { delays_readiness: false, ..CollectorSpec::new("web-config", [SOURCE]) }
    }

    fn run(&mut self, context: &CollectorContext) {
        while context.should_run() {
            context.sleep(RELOAD_INTERVAL);
            let status = match self.reload() {
                Ok(()) => SourceStatus::healthy(format!("following {}", self.path.display())),
                Err(error) => SourceStatus::degraded(
                    "reload_failed",
                    format!("{error:#}; keeping the last good one"),
                ),
            };
            context.report(&SOURCE, status);
        }
    }
}

impl Access {
    pub fn new(config: WebConfig) -> Self {
        Self { config: Arc::new(config).into(), ..Self::default() }
    }

    pub fn config(&self) -> Arc<WebConfig> {
        lock(&self.config).clone()
    }

    pub async fn admits(&self, authorization: Option<&HeaderValue>) -> bool {
        let config = self.config();
        let Some(any_hash) = config.users.values().next() else { return true };
        let Some((user, password)) = authorization.and_then(credentials) else { return false };
        // An unknown user takes as long to refuse as a wrong password.
        let (is_known, hash) =
            config.users.get(&user).map_or((false, any_hash), |hash| (true, hash));
        let digest: [u8; 32] = Sha256::digest(format!("{hash}:{user}:{password}")).into();
        if is_known && lock(&self.accepted).contains(&digest) {
            return true;
        }
        let (_turn, hash) = (self.checking.lock().await, hash.clone());
        let verdict = tokio::task::spawn_blocking(move || bcrypt::verify(password, &hash)).await;
        let is_right = is_known && matches!(verdict, Ok(Ok(true)));
        let mut accepted = lock(&self.accepted);
        if accepted.len() >= MAX_REMEMBERED {
            accepted.clear();
        }
        accepted.extend(is_right.then_some(digest));
        is_right
    }
}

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
