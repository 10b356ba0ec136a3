//! The plain data that the other crates exchange, and the pure functions on it. Nothing here reads
//! a file, a socket or a clock, so every crate may use it.
#![forbid(unsafe_code)]

pub mod capture;
pub mod control;
pub mod cuda;
pub mod custom_metric;
pub mod device;
pub mod explanation;
pub mod exports;
pub mod fair_share;
pub mod finding;
pub mod handle_names;
pub mod health;
pub mod histogram;
pub mod history;
pub mod host;
pub mod host_report;
pub mod incident;
pub mod jobs;
pub mod ledger;
pub mod losses;
pub mod messages;
pub mod overview;
mod pod_bytes;
pub mod pod_labels;
pub mod probes;
pub mod process;
pub mod ranks;
pub mod recent;
pub mod records;
pub mod reload;
pub mod sampling;
pub mod scope;
pub mod snapshot;
pub mod source;
pub mod stack;
pub mod step_grouping;
pub mod steps;
pub mod text;
pub mod units;
pub mod workload;
