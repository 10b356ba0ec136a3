//! The agent's outputs.

mod counters;
pub mod device_families;
mod devices;
pub mod event_log;
mod family;
mod health;
mod metrics;
mod processes;
mod workloads;

pub use event_log::EventLog;
pub use health::health_json;
#[cfg(test)]
pub use metrics::direction_name;
pub use metrics::prometheus_text;
