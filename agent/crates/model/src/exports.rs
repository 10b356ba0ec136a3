//! What each way out has last done.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// One try of an exporter.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExportAttempt {
    pub exporter: String,
    pub endpoint: String,
    /// `None` if it failed.
    pub delivered: Option<ExportSize>,
    /// The Unix time of the snapshot whose metrics it carried. A trace carries none.
    pub snapshot_taken_at: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ExportSize {
    pub families: usize,
    pub series: usize,
    pub took: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct ExportStatistics {
    pub endpoint: String,
    pub successes: u64,
    pub failures: u64,
    /// The last success, with its Unix time.
    pub last: Option<(ExportSize, Duration)>,
}

#[derive(Clone, Debug, Default)]
pub struct ExporterTable(pub BTreeMap<String, ExportStatistics>);

impl ExporterTable {
    pub fn announce(&mut self, exporter: String, endpoint: String) -> &mut ExportStatistics {
        let statistics = self.0.entry(exporter).or_default();
        statistics.endpoint = endpoint;
        statistics
    }

    pub fn note(&mut self, export: ExportAttempt, unix_now: Duration) {
        let statistics = self.announce(export.exporter, export.endpoint);
        statistics.successes += u64::from(export.delivered.is_some());
        statistics.failures += u64::from(export.delivered.is_none());
        statistics.last =
            export.delivered.map(|delivered| (delivered, unix_now)).or(statistics.last);
    }
}
