//! What the supervisor has to know about a collector.

use std::time::Duration;

use warpwatch_model::source::Source;

const DEFAULT_HEARTBEAT_LIMIT: Duration = Duration::from_secs(15);

pub struct CollectorSpec {
    /// The name of its thread, and of the collector in the log.
    pub name: String,
    /// The sources whose status it reports.
    pub sources: Vec<Source>,
    /// Whether the agent is ready only once this collector has had its first try.
    pub delays_readiness: bool,
    /// Whether it holds on to a driver, and so has to let go for `warpwatch pause`.
    pub holds_driver: bool,
    /// After working for this long without a heartbeat, its sources are shown as unresponsive.
    pub heartbeat_limit: Duration,
}

impl CollectorSpec {
    /// A collector that delays readiness and holds no driver.
    pub fn new(name: impl Into<String>, sources: impl Into<Vec<Source>>) -> Self {
        Self {
            name: name.into(),
            sources: sources.into(),
            delays_readiness: true,
            holds_driver: false,
            heartbeat_limit: DEFAULT_HEARTBEAT_LIMIT,
        }
    }
}
