//! The agent's outputs. All of them render the same snapshot, through the same metric families.
//! This is the only user of the prometheus crate.

mod counters;
pub mod device_families;
mod devices;
pub mod event_log;
mod exporter;
mod exporters;
mod families;
mod family;
mod json;
mod metrics;
pub mod otlp;
mod processes;
mod recordings;
mod records;
mod render;
mod textfile;
mod workloads;

pub use exporter::Exporter;
pub use render::{Format, prometheus_text, render};
pub use textfile::TextfileExporter;
