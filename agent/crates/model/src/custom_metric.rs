//! The metrics that users define in the configuration file.

use std::path::Path;

use agent_common::cookie::integer;
use serde::Deserialize;

/// What a custom metric measures about the function that it probes.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CustomKind {
    /// The metric counts the calls.
    Calls,
    /// The metric is a histogram of the calls' durations, which needs a return probe.
    Duration,
    /// The metric is the sum of one argument.
    Sum,
    /// The metric is a histogram of one argument.
    Histogram,
}

/// The C type of the argument that a custom metric reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[repr(u8)]
pub enum IntegerType {
    #[default]
    U64 = integer::U64,
    U32 = integer::U32,
    I64 = integer::I64,
    I32 = integer::I32,
}

/// A metric that comes from a uprobe on a function of the user's choice.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct CustomMetric {
    pub name: String,
    pub help: String,
    /// The library is given by an absolute path, or by a file name that any process may map.
    pub library: String,
    pub symbol: String,
    pub kind: CustomKind,
    /// The position, counted from 0, of the argument that a sum or a histogram reads.
    pub argument: Option<u8>,
    #[serde(default, alias = "argument_type")]
    pub argument_type: IntegerType,

    /// The upper bounds of a histogram, as the configuration gives them.
    pub buckets: Option<Vec<f64>>,
    /// Whether the user accepts a return probe on the function, which a duration needs.
    #[serde(default, alias = "allow_return_probe")]
    pub allow_return_probe: bool,
    /// The `buckets` as whole numbers: nanoseconds for a duration, or else the argument's own unit.
    #[serde(skip)]
    pub bounds: Vec<u64>,
}

impl CustomMetric {
    pub fn is_histogram(&self) -> bool {
        matches!(self.kind, CustomKind::Duration | CustomKind::Histogram)
    }

    /// Returns the library's path, or `None` if the library is given by its file name.
    pub fn path(&self) -> Option<&Path> {
        Some(Path::new(&self.library)).filter(|path| path.is_absolute())
    }

    /// Whether a mapped file has the library's name, with or without a version after it.
    pub fn matches_file_name(&self, name: &[u8]) -> bool {
        let rest = name.strip_prefix(self.library.as_bytes());
        rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'.' | b' ')))
    }
}

/// A custom metric whose values applications send in their records.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecordMetric {
    pub name: String,
    pub help: String,
    kind: Aggregation,
    source: CustomSource,
}

/// How the values from several records are combined.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Aggregation {
    Sum,
    Gauge,
}

/// The `source` key in the configuration, which marks a metric as one from records.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum CustomSource {
    Records,
}

impl RecordMetric {
    pub fn is_sum(&self) -> bool {
        self.kind == Aggregation::Sum
    }
}
