//! Answers `/api/v1/recent` from the history, and decides who gets its lists.

use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use hyper::StatusCode;
use tokio::sync::Mutex;
use warpwatch_model::recent::{Recent, UnavailableReason};
use warpwatch_store::HistoryHandle;

use super::own_thread::on_own_thread;
use super::response::{Response, json};

/// However many pages are open, the history is read at most once in this time.
const CACHE_TIME: Duration = Duration::from_secs(2);
const WITHHELD: &str = "Incidents and finished jobs tell more about tenants than /metrics does, so \
    this port gives them only if --web-config asks for a password or a client certificate. On the \
    host, root can run `warpwatch incidents` and `warpwatch jobs`.";

struct CachedDocument {
    read_at: Instant,
    document: Arc<Recent>,
}

#[derive(Clone)]
pub struct RecentReader {
    history: HistoryHandle,
    cache: Arc<Mutex<Option<CachedDocument>>>,
}

impl RecentReader {
    pub fn new(history: HistoryHandle) -> Self {
        Self { history, cache: Arc::default() }
    }

    pub async fn respond(&self, is_authenticated: bool) -> Response {
        let document = if is_authenticated {
            self.document().await
        } else {
            Recent::unavailable(UnavailableReason::NoAuthentication, WITHHELD).into()
        };
        json(StatusCode::OK, &*document)
    }

    async fn document(&self) -> Arc<Recent> {
        let mut cache = self.cache.clone().lock_owned().await;
        if let Some(cached) = cache.as_ref().filter(|one| one.read_at.elapsed() < CACHE_TIME) {
            return cached.document.clone();
        }
        // The thread keeps the lock, so a client that hangs up cannot start a second read.
        let history = self.history.clone();
        let refresh = move || {
            let document = Arc::new(read(&history));
            *cache = Some(CachedDocument { read_at: Instant::now(), document: document.clone() });
            document
        };
        on_own_thread("history-read", refresh)
            .await
            .unwrap_or_else(|error| unreadable(error).into())
    }
}

fn read(history: &HistoryHandle) -> Recent {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    match history.latest(now - Recent::WINDOW_SECONDS as f64, Recent::MAX_ROWS + 1) {
        Ok(entries) => warpwatch_analysis::recent(entries),
        Err(error) if error.means_no_history() => {
            let message = format!("This agent keeps no history: {error}.");
            Recent::unavailable(UnavailableReason::HistoryOff, message)
        }
        Err(error) => unreadable(error),
    }
}

fn unreadable(error: impl std::fmt::Display) -> Recent {
    let message = format!("The history is not available now: {error}.");
    Recent::unavailable(UnavailableReason::HistoryUnreadable, message)
}
