//! Parses and validates one record, which is one line of JSON in a request.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::metrics::{BUILT_IN, RecordMetricId};
use super::record::{Record, RecordDevice, RecordKind};
use crate::custom_metric::RecordMetric;
use crate::text;

/// A longer duration is nearly always a timestamp in the wrong field.
const MAX_DURATION_NS: u64 = 30 * 24 * 3600 * 1_000_000_000;
/// A start has to lie in the years 2001 to 2286.
const PLAUSIBLE_UNIX_NS: std::ops::Range<u64> =
    1_000_000_000_000_000_000..10_000_000_000_000_000_000;
/// This limit keeps every sum finite.
const MAX_METRIC_VALUE: f64 = 1e30;

/// The fields are checked one by one, so that a refusal can name its field.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a JSON object")]
struct UncheckedRecord {
    r#type: Value,
    name: Value,
    operation: Value,
    device: Value,
    stream: Value,
    start_ns: Value,
    duration_ns: Value,
    bytes: Value,
    success: Value,
    error: Value,
    correlation_id: Value,
    source: Value,
    metrics: Value,
}

/// Also accepts a float without a fraction, because some writers of JSON give 4096 as 4096.0.
pub fn whole_number(value: &Value) -> Option<u64> {
    let is_whole = |number: &f64| number.fract() == 0.0 && (0.0..1e19).contains(number);
    value.as_u64().or_else(|| value.as_f64().filter(is_whole).map(|number| number as u64))
}

fn whole_number_field(field: &str, value: &Value) -> Result<Option<u64>, String> {
    match whole_number(value) {
        None if !value.is_null() => Err(format!("{field} has to be a whole number from 0 up")),
        number => Ok(number),
    }
}

/// An empty string counts as absent.
fn text_field(
    field: &str,
    value: &Value,
    sanitize: fn(&[u8]) -> String,
) -> Result<Option<String>, String> {
    match value {
        Value::String(string) => {
            Ok(Some(sanitize(string.as_bytes())).filter(|string| !string.is_empty()))
        }
        Value::Null => Ok(None),
        _ => Err(format!("{field} has to be a string")),
    }
}

fn require(condition: bool, message: &str) -> Result<(), String> {
    if condition { Ok(()) } else { Err(message.to_owned()) }
}

