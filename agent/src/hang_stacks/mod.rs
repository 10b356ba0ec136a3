//! Takes the stacks that explain or prove a hang, and keeps them for `warpwatch why`.

mod collector;
mod driver_checks;
mod keeper;
mod saved;

pub use collector::{StackCollector, StackTrigger};
pub use keeper::StackKeeper;
