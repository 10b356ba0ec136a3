//! The agent's outputs. All of them render the same snapshot, through the same metric families.
//! This is the only user of the prometheus crate.

pub mod device_families;
pub mod event_log;
mod exporter;
mod json;
mod metrics;
pub mod otlp;
mod render;
mod textfile;

pub use exporter::Exporter;
pub use metrics::{DcgmMetric, dcgm_metrics};
pub use render::{Format, prometheus_text, render};
pub use textfile::TextfileExporter;