/// The error says what is wrong with the line, in text that is safe to print.
pub fn parse(line: &[u8], custom: &[RecordMetric]) -> Result<Record, String> {
    require(line.trim_ascii_start().starts_with(b"{"), "expected one JSON object on each line")?;
    let line: UncheckedRecord = serde_json::from_slice(line).map_err(|error| {
        text::label(error.to_string().replace(" at line 1 column", " at column").as_bytes())
    })?;
    let kind = RecordKind::deserialize(&line.r#type)
        .map_err(|_| "type has to be kernel, memory, compilation or window")?;
    let name = text_field("name", &line.name, text::long_name)?;
    let operation = text_field("operation", &line.operation, text::label)?;
    require(
        name.is_some() || matches!(kind, RecordKind::Memory | RecordKind::Window),
        "name is missing",
    )?;
    require(operation.is_some() || kind != RecordKind::Memory, "operation is missing")?;
    let duration_ns =
        whole_number_field("duration_ns", &line.duration_ns)?.ok_or("duration_ns is missing")?;
    require(duration_ns <= MAX_DURATION_NS, "duration_ns is over 30 days")?;
    let start_ns = whole_number_field("start_ns", &line.start_ns)?;
    require(
        start_ns.is_none_or(|time| PLAUSIBLE_UNIX_NS.contains(&time)),
        "start_ns has to be Unix time in nanoseconds",
    )?;

    let error = match (&line.success, text_field("error", &line.error, text::label)?) {
        (Value::Bool(true), Some(_)) => return Err("success is true, but there is an error".into()),
        (Value::Bool(false), error) => error.or(Some("failure".to_owned())),
        (Value::Bool(true) | Value::Null, error) => error,
        _ => return Err("success has to be true or false".into()),
    };
    let ordinal_in_text = || line.device.as_str()?.trim_start_matches("cuda:").parse().ok();
    let device = match whole_number_field("device", &line.device)
        .ok()
        .flatten()
        .or_else(ordinal_in_text)
        .map(u8::try_from)
    {
        Some(Ok(ordinal)) => RecordDevice::Ordinal(Some(ordinal)),
        _ => text_field("device", &line.device, text::label)
            .map_err(|_| "device has to be a UUID, or a number from 0 to 255")?
            .filter(|uuid| uuid != "unknown" && uuid != "cuda")
            .map_or(RecordDevice::Ordinal(None), RecordDevice::Uuid),
    };
    let metrics = Option::<BTreeMap<String, f64>>::deserialize(&line.metrics)
        .map_err(|_| "metrics has to be an object of numbers")?;
    let metrics =
        metrics.iter().flatten().map(|(key, value)| checked_metric(key, *value, kind, custom));
    Ok(Record {
        kind,
        name: name.unwrap_or_default(),
        operation: operation.unwrap_or_default(),
        device,
        stream: whole_number_field("stream", &line.stream)?.unwrap_or(0),
        start_ns,
        duration_ns,
        bytes: whole_number_field("bytes", &line.bytes)?,
        error,
        correlation_id: text_field("correlation_id", &line.correlation_id, text::label)?,
        is_from_profiler: text_field("source", &line.source, text::label)?.as_deref()
            == Some("profiler"),
        metrics: metrics.collect::<Result<_, _>>()?,
    })
}

/// Finds the metric that `key` names, and checks that the record's kind and the value suit it.
fn checked_metric(
    key: &str,
    value: f64,
    kind: RecordKind,
    custom: &[RecordMetric],
) -> Result<(RecordMetricId, f64), String> {
    let built_in = BUILT_IN.iter().position(|metric| metric.key == key || metric.name == key);
    let (metric, range) = match (built_in, custom.iter().position(|metric| metric.name == key)) {
        (_, Some(index)) if kind == RecordKind::Kernel => {
            let is_sum = custom[index].is_sum();
            (
                RecordMetricId::Custom { index, is_sum },
                if is_sum { 0.0 } else { -MAX_METRIC_VALUE }..=MAX_METRIC_VALUE,
            )
        }
        (Some(index), _) if kind == RecordKind::Kernel => (
            RecordMetricId::BuiltIn(index),
            0.0..=if BUILT_IN[index].is_ratio() { 1.0 } else { MAX_METRIC_VALUE },
        ),
        (Some(_), _) if kind == RecordKind::Memory && key == "memory_bandwidth" => {
            (RecordMetricId::OperationBandwidth, 0.0..=MAX_METRIC_VALUE)
        }
        (Some(_), _) | (_, Some(_)) => return Err(format!("the metric {key} is for kernels only")),
        (None, None) => {
            return Err(format!(
                "the metric {} is neither built in nor in the configuration",
                text::label(key.as_bytes())
            ));
        }
    };
    if !range.contains(&value) {
        return Err(format!(
            "the metric {key} has to be from {:?} to {:?}",
            range.start(),
            range.end()
        ));
    }
    Ok((metric, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_names_its_cause() {
        for (fields, cause) in [
            (r#""duration_ns":-1"#, "duration_ns has to be a whole"),
            (r#""duration_ns":1.5"#, "duration_ns has to be a whole"),
            (r#""duration_ns":1700000000000000000"#, "over 30 days"),
            (r#""duration_ns":1,"start_ns":1700000000"#, "Unix time"),
            (r#""duration_ms":1"#, "unknown field `duration_ms`"),
            (r#""duration_ns":1,"pod":"theirs""#, "unknown field `pod`"),
            (r#""duration_ns":1,"success":true,"error":"x""#, "success is true"),
            (r#""duration_ns":1,"device":-1"#, "device has to be"),
            (
                r#""duration_ns":1,"metrics":{"occupancy":75}"#,
                "occupancy has to be from 0.0 to 1.0",
            ),
            (r#""duration_ns":1,"metrics":{"\u001b":1}"#, r"\x1b is neither"),
            (r#""duration_ns":1,"#, "column"),
        ] {
            let line = format!(r#"{{"type":"kernel","name":"k",{fields}}}"#);
            let refusal = parse(line.as_bytes(), &[]).unwrap_err();
            assert!(refusal.contains(cause), "{fields}: {refusal}");
        }
    }

    #[test]
    fn a_device_may_be_numbered_as_pytorch_prints_it() {
        for device in ["3", "3.0", r#""3""#, r#""cuda:3""#] {
            let line = format!(r#"{{"type":"window","duration_ns":1,"device":{device}}}"#);
            assert_eq!(parse(line.as_bytes(), &[]).unwrap().device, RecordDevice::Ordinal(Some(3)));
        }
    }

    #[test]
    fn a_number_may_be_written_as_a_float_and_null_is_absent() {
        let line = br#"{"type":"memory","operation":"copy","duration_ns":1.2e5,"bytes":null,"success":false}"#;
        let record = parse(line, &[]).unwrap();
        assert_eq!(
            (record.duration_ns, record.bytes, record.error.as_deref()),
            (120_000, None, Some("failure"))
        );
    }
}
