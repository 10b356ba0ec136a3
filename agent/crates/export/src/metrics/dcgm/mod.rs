//! `--dcgm-names`: the GPUs' readings once more, with dcgm-exporter's names, units and labels.
//! docs/reference/dcgm-names.md lists them.

mod entities;
mod fields;
mod sharing;
mod xids;

use warpwatch_model::snapshot::Snapshot;

use self::entities::Entity;
use self::fields::{FIELDS, Field};
use super::writer::{FamilyWriter, Labels};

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
