//! The whole snapshot as JSON. docs/exports.md has the format.

use std::io::Write as _;

use anyhow::Result;
use prometheus::proto::{Metric, MetricType};
use serde_json::{Value, json};
use warpwatch_model::exports::ExportSize;
use warpwatch_model::snapshot::Snapshot;

use crate::families::families;

const FORMAT_VERSION: u32 = 1;

pub fn write(snapshot: &Snapshot, out: &mut Vec<u8>) -> Result<ExportSize> {
    let (hostname, health) =
        (json!(snapshot.hostname), serde_json::to_string(&warpwatch_analysis::health(snapshot))?);
    write!(
        out,
        r#"{{"version":{FORMAT_VERSION},"hostname":{hostname},"health":{health},"metrics":{{"#
    )?;
    let mut separator = "";
    let size = families(snapshot, |family| {
        let kind = family.get_field_type();
        let samples: Value =
            family.get_metric().iter().map(|metric| sample(kind, metric)).collect();
        let kind = format!("{kind:?}").to_lowercase();
        let body = json!({ "type": kind, "help": family.help(), "samples": samples });
        Ok(write!(
            out,
            "{}{}:{body}",
            std::mem::replace(&mut separator, ","),
            json!(family.name())
        )?)
    })?;
    out.extend(b"}}\n");
    Ok(size)
}

fn sample(kind: MetricType, metric: &Metric) -> Value {
    let labels: Value = metric.get_label().iter().map(|pair| (pair.name(), pair.value())).collect();
    match kind {
        MetricType::HISTOGRAM => {
            let all = metric.get_histogram();
            let buckets = all
                .get_bucket()
                .iter()
                .map(|one| json!({ "le": one.upper_bound(), "count": one.cumulative_count() }));
            json!({ "labels": labels, "count": all.get_sample_count(), "sum": all.get_sample_sum(), "buckets": buckets.collect::<Value>() })
        }
        MetricType::COUNTER => {
            json!({ "labels": labels, "value": metric.get_counter().get_value() })
        }
        _ => json!({ "labels": labels, "value": metric.get_gauge().get_value() }),
    }
}
