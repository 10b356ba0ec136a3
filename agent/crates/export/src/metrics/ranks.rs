//! The metrics of NCCL's communicators. A call returns once it is queued, so none is a time or a
//! bandwidth.

use std::collections::BTreeMap;

use warpwatch_model::ranks::{CallsAndBytes, RankSeries};
use warpwatch_model::snapshot::Snapshot;

use super::processes;
use super::writer::{FamilyWriter, Labels};

fn labels(series: &RankSeries) -> Labels {
    processes::labels(&series.labels)
        .with("communicator", &series.identity.id)
        .with("rank", series.identity.rank)
        .counted_since(series.created_at)
}

pub fn add(writer: &mut FamilyWriter, snapshot: &Snapshot) {
    let all = &snapshot.rank_series;
    let sizes: BTreeMap<_, _> =
        all.iter().map(|series| (&series.identity.id, series.identity.size)).collect();
    writer.gauge(
        "gpu_communicator_ranks",
        "How many ranks the NCCL communicator has, on all hosts.",
        sizes
            .into_iter()
            .map(|(id, size)| (Labels::default().with("communicator", id), size.into())),
    );
    writer.gauge(
        "gpu_process_rank_info",
        "Always 1; the live process is this rank of an open communicator.",
        all.iter().filter(|series| series.is_open).map(|series| (labels(series), 1.0)),
    );

    let counted: Vec<_> =
        all.iter().filter_map(|series| Some((labels(series), series.totals?))).collect();
    let collectives: Vec<_> =
        counted.iter().map(|(labels, totals)| (labels.clone(), totals.collectives)).collect();
    let point_to_point: Vec<_> = counted
        .iter()
        .flat_map(|(labels, totals)| {
            let directions = [("send", totals.sends), ("receive", totals.receives)];
            let used = directions.into_iter().filter(|(_, counts)| counts.calls > 0);
            used.map(|(direction, counts)| (labels.clone().with("direction", direction), counts))
        })
        .collect();
    let mut counter =
        |name, help, rows: &[(Labels, CallsAndBytes)], read: fn(&CallsAndBytes) -> u64| {
            let samples = rows.iter().map(|(labels, counts)| (labels.clone(), read(counts) as f64));
            writer.counter(name, help, samples);
        };
    counter(
        "gpu_process_collectives_total",
        "Collectives issued since the communicator was created.",
        &collectives,
        |counts| counts.calls,
    );
    counter(
        "gpu_process_collective_bytes_total",
        "Bytes in collectives: each call's element count times the size of its type.",
        &collectives,
        |counts| counts.bytes,
    );
    counter(
        "gpu_process_point_to_point_calls_total",
        "Sends and receives issued since the communicator was created.",
        &point_to_point,
        |counts| counts.calls,
    );
    counter(
        "gpu_process_point_to_point_bytes_total",
        "Bytes in sends and receives.",
        &point_to_point,
        |counts| counts.bytes,
    );
}
