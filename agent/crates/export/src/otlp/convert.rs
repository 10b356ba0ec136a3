//! Converts a snapshot's metric families to OTLP requests. Names and labels stay as they are in
//! Prometheus's format, so that the same queries work on both.

use anyhow::Result;
use opentelemetry_proto::tonic::metrics::v1 as otlp;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point;
use prometheus::proto::{Metric, MetricFamily, MetricType};
use prost::Message as _;
use warpwatch_model::exports::ExportSize;
use warpwatch_model::snapshot::Snapshot;

use super::resource::{resource, scope, string_attribute};
use crate::metrics::for_each_family;

pub use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest as Request;

/// A larger family is split, so that requests can be kept under the receivers' usual 4 MiB.
const POINTS_PER_METRIC: usize = 512;
/// A batch takes no further metric once it has reached this size.
const BATCH_BYTES: usize = 1 << 20;
const CUMULATIVE: i32 = otlp::AggregationTemporality::Cumulative as i32;

/// The Unix times, in nanoseconds, that the data points of one snapshot carry.
#[derive(Clone, Copy)]
struct PointTimes {
    /// When the agent started, which is when its counters were zero.
    start: u64,
    now: u64,
}

/// Makes one request with all of the snapshot's metrics. [`batches`] splits it for sending.
pub fn request(snapshot: &Snapshot) -> Result<(Request, ExportSize)> {
    let times = PointTimes {
        start: snapshot.agent.started_at.unwrap_or_default().as_nanos() as u64,
        now: snapshot.taken_at.as_nanos() as u64,
    };
    let mut metrics = Vec::new();
    let size = for_each_family(snapshot, |family| {
        metrics.extend(
            family
                .get_metric()
                .chunks(POINTS_PER_METRIC)
                .map(|points| metric(&family, points, times)),
        );
        Ok(())
    })?;

    let resource_metrics = otlp::ResourceMetrics {
        resource: Some(resource(&snapshot.hostname)),
        scope_metrics: vec![otlp::ScopeMetrics {
            scope: Some(scope()),
            metrics,
            ..Default::default()
        }],
        ..Default::default()
    };
    Ok((Request { resource_metrics: vec![resource_metrics] }, size))
}

fn metric(family: &MetricFamily, points: &[Metric], times: PointTimes) -> otlp::Metric {
    let PointTimes { start, now } = times;
    let attributes = |point: &Metric| {
        point.get_label().iter().map(|pair| string_attribute(pair.name(), pair.value())).collect()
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
    let histogram_point = |point: &Metric| {
        let histogram = point.get_histogram();
        // Prometheus's buckets are cumulative and OTLP's are not. The total count is the last one.
        let cumulative = histogram.get_bucket().iter().map(|bucket| bucket.cumulative_count());
        let counts = cumulative
            .chain([histogram.get_sample_count()])
            .scan(0, |below, count| Some(count - std::mem::replace(below, count)));
        otlp::HistogramDataPoint {
            attributes: attributes(point),
            start_time_unix_nano: start,
            time_unix_nano: now,
            count: histogram.get_sample_count(),
            sum: Some(histogram.get_sample_sum()),
            bucket_counts: counts.collect(),
            explicit_bounds: histogram
                .get_bucket()
                .iter()
                .map(|bucket| bucket.upper_bound())
                .collect(),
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
            data_points: points.iter().map(histogram_point).collect(),
            aggregation_temporality: CUMULATIVE,
        }),
        _ => Data::Gauge(otlp::Gauge {
            data_points: numbers(0, |point| point.get_gauge().get_value()),
        }),
    };
    let (name, description) = (family.name().to_owned(), family.help().to_owned());
    otlp::Metric { name, description, data: Some(data), ..Default::default() }
}

/// Splits the result of [`request`] into requests that are small enough to send.
pub fn batches(mut request: Request) -> impl Iterator<Item = Request> {
    fn metrics_of(request: &mut Request) -> Option<&mut Vec<otlp::Metric>> {
        Some(&mut request.resource_metrics.first_mut()?.scope_metrics.first_mut()?.metrics)
    }
    let mut metrics =
        metrics_of(&mut request).map(std::mem::take).unwrap_or_default().into_iter().peekable();
    std::iter::from_fn(move || {
        metrics.peek()?;
        let mut batch = request.clone();
        let mut bytes = 0;
        while let Some(metric) = metrics.next_if(|_| bytes < BATCH_BYTES) {
            bytes += metric.encoded_len();
            metrics_of(&mut batch)?.push(metric);
        }
        Some(batch)
    })
}
