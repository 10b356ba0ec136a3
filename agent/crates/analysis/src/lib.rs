//! Interprets snapshots and recordings: the host's health, the overview, and the analyses of
//! profiles and traces. Everything here is a pure function of its arguments.
#![forbid(unsafe_code)]

mod health;
mod host_verdict;
mod overview;
mod process_rows;
pub mod profile;
mod table;
pub mod trace;

pub use health::health;
pub use overview::overview;
