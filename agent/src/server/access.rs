//! Who may ask: keeps the web configuration current, and checks passwords.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use base64::Engine as _;
use hyper::header::HeaderValue;
use sha2::{Digest as _, Sha256};

use super::web_config::WebConfig;
use crate::pipeline::{Inbox, Reporter};
use crate::source::{Source, Status};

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

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Access {
    /// Follows the file and those that it names. The last good state stays while they are broken.
    pub fn start(path: Option<PathBuf>, inbox: &Inbox) -> Result<Arc<Self>> {
        let Some(path) = path else { return Ok(Arc::default()) };
        let access =
            Arc::new(Self { config: Arc::new(WebConfig::read(&path)?).into(), ..Self::default() });
        let (shared, mut reporter) = (access.clone(), Reporter::new(Source::WebConfig, inbox));
        std::thread::Builder::new().name("web-config".into()).spawn(move || {
            loop {
                std::thread::sleep(RELOAD_INTERVAL);
                let outcome = WebConfig::read(&path).and_then(|new| {
                    // An editor may have emptied the file for a moment.
                    let old = shared.config();
                    let opens_up = new.tls.is_some() != old.tls.is_some()
                        || (old.needs_certificates && !new.needs_certificates)
                        || (new.users.is_empty() && !old.users.is_empty());
                    anyhow::ensure!(
                        !opens_up,
                        "switching TLS, or passwords or client certificates off, needs a restart"
                    );
                    *lock(&shared.config) = Arc::new(new);
                    Ok(())
                });
                reporter.report(match outcome {
                    Ok(()) => Status::healthy(format!("following {}", path.display())),
                    Err(error) => Status::degraded(
                        "reload_failed",
                        format!("{error:#}; keeping the last good one"),
                    ),
                });
            }
        })?;
        Ok(access)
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
