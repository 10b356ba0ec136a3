//! The whole snapshot as JSON. docs/reference/exports.md has the format.

use std::io::Write as _;

use anyhow::Result;
use prometheus::proto::{Metric, MetricType};
use serde_json::{Value, json};
use warpwatch_model::exports::ExportSize;
use warpwatch_model::snapshot::Snapshot;

use crate::metrics::for_each_family;

const FORMAT_VERSION: u32 = 1;

/// The outer object is written by hand, so that only one family is in memory at a time.
pub fn write(snapshot: &Snapshot, out: &mut Vec<u8>) -> Result<ExportSize> {
    let hostname = json!(snapshot.hostname);
    let health = serde_json::to_string(&warpwatch_analysis::health(snapshot))?;
    write!(
        out,
        r#"{{"version":{FORMAT_VERSION},"hostname":{hostname},"health":{health},"metrics":{{"#
    )?;
    let mut separator = "";
    let size = for_each_family(snapshot, |family| {
        let kind = family.get_field_type();
        let samples: Value =
            family.get_metric().iter().map(|metric| sample(kind, metric)).collect();
        let kind = format!("{kind:?}").to_lowercase();
        let body = json!({ "type": kind, "help": family.help(), "samples": samples });
        write!(out, "{separator}{}:{body}", json!(family.name()))?;
        separator = ",";
        Ok(())
    })?;
    out.extend(b"}}\n");
    Ok(size)
}

fn sample(kind: MetricType, metric: &Metric) -> Value {
    let labels: Value = metric.get_label().iter().map(|pair| (pair.name(), pair.value())).collect();
    match kind {
        MetricType::HISTOGRAM => {
            let histogram = metric.get_histogram();
            let buckets = histogram.get_bucket().iter().map(
                |bucket| json!({ "le": bucket.upper_bound(), "count": bucket.cumulative_count() }),
            );
            json!({
                "labels": labels,
                "count": histogram.get_sample_count(),
                "sum": histogram.get_sample_sum(),
                "buckets": buckets.collect::<Value>(),
            })
        }
        MetricType::COUNTER => {
            json!({ "labels": labels, "value": metric.get_counter().get_value() })
        }
        _ => json!({ "labels": labels, "value": metric.get_gauge().get_value() }),
    }
}
