//! The successes and failures of the exporters, which deliver metrics, traces and logs.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// One attempt of an exporter to deliver.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExportAttempt {
    pub exporter: String,
    pub endpoint: String,
    /// This is `None` if the attempt failed.
    pub delivered: Option<ExportSize>,
    /// The Unix time of the snapshot whose metrics were sent, or `None` for a trace or logs.
    pub snapshot_taken_at: Option<Duration>,
}

/// How large one delivery was, and how long it took.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ExportSize {
    /// The number of metric families, which is 1 for a trace or logs.
    pub families: usize,
    /// The number of series, of a trace's spans, or of log records.
    pub series: usize,
    pub took: Duration,
}

/// The totals of one exporter since the agent started.
#[derive(Clone, Debug, Default)]
pub struct ExportStatistics {
    pub endpoint: String,
    pub successes: u64,
    pub failures: u64,
    /// The records that will never be delivered. Only an exporter with a queue has this.
    pub dropped: Option<u64>,
    /// The last delivery that succeeded, with its Unix time.
    pub last: Option<(ExportSize, Duration)>,
}

/// The statistics of every exporter, by the exporter's name.
#[derive(Clone, Debug, Default)]
pub struct ExporterTable(pub BTreeMap<String, ExportStatistics>);

impl ExporterTable {
    /// Adds the exporter if it is new, and sets its endpoint.
    pub fn register(&mut self, exporter: String, endpoint: String) -> &mut ExportStatistics {
        let statistics = self.0.entry(exporter).or_default();
        statistics.endpoint = endpoint;
        statistics
    }

    pub fn add_dropped(&mut self, exporter: String, records: u64) {
        *self.0.entry(exporter).or_default().dropped.get_or_insert(0) += records;
    }

    /// Counts one attempt.
    pub fn record(&mut self, export: ExportAttempt, unix_now: Duration) {
        let statistics = self.register(export.exporter, export.endpoint);
        match export.delivered {
            Some(size) => {
                statistics.successes += 1;
                statistics.last = Some((size, unix_now));
            }
            None => statistics.failures += 1,
        }
    }
}
