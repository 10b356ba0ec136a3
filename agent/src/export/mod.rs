//! The agent's outputs. All of them render the same snapshot, through the same families.

mod counters;
pub mod device_families;
mod devices;
pub mod event_log;
pub mod exporter;
mod exporters;
mod family;
pub mod health;
mod json;
mod metrics;
pub mod otlp;
pub mod overview;
mod processes;
mod recordings;
mod records;
pub mod textfile;
mod workloads;

use std::time::Instant;

use anyhow::Result;
use prometheus::proto::{MetricFamily, MetricType};
use prost::Message as _;
use warpwatch_model::exports::ExportSize;
use warpwatch_model::snapshot::Snapshot;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Prometheus,
    Json,
    Health,
    Overview,
    OtlpJson,
    OtlpProtobuf,
}

pub fn render(snapshot: &Snapshot, format: Format) -> Result<(Vec<u8>, ExportSize)> {
    let (began, mut bytes) = (Instant::now(), Vec::new());
    let size = match format {
        Format::Prometheus => {
            let encoder = prometheus::TextEncoder::new();
            families(snapshot, |family| {
                Ok(prometheus::Encoder::encode(&encoder, &[family], &mut bytes)?)
            })?
        }
        Format::Json => json::write(snapshot, &mut bytes)?,
        Format::Health => {
            bytes = format!("{:#}\n", health::summary(snapshot)).into_bytes();
            ExportSize::default()
        }
        Format::Overview => {
            bytes = serde_json::to_vec(&overview::overview(snapshot))?;
            ExportSize::default()
        }
        Format::OtlpJson | Format::OtlpProtobuf => {
            let (request, size) = otlp::request(snapshot)?;
            let is_json = format == Format::OtlpJson;
            bytes = if is_json { serde_json::to_vec(&request)? } else { request.encode_to_vec() };
            size
        }
    };
    Ok((bytes, ExportSize { took: began.elapsed(), ..size }))
}

/// The page as text, for tests.
pub fn prometheus_text(snapshot: &Snapshot) -> Result<String> {
    Ok(String::from_utf8(render(snapshot, Format::Prometheus)?.0)?)
}

/// One at a time, since all of them together are many times the size of their text.
fn families(
    snapshot: &Snapshot,
    mut take: impl FnMut(MetricFamily) -> Result<()>,
) -> Result<ExportSize> {
    let (mut size, mut outcome) = (ExportSize::default(), Ok(()));
    metrics::add(
        &mut family::Page(&mut |family| {
            // A histogram has its last bucket, its sum and its count beside the others.
            let is_histogram = family.get_field_type() == MetricType::HISTOGRAM;
            let first = family.get_metric().first().filter(|_| is_histogram);
            let each = first.map_or(1, |metric| metric.get_histogram().get_bucket().len() + 3);
            (size.families, size.series) =
                (size.families + 1, size.series + each * family.get_metric().len());
            if outcome.is_ok() {
                outcome = take(family);
            }
        }),
        snapshot,
    );
    outcome.map(|()| size)
}
