//! Interprets snapshots and recordings: the diagnosis, the documents that show it, and the
//! analyses of profiles and traces. Nothing here reads a file or a clock.
#![forbid(unsafe_code)]

mod diagnosis;
mod finding_list;
mod health;
mod host_report;
mod overview;
mod process_rows;
pub mod profile;
mod recording_diagnosis;
mod stack_subjects;
mod table;
pub mod trace;
pub mod why;

pub use diagnosis::{Diagnoser, FindingChanges};
pub use health::health;
pub use host_report::host_report;
pub use overview::overview;
pub use recording_diagnosis::recording_diagnosis;
pub use stack_subjects::{StackSubject, stack_subjects};
