//! `--dcgm-names`: the GPUs' readings once more, with dcgm-exporter's names, units and labels.
//! docs/reference/dcgm-names.md says how they differ from dcgm-exporter's.

mod entities;
mod fields;
mod sharing;
mod xids;

use warpwatch_model::device::Figure;
use warpwatch_model::snapshot::Snapshot;

use self::entities::Entity;
use self::fields::{FIELDS, Field};
use super::writer::{FamilyWriter, Labels};

/// One of dcgm-exporter's metrics, as the metrics reference lists it.
pub struct DcgmMetric {
    pub name: &'static str,
    pub help: &'static str,
    pub is_counter: bool,
    /// The reading that the metric shows. The last Xid is no reading.
    pub figure: Option<Figure>,
}

pub fn dcgm_metrics() -> impl Iterator<Item = DcgmMetric> {
    let readings = FIELDS.iter().map(|&Field { name, help, is_counter, figure, .. }| DcgmMetric {
        name,
        help,
        is_counter,
        figure: Some(figure),
    });
    let last_xid =
        DcgmMetric { name: xids::NAME, help: xids::HELP, is_counter: false, figure: None };
    readings.chain([last_xid])
}

pub fn add(writer: &mut FamilyWriter, snapshot: &Snapshot) {
    let entities = entities::list(snapshot);
    // A custom metric may have had one of these names first, and a page cannot have a name twice.
    let is_free = |name: &str| {
        snapshot.custom_metrics.iter().all(|metric| metric.name != name)
            && snapshot.record_metrics.iter().all(|metric| metric.name != name)
    };
    for field in FIELDS.iter().filter(|field| is_free(field.name)) {
        let samples = entities.iter().flat_map(|entity| series(entity, field));
        if field.is_counter {
            writer.counter(field.name, field.help, samples);
        } else {
            writer.gauge(field.name, field.help, samples);
        }
    }
    let last_xids = entities.iter().flat_map(|entity| xids::series(snapshot, entity));
    writer.gauge(xids::NAME, xids::HELP, last_xids.filter(|_| is_free(xids::NAME)));
}

fn series(entity: &Entity, field: &Field) -> Vec<(Labels, f64)> {
    let Some(value) = entity.figure(field.figure, field.extent) else { return Vec::new() };
    let samples = sharing::series(entity, field.figure, value).into_iter();
    samples.map(|(labels, value)| (labels, field.unit.convert(value))).collect()
}
