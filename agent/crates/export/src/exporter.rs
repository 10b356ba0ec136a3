//! The interface of an exporter that delivers snapshots on a timer, without being asked.

use std::time::Duration;

use anyhow::Result;
use warpwatch_model::exports::ExportSize;
use warpwatch_model::snapshot::Snapshot;
use warpwatch_model::source::{Source, SourceStatus};

pub trait Exporter: Send {
    /// The source that reports its status. The source's name is also the `exporter` label's value.
    const SOURCE: Source;

    /// Where it delivers, in a form that can be shown to anyone.
    fn endpoint(&self) -> String;

    /// The longest that one delivery can take without anything being stuck.
    fn longest_delivery(&self) -> Duration;

    /// Delivers the snapshot, and calls `on_retry` with each failure that it is going to retry.
    fn deliver(
        &mut self,
        snapshot: Snapshot,
        on_retry: &dyn Fn(SourceStatus),
    ) -> Result<ExportSize, SourceStatus>;

    /// The status after a delivery that has succeeded.
    fn healthy(&self) -> SourceStatus;

    /// How long to wait after a delivery that took this long.
    fn wait_after(&self, took: Duration) -> Duration;
}
