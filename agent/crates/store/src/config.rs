//! The history's options, and how its size is divided.

use std::path::PathBuf;
use std::time::Duration;

const LARGEST_LOG_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug)]
pub struct HistoryConfig {
    pub folder: PathBuf,
    pub retention: Duration,
    /// This covers the database, its write-ahead log and the log's index.
    pub max_bytes: u64,
}

impl HistoryConfig {
    pub(crate) fn database_path(&self) -> PathBuf {
        self.folder.join("history.db")
    }

    /// The part of the size that is kept free for the write-ahead log and its index.
    pub(crate) fn log_bytes(&self) -> u64 {
        LARGEST_LOG_BYTES.min(self.max_bytes / 4)
    }

    pub(crate) fn database_bytes(&self) -> u64 {
        self.max_bytes - self.log_bytes()
    }

    /// The most that one transaction adds or removes. Each page that it touches goes to the log.
    pub(crate) fn transaction_bytes(&self) -> usize {
        (self.log_bytes() / 8) as usize
    }
}
