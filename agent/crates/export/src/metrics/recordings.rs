//! The `warpwatch_` metrics that count profiles, traces, and the records that applications send.

use warpwatch_model::snapshot::Snapshot;

use super::writer::{FamilyWriter, Labels, NANOS_PER_SECOND};

pub fn add(writer: &mut FamilyWriter, snapshot: &Snapshot) {
    let unlabelled = |value: u64| [(Labels::default(), value as f64)];
    for (kind, title, statistics) in
        [("profile", "Profiles", &snapshot.profiles), ("trace", "Traces", &snapshot.traces)]
    {
        writer.counter(
            &format!("warpwatch_{kind}s_created_total"),
            &format!("{title} that were started."),
            unlabelled(statistics.created),
        );
        writer.gauge(
            &format!("warpwatch_{kind}s_active"),
            &format!("{title} that are open."),
            unlabelled(statistics.active),
        );
        writer.counter(
            &format!("warpwatch_{kind}s_expired_total"),
            &format!("{title} that were abandoned."),
            unlabelled(statistics.expired),
        );
        writer.histogram(
            &format!("warpwatch_{kind}_duration_seconds"),
            &format!("How long {kind}s lasted."),
            NANOS_PER_SECOND,
            [(Labels::default(), &statistics.durations)],
        );
    }
    let records = snapshot.agent.records;
    writer.counter(
        "warpwatch_records_total",
        "Records that applications have sent to records.sock.",
        [("accepted", records.accepted), ("refused", records.refused)]
            .map(|(result, count)| (Labels::default().with("result", result), count as f64)),
    );
    writer.counter(
        "warpwatch_record_values_dropped_total",
        "Values in records that were dropped because of the limit on series.",
        unlabelled(records.values_left_out),
    );
}
