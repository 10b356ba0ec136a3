//! Parses and checks the `[[custom-metric]]` tables of the configuration file.

use std::ops::Range;

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeValue, ValueDeserializer};
use warpwatch_model::custom_metric::{CustomKind, CustomMetric, RecordMetric};

pub const MAX_CUSTOM_METRICS: usize = 32;
const MAX_BUCKETS: usize = 32;
/// The probes read the argument registers and the first three stack arguments.
const LAST_ARGUMENT: u8 = 8;
const RESERVED_PREFIXES: [&str; 3] = ["gpu_", "npu_", "warpwatch_"];
const HISTOGRAM_SUFFIXES: [&str; 3] = ["_bucket", "_count", "_sum"];
/// The values of these keys are words from a list, and can be in any case.
const ENUMERATED_KEYS: [&str; 4] = ["kind", "argument-type", "argument_type", "source"];
/// A duration metric that names no buckets gets these.
const DEFAULT_BUCKETS_SECONDS: [f64; 7] = [1e-5, 1e-4, 1e-3, 0.01, 0.1, 1.0, 10.0];

pub struct CustomMetricError {
    /// The bytes of the file that are wrong.
    pub span: Range<usize>,
    pub message: String,
}

/// A rule that one metric breaks, with the key whose line the error should name.
struct KeyError {
    key: &'static str,
    why: String,
}

#[derive(Default)]
pub struct CustomDefinitions {
    /// These metrics are measured by a probe on a library's function.
    pub probed: Vec<CustomMetric>,
    /// These metrics are made from the records that applications send.
    pub recorded: Vec<RecordMetric>,
}

fn read<T: DeserializeOwned>(table: &Spanned<DeValue>) -> Result<T, CustomMetricError> {
    let mut table = table.clone();
    for key in ENUMERATED_KEYS {
        if let DeValue::Table(entries) = table.get_mut()
            && let Some(DeValue::String(value)) = entries.get_mut(key).map(Spanned::get_mut)
        {
            value.to_mut().make_ascii_lowercase();
        }
    }
    let span = table.span();
    T::deserialize(ValueDeserializer::from(table)).map_err(|error| CustomMetricError {
        span: error.span().unwrap_or(span),
        message: error.message().to_owned(),
    })
}

pub fn parse(tables: &Spanned<DeValue>) -> Result<CustomDefinitions, CustomMetricError> {
    let DeValue::Array(tables) = tables.get_ref() else {
        return Err(CustomMetricError {
            span: tables.span(),
            message: "each custom metric is a table that starts with [[custom-metric]]".to_owned(),
        });
    };
    let mut definitions = CustomDefinitions::default();
    let mut names = Vec::new();
    for table in tables {
        let locate = |KeyError { key, why }, name: &str| CustomMetricError {
            span: table.get_ref().get(key).unwrap_or(table).span(),
            message: format!("custom metric {name:?}: {why}"),
        };
        if table.get_ref().get("source").is_some() {
            let metric: RecordMetric = read(table)?;
            check_name_and_help(&metric.name, &metric.help, metric.is_sum(), &names)
                .map_err(|error| locate(error, &metric.name))?;
            names.push(metric.name.clone());
            definitions.recorded.push(metric);
        } else {
            let mut metric: CustomMetric = read(table)?;
            check_probed(&mut metric, &names).map_err(|error| locate(error, &metric.name))?;
            names.push(metric.name.clone());
            definitions.probed.push(metric);
        }
    }
    Ok(definitions)
}

fn require(holds: bool, key: &'static str, why: &str) -> Result<(), KeyError> {
    if holds { Ok(()) } else { Err(KeyError { key, why: why.to_owned() }) }
}

/// `earlier` has the names of the metrics that are defined above this one.
fn check_name_and_help(
    name: &str,
    help: &str,
    is_counter: bool,
    earlier: &[String],
) -> Result<(), KeyError> {
    require(earlier.len() < MAX_CUSTOM_METRICS, "name", "at most 32 can be defined")?;
    let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && name.len() <= 128
        && name.starts_with(|first: char| first.is_ascii_alphabetic());
    require(is_name, "name", "a name has letters, digits and _, and starts with a letter")?;
    let is_own = RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    require(!is_own, "name", "gpu_, npu_ and warpwatch_ would clash with the agent's own metrics")?;
    require(earlier.iter().all(|other| other != name), "name", "it is defined twice")?;
    // With these two rules, no histogram's series can have another metric's name.
    require(
        name.ends_with("_total") == is_counter,
        "name",
        "the name has to end in _total for a count or a sum, and must not for any other kind",
    )?;
    let is_series = HISTOGRAM_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
    require(!is_series, "name", "_bucket, _count and _sum would clash with a histogram's series")?;
    require(!help.trim().is_empty(), "help", "its help is empty")
}

/// Checks a metric that needs a probe, and fills in its `bounds` from its buckets.
fn check_probed(metric: &mut CustomMetric, earlier: &[String]) -> Result<(), KeyError> {
    check_name_and_help(&metric.name, &metric.help, !metric.is_histogram(), earlier)?;
    let kind = metric.kind;
    let is_library =
        metric.path().is_some() || (!metric.library.is_empty() && !metric.library.contains('/'));
    require(
        is_library,
        "library",
        "a library is an absolute path or a file name, such as libnccl.so",
    )?;
    require(!metric.symbol.is_empty(), "symbol", "its symbol is empty")?;

    let takes_argument = matches!(kind, CustomKind::Sum | CustomKind::Histogram);
    require(
        metric.argument.is_some() == takes_argument,
        "argument",
        "a sum or a histogram needs an argument, and no other kind takes one",
    )?;
    require(
        metric.argument <= Some(LAST_ARGUMENT),
        "argument",
        "arguments are numbered from 0 to 8",
    )?;
    if kind == CustomKind::Duration {
        require(
            metric.allow_return_probe,
            "kind",
            "a duration needs a return probe, which kills a process that unwinds through it; \
                 set allow-return-probe = true if this function never throws",
        )?;
        require(
            !metric.symbol.starts_with("_Z"),
            "symbol",
            "a C++ function cannot be timed, because an exception that it throws would then kill \
             the process",
        )?;
    }
    require(
        metric.buckets.is_none() || metric.is_histogram(),
        "buckets",
        "only a duration or a histogram has buckets",
    )?;
    require(
        metric.buckets.is_some() || kind != CustomKind::Histogram,
        "kind",
        "a histogram needs buckets",
    )?;
    if metric.is_histogram() {
        let buckets = metric.buckets.as_deref().unwrap_or(&DEFAULT_BUCKETS_SECONDS);
        // The probes compare whole numbers, so the bounds of a duration are in nanoseconds.
        let scale = if kind == CustomKind::Duration { 1e9 } else { 1.0 };
        metric.bounds = buckets.iter().map(|bound| (bound * scale).round() as u64).collect();
        let is_bound = |bound: &f64| {
            (0.0..1e19 / scale).contains(bound) && (scale > 1.0 || bound.fract() == 0.0)
        };
        let rises =
            metric.bounds.is_sorted_by(|a, b| a < b) && (1..=MAX_BUCKETS).contains(&buckets.len());
        require(
            rises && buckets.iter().all(is_bound),
            "buckets",
            "buckets has to list 1 to 32 rising numbers, none of them negative; for an argument \
             they have to be whole numbers",
        )?;
    }
    warpwatch_probes::check_custom_library(metric).map_err(|why| KeyError { key: "symbol", why })
}
