//! Renders a snapshot in each of the formats that the agent serves.

use std::time::Instant;

use anyhow::Result;
use prost::Message as _;
use warpwatch_model::exports::ExportSize;
use warpwatch_model::snapshot::Snapshot;

use crate::families::families;
use crate::{json, otlp};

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
            bytes = serde_json::to_vec_pretty(&warpwatch_analysis::health(snapshot))?;
            bytes.push(b'\n');
            ExportSize::default()
        }
        Format::Overview => {
            bytes = serde_json::to_vec(&warpwatch_analysis::overview(snapshot))?;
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
