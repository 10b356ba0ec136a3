//! The `warpwatch_history_` metrics, about the store of jobs and incidents.

use warpwatch_model::history::Omission;
use warpwatch_model::snapshot::Snapshot;

use super::writer::{FamilyWriter, Labels};

pub fn add(writer: &mut FamilyWriter, snapshot: &Snapshot) {
    let Some(history) = &snapshot.agent.history else { return };
    let unlabelled = |value: u64| (Labels::default(), value as f64);
    writer.gauge(
        "warpwatch_history_bytes",
        "Size of the history's files, without damaged ones that were set aside.",
        history.bytes.map(unlabelled),
    );
    writer.counter(
        "warpwatch_history_writes_total",
        "Records of jobs and incidents written. A running job counts each time that it is saved.",
        [unlabelled(history.written)],
    );
    writer.gauge(
        "warpwatch_history_backlog_entries",
        "Records of jobs and incidents held in memory because writes fail.",
        [unlabelled(history.backlog)],
    );
    writer.counter(
        "warpwatch_history_removed_total",
        "Records of jobs and incidents that expired, were evicted for room, or were dropped unwritten.",
        Omission::ALL.map(|reason| {
            (Labels::default().with("reason", reason.name()), history.omitted(reason) as f64)
        }),
    );
}
