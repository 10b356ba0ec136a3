//! Renders a snapshot in each of the formats that the agent serves.

use std::time::Instant;

use anyhow::Result;
use prost::Message as _;
use warpwatch_model::exports::ExportSize;
use warpwatch_model::snapshot::Snapshot;

use crate::metrics::for_each_family;
use crate::{json, otlp};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Prometheus,
    /// Every metric and the health document, as one JSON object.
    Json,
    /// Only the health document, as indented JSON.
    Health,
    /// The summary that `top` and `status` show, as JSON.
    Overview,
    /// The report that `why` asks for, as JSON and without stacks.
    HostReport,
    OtlpJson,
    OtlpProtobuf,
}

pub fn render(snapshot: &Snapshot, format: Format) -> Result<(Vec<u8>, ExportSize)> {
    let began = Instant::now();
    let mut bytes = Vec::new();
    let size = match format {
        Format::Prometheus => {
            let encoder = prometheus::TextEncoder::new();
            for_each_family(snapshot, |family| {
                Ok(prometheus::Encoder::encode(&encoder, &[family], &mut bytes)?)
            })?
        }
        Format::Json => json::write(snapshot, &mut bytes)?,
        Format::Health => {
            bytes = serde_json::to_vec_pretty(&warpwatch_analysis::health(snapshot))?;
            bytes.push(b'\n');
            ExportSize::default()
        }
        Format::Overview => {
            bytes = serde_json::to_vec(&warpwatch_analysis::overview(snapshot))?;
            ExportSize::default()
        }
        Format::HostReport => {
            bytes = serde_json::to_vec(&warpwatch_analysis::host_report(snapshot))?;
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

/// Renders the Prometheus page as a string, for tests.
pub fn prometheus_text(snapshot: &Snapshot) -> Result<String> {
    Ok(String::from_utf8(render(snapshot, Format::Prometheus)?.0)?)
}
