//! The interface of everything that has a thread of its own and reports to the engine.

use std::time::Duration;

use warpwatch_model::losses::Loss;
use warpwatch_model::messages::Output;
use warpwatch_model::source::Source;

use crate::check::CheckReport;
use crate::context::CollectorContext;

const DEFAULT_HEARTBEAT_LIMIT: Duration = Duration::from_secs(15);

/// What the supervisor has to know about a collector.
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

/// Making a collector must not touch the host, because `doctor` makes them all too.
pub trait Collector: Send {
    fn spec(&self) -> CollectorSpec;

    /// Works for as long as [`CollectorContext::should_run`] holds. It is called again after a
    /// pause and after a panic.
    fn run(&mut self, context: &CollectorContext);

    /// Lets go of the driver and withdraws what the engine would take for current. It is called
    /// for a pause and after a panic, and again for as long as it returns false.
    fn release(&mut self, _context: &CollectorContext) -> bool {
        true
    }

    /// The collector's end for the engine's outputs, if it wants any. This is asked once.
    fn mailbox(&mut self) -> Option<Box<dyn Mailbox>> {
        None
    }

    /// Tries once, for `doctor`, whether the collector could do its job here.
    fn check(&mut self) -> CheckReport {
        CheckReport::default()
    }
}

/// Takes the engine's outputs to one collector. It runs on the engine's thread, so it never waits.
pub trait Mailbox: Send + Sync {
    /// Every mailbox is offered every output, and ignores those that it does not want. The error
    /// says what is lost because a wanted one found no room.
    fn offer(&self, output: &Output) -> Result<(), Loss>;
}
