//! From metric families to OTLP. Names and labels stay as they are, so queries work on both.

use std::collections::BTreeMap;

use anyhow::Result;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1 as otlp;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point;
use opentelemetry_proto::tonic::resource::v1::Resource;
use prometheus::proto::{Metric, MetricFamily, MetricType};
use prost::Message as _;
use warpwatch_model::exports::ExportSize;
use warpwatch_model::snapshot::Snapshot;

use super::settings::resource_attributes;
use crate::families::families;

pub use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest as Request;

/// A family is split at this, so that requests can be kept under the receivers' usual 4 MiB.
const POINTS_PER_METRIC: usize = 512;
const BATCH_BYTES: usize = 1 << 20;
const CUMULATIVE: i32 = otlp::AggregationTemporality::Cumulative as i32;

fn attribute(key: &str, value: &str) -> KeyValue {
    let value = Some(AnyValue { value: Some(any_value::Value::StringValue(value.to_owned())) });
    KeyValue { key: key.to_owned(), value, ..KeyValue::default() }
}

pub(super) fn origin(host: &str) -> (Resource, InstrumentationScope) {
    let (name, version) = ("warpwatch", env!("CARGO_PKG_VERSION"));
    let own = [
        ("service.name", name),
        ("service.version", version),
        ("service.instance.id", host),
        ("host.name", host),
    ];
    let mut attributes: BTreeMap<_, _> =
        own.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    attributes.extend(resource_attributes(&|name| std::env::var(name).ok()).unwrap_or_default());
    let attributes = attributes.iter().map(|(key, value)| attribute(key, value)).collect();
    let scope =
        InstrumentationScope { name: name.into(), version: version.into(), ..Default::default() };
    (Resource { attributes, ..Resource::default() }, scope)
}

pub fn request(snapshot: &Snapshot) -> Result<(Request, ExportSize)> {
    let times = [snapshot.agent.started_at.unwrap_or_default(), snapshot.taken_at]
        .map(|time| time.as_nanos() as u64);
    let mut metrics = Vec::new();
    let size = families(snapshot, |family| {
        metrics.extend(
            family
                .get_metric()
                .chunks(POINTS_PER_METRIC)
                .map(|points| metric(&family, points, times)),
        );
        Ok(())
    })?;

    let (resource, scope) = origin(&snapshot.hostname);
    let all = otlp::ResourceMetrics {
        resource: Some(resource),
        scope_metrics: vec![otlp::ScopeMetrics {
            scope: Some(scope),
            metrics,
            ..Default::default()
        }],
        ..Default::default()
    };
    Ok((Request { resource_metrics: vec![all] }, size))
}

fn metric(family: &MetricFamily, points: &[Metric], [start, now]: [u64; 2]) -> otlp::Metric {
    let attributes = |point: &Metric| {
        point.get_label().iter().map(|pair| attribute(pair.name(), pair.value())).collect()
    };
    let numbers = |start, value: fn(&Metric) -> f64| {
        let number = |point| otlp::NumberDataPoint {
            attributes: attributes(point),
            start_time_unix_nano: start,
            time_unix_nano: now,
            value: Some(number_data_point::Value::AsDouble(value(point))),
            ..Default::default()
        };
        points.iter().map(number).collect()
    };
    let histogram = |point: &Metric| {
        let all = point.get_histogram();
        let cumulative = all.get_bucket().iter().map(|bucket| bucket.cumulative_count());
        let counts = cumulative
            .chain([all.get_sample_count()])
            .scan(0, |below, count| Some(count - std::mem::replace(below, count)));
        otlp::HistogramDataPoint {
            attributes: attributes(point),
            start_time_unix_nano: start,
            time_unix_nano: now,
            count: all.get_sample_count(),
            sum: Some(all.get_sample_sum()),
            bucket_counts: counts.collect(),
            explicit_bounds: all.get_bucket().iter().map(|bucket| bucket.upper_bound()).collect(),
            ..Default::default()
        }
    };
    let data = match family.get_field_type() {
        MetricType::COUNTER => Data::Sum(otlp::Sum {
            data_points: numbers(start, |point| point.get_counter().get_value()),
            aggregation_temporality: CUMULATIVE,
            is_monotonic: true,
        }),
        MetricType::HISTOGRAM => Data::Histogram(otlp::Histogram {
            data_points: points.iter().map(histogram).collect(),
            aggregation_temporality: CUMULATIVE,
        }),
        _ => Data::Gauge(otlp::Gauge {
            data_points: numbers(0, |point| point.get_gauge().get_value()),
        }),
    };
    let (name, description) = (family.name().to_owned(), family.help().to_owned());
    otlp::Metric { name, description, data: Some(data), ..Default::default() }
}

pub fn batches(mut request: Request) -> impl Iterator<Item = Request> {
    fn metrics_of(request: &mut Request) -> Option<&mut Vec<otlp::Metric>> {
        Some(&mut request.resource_metrics.first_mut()?.scope_metrics.first_mut()?.metrics)
    }
    let mut metrics =
        metrics_of(&mut request).map(std::mem::take).unwrap_or_default().into_iter().peekable();
    std::iter::from_fn(move || {
        metrics.peek()?;
        let (mut batch, mut bytes) = (request.clone(), 0);
        while let Some(metric) = metrics.next_if(|_| bytes < BATCH_BYTES) {
            bytes += metric.encoded_len();
            metrics_of(&mut batch)?.push(metric);
        }
        Some(batch)
    })
}
