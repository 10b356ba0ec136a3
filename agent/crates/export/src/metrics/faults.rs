//! The metrics of the faults that the driver reports on GPUs and NVSwitches.

use warpwatch_model::snapshot::{Snapshot, SxidCount, XidCount};

use super::devices::labels;
use super::writer::{FamilyWriter, Labels};

pub fn add(writer: &mut FamilyWriter, snapshot: &Snapshot) {
    add_xids(writer, snapshot);
    add_sxids(writer, snapshot);
    // The metric has only the D labels, which cannot tell apart two GPUs without a UUID.
    let named = snapshot.faults.recoveries.iter().filter(|need| need.gpu.uuid.is_some());
    let actions = named.map(|need| {
        let labels = labels(snapshot, need.gpu.uuid.as_deref(), need.gpu.index);
        (labels.with("action", need.action.name()), 1.0)
    });
    writer.gauge(
        "gpu_recovery_action",
        "Always 1; the label is the action that the driver asks for, such as a reset.",
        actions,
    );
}

fn add_xids(writer: &mut FamilyWriter, snapshot: &Snapshot) {
    let labels = |row: &XidCount| {
        labels(snapshot, row.uuid.as_deref(), row.index)
            .with_optional("pci_address", row.pci_address.as_ref())
            .with("xid", row.code.map_or_else(|| "other".to_owned(), |code| code.to_string()))
    };
    let counts = snapshot.xids.iter().map(|row| (labels(row), row.count as f64));
    writer.counter(
        "gpu_xid_errors_total",
        "Xids that the driver has reported since the agent started.",
        counts,
    );
    let times =
        snapshot.xids.iter().filter_map(|row| Some((labels(row), row.last_seen?.as_secs_f64())));
    writer.gauge("gpu_xid_last_seen_timestamp_seconds", "When the Xid was last reported.", times);
}

fn add_sxids(writer: &mut FamilyWriter, snapshot: &Snapshot) {
    let labels = |row: &SxidCount| {
        Labels::default()
            .with("hostname", &snapshot.hostname)
            .with("pci_address", &row.pci_address)
            .with("sxid", row.code)
    };
    let rows = || snapshot.faults.sxids.iter();
    let counts = rows().map(|row| (labels(row), row.count as f64));
    writer.counter(
        "gpu_sxid_errors_total",
        "SXids, the faults of an NVSwitch, since the agent started.",
        counts,
    );
    let times = rows().filter_map(|row| Some((labels(row), row.last_seen?.as_secs_f64())));
    writer.gauge("gpu_sxid_last_seen_timestamp_seconds", "When the SXid was last reported.", times);
}
