//! Interprets snapshots and recordings: the diagnosis, the documents that show it, and the
//! analyses of profiles and traces. Nothing here reads a file or a clock.
#![forbid(unsafe_code)]

mod diagnosis;
pub mod diff;
mod disjoint_sets;
mod finding_list;
mod hang_reports;
mod health;
mod host_report;
pub mod incident_text;
pub mod jobs;
mod overview;
mod plain_text;
pub mod profile;
mod recent;
mod recording_diagnosis;
mod stack_subjects;
mod stack_text;
mod table;
pub mod trace;
pub mod why;

pub use diagnosis::{Diagnoser, FindingChanges, host_verdict};
pub use hang_reports::hang_reports;
pub use health::health;
pub use host_report::host_report;
pub use overview::overview;
pub use plain_text::ShowTime;
pub use recent::recent;
pub use recording_diagnosis::recording_diagnosis;
pub use stack_subjects::{StackSubject, stack_subjects};
pub use stack_text::stack_document_lines;
