//! Turns the records of any number of hosts into jobs, their sums, and the report of one job.
//! docs/reference/job-reports.md has the rules.

mod advice;
mod document;
mod ending_advice;
mod gathered;
mod incident_index;
mod job;
mod list_text;
mod report_text;
mod row;
mod saved;
#[cfg(test)]
mod tests;
mod wording;

pub use document::JobsDocument;
pub use gathered::GatheredJobs;
pub(crate) use job::busy_ratio;
pub use list_text::{MAX_LISTED_JOBS, list_text};
pub use report_text::report_text;
pub use row::{JobAdvice, JobRow};
pub use saved::parse_saved_jobs;
