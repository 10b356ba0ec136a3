//! The commands that talk to a running agent, each in its own module, and what they share.

mod child;
pub mod client;
pub mod config_file;
pub mod export;
pub mod flag_values;
pub mod import;
mod output;
pub mod pause;
pub mod profile;
mod profile_files;
pub mod progress;
mod selector;
mod signals;
pub mod stack;
pub mod status;
pub mod top;
pub mod trace;
pub mod why;
