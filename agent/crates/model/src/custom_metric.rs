//! The metrics that users define in the configuration file.

use std::path::Path;

use agent_common::cookie::integer;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CustomKind {
    Calls,
    Duration,
    Sum,
    Histogram,
}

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

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct CustomMetric {
    pub name: String,
    pub help: String,
    /// An absolute path, or a file name that any process may map.
    pub library: String,
    pub symbol: String,
    pub kind: CustomKind,
    /// Counted from 0.
    pub argument: Option<u8>,
    #[serde(default, alias = "argument_type")]
    pub argument_type: IntegerType,

    pub buckets: Option<Vec<f64>>,
    #[serde(default, alias = "allow_return_probe")]
    pub allow_return_probe: bool,
    /// The buckets in nanoseconds, or in the argument's own unit.
    #[serde(skip)]
    pub bounds: Vec<u64>,
}

impl CustomMetric {
    pub fn is_histogram(&self) -> bool {
        matches!(self.kind, CustomKind::Duration | CustomKind::Histogram)
    }

    pub fn path(&self) -> Option<&Path> {
        Some(Path::new(&self.library)).filter(|path| path.is_absolute())
    }

    /// Whether a mapped file has the library's name, with or without a version after it.
    pub fn matches_file_name(&self, name: &[u8]) -> bool {
        let rest = name.strip_prefix(self.library.as_bytes());
        rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'.' | b' ')))
    }
}

/// One whose values applications give in their records.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecordMetric {
    pub name: String,
    pub help: String,
    kind: Aggregation,
    source: CustomSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Aggregation {
    Sum,
    Gauge,
}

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
