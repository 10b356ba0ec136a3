//! Turns a captured profile into a timeline, and into an analysis as JSON, text and HTML. The
//! capture comes from the agent or from a PyTorch profiler's trace.

mod allocations;
mod analysis;
mod buckets;
mod escape;
mod gpu_track;
mod gpu_utilization;
mod groups;
mod host_rules;
mod html;
mod job_verdict;
#[cfg(test)]
pub(crate) mod made_up;
mod plots;
mod prepare;
mod process_verdict;
mod processes;
mod pytorch;
mod report;
mod series;
#[cfg(test)]
mod step_tests;
mod steps;
#[cfg(test)]
mod tests;
mod time_use;
mod timeline;
mod track_rules;
mod verdict;

pub(crate) use analysis::ANALYSIS_VERSION;
pub use analysis::ProfileAnalysis;
pub(crate) use groups::PerStep;
pub use html::html;
pub use prepare::prepare;
pub use pytorch::Imported;
pub use report::text_report;
pub(crate) use steps::StepSummary;
pub use timeline::write_timeline;

pub use crate::table::{Table, TableColumn};
