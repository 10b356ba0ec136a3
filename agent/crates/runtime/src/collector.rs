//! The interface of everything that has a thread of its own and reports to the engine.

pub use crate::spec::CollectorSpec;

use warpwatch_model::losses::Loss;
use warpwatch_model::messages::Output;

use crate::check::CheckReport;
use crate::context::CollectorContext;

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
