//! What each way out has last done.

use std::collections::BTreeMap;
use std::time::Duration;

/// One try of an exporter.
#[derive(Clone, Debug)]
pub struct Export {
    pub exporter: &'static str,
    pub endpoint: String,
    /// `None` if it failed.
    pub delivered: Option<Delivered>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Delivered {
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
    pub last: Option<(Delivered, Duration)>,
}

#[derive(Clone, Debug, Default)]
pub struct Exports(pub BTreeMap<&'static str, ExportStatistics>);

impl Exports {
    pub fn announce(&mut self, exporter: &'static str, endpoint: String) -> &mut ExportStatistics {
        let statistics = self.0.entry(exporter).or_default();
        statistics.endpoint = endpoint;
        statistics
    }

    pub fn note(&mut self, export: Export, unix_now: Duration) {
        let statistics = self.announce(export.exporter, export.endpoint);
        statistics.successes += u64::from(export.delivered.is_some());
        statistics.failures += u64::from(export.delivered.is_none());
        statistics.last =
            export.delivered.map(|delivered| (delivered, unix_now)).or(statistics.last);
    }
}
