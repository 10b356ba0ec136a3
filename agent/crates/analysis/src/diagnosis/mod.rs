//! The one place that judges. It turns snapshots into findings and process states, which every
//! view, the log, the metrics and the alerts then show. docs/concepts/findings.md has the rules.

mod activity;
mod agent;
mod diagnoser;
mod errors;
mod gpu_load;
mod hangs;
mod hardware;
mod history;
mod memory_growth;
mod process_view;
mod shared_hangs;
mod slow_rank;
mod slower_steps;
mod stalls;
mod step_trend;
mod verdict;
mod waste;

pub use diagnoser::{Diagnoser, FindingChanges};
pub use slow_rank::slow_and_waiting;
pub use verdict::host_verdict;
