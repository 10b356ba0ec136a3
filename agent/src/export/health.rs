//! The state of each source, as JSON.

use serde_json::json;

use crate::engine::Snapshot;

pub fn health_json(snapshot: &Snapshot) -> String {
    let sources = snapshot.sources.iter().map(|(source, status)| {
        json!({
            "source": source.name(),
            "up": status.state.is_up(),
            "state": status.state.name(),
            "reason": Some(&status.reason).filter(|reason| !reason.is_empty()),
            "detail": status.detail,
        })
    });
    let sources: Vec<_> = sources.collect();
    format!(
        "{:#}\n",
        json!({ "hostname": snapshot.hostname, "paused": snapshot.is_paused(), "sources": sources })
    )
}
