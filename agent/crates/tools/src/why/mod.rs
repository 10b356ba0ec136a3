//! `warpwatch why`: gathers the reports of a job's agents, and prints their explanation.

mod command;
mod peers;
mod saved;

pub use command::{WhyFlags, run};
