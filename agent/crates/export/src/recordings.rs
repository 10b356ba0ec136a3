//! The agent's metrics about profiles, traces and records.

use warpwatch_model::snapshot::Snapshot;

use crate::family::{Labels, NANOSECONDS, Page};

pub fn add(page: &mut Page, snapshot: &Snapshot) {
    let plain = |value: u64| [(Labels::default(), value as f64)];
    for (kind, title, all) in
        [("profile", "Profiles", &snapshot.profiles), ("trace", "Traces", &snapshot.traces)]
    {
        page.counter(
            &format!("warpwatch_{kind}s_created_total"),
            &format!("{title} that were started."),
            plain(all.created),
        );
        page.gauge(
            &format!("warpwatch_{kind}s_active"),
            &format!("{title} that are open."),
            plain(all.active),
        );
        page.counter(
            &format!("warpwatch_{kind}s_expired_total"),
            &format!("{title} that were abandoned."),
            plain(all.expired),
        );
        page.histogram(
            &format!("warpwatch_{kind}_duration_seconds"),
            &format!("How long {kind}s lasted."),
            NANOSECONDS,
            [(Labels::default(), &all.durations)],
        );
    }
    let records = snapshot.agent.records;
    page.counter(
        "warpwatch_records_total",
        "Lines that came through records.sock.",
        [("accepted", records.taken), ("refused", records.refused)]
            .map(|(result, count)| (Labels::default().with("result", result), count as f64)),
    );
    page.counter(
        "warpwatch_record_values_dropped_total",
        "Values in records that found no room for a series.",
        plain(records.values_left_out),
    );
}
