//! Turns a finished trace into a tree of spans and an analysis. docs/reference/traces.md has the format.

mod analysis;
mod document;
pub mod ids;
mod ranks;
mod report;
mod slowest_rank;
mod spans;
#[cfg(test)]
mod tests;
mod totals;

pub use analysis::TraceAnalysis;
pub use document::Trace;
pub(crate) use ranks::are_alike;
pub use spans::TraceSpan;
