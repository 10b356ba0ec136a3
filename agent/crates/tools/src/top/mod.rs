//! `warpwatch top`: a live view of the findings, jobs and devices, in the terminal.

mod colours;
mod columns;
mod command;
mod devices;
mod filter;
mod findings;
mod fitting;
mod job_table;
mod keys;
mod layout;
mod monitor;
mod older_agent;
mod process_detail;
mod rows;
mod sparkline;
#[cfg(test)]
mod tests;
mod text;
mod view_state;

pub use command::{TopFlags, run};
