//! The state of each source and exporter, as JSON.

use serde_json::{Value, json};

use crate::engine::Snapshot;

pub fn summary(snapshot: &Snapshot) -> Value {
    let sources = snapshot.sources.iter().map(|(source, status)| {
        json!({
            "source": source.name(),
            "up": status.state.is_up(),
            "state": status.state.name(),
            "reason": Some(&status.reason).filter(|reason| !reason.is_empty()),
            "detail": status.detail,
        })
    });
    let exporters = snapshot.agent.exports.0.iter().map(|(name, all)| {
        json!({
            "exporter": name,
            "endpoint": all.endpoint,
            "successes": all.successes,
            "failures": all.failures,
            "families": all.last.map(|(last, _)| last.families),
            "series": all.last.map(|(last, _)| last.series),
            "duration_seconds": all.last.map(|(last, _)| last.took.as_secs_f64()),
            "last_success_timestamp_seconds": all.last.map(|(_, at)| at.as_secs_f64()),
        })
    });
    json!({
        "hostname": snapshot.hostname,
        "timestamp_seconds": snapshot.taken_at.as_secs_f64(),
        "paused": snapshot.is_paused(),
        "sources": sources.collect::<Value>(),
        "exporters": exporters.collect::<Value>(),
    })
}
