//! The history: the records of jobs and the incidents, in one SQLite file. It does no accounting.
//! Each entry that the engine hands out replaces the stored one with its id.
#![forbid(unsafe_code)]

mod backlog;
mod clock;
mod collector;
mod compression;
mod config;
mod database;
mod doctor;
mod entry;
mod error;
mod figures;
mod filter;
mod folder;
mod handle;
mod omissions;
mod pruning;
mod reader;
mod schema;
#[cfg(test)]
mod tests;
mod writer;

pub use collector::HistoryCollector;
pub use config::HistoryConfig;
pub use error::HistoryError;
pub use handle::HistoryHandle;
pub use writer::HistoryWriter;
