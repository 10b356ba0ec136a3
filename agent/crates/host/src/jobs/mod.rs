//! Finds which jobs have a process on the host, and what their scheduler has given them.

mod batch_jobs;
mod collector;
mod gres;
mod hostlist;
mod member;
mod pid_cursor;
mod scanned_processes;
pub mod variables;

pub use batch_jobs::BatchJobs;
pub use collector::JobCollector;
pub use member::JobMember;
