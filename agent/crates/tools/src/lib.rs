//! The commands that talk to a running agent, with one file for each.

mod child;
pub mod client;
pub mod config_file;
pub mod export;
pub mod flag_values;
pub mod import;
mod output;
pub mod pause;
pub mod profile;
pub mod progress;
mod selector;
pub mod status;
pub mod top;
pub mod trace;
