//! Records, in which applications report their own work on the GPU. docs/records.md has the format.

mod metrics;
mod parse;
mod record;

pub use metrics::{BUILT_IN, BuiltInMetric, RecordMetricId};
pub use parse::{parse, whole_number};
pub use record::{Record, RecordDevice, RecordKind, RecordSender};
