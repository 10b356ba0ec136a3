//! Everything that goes into the engine or comes out of it, beside the events of the ring. These
//! messages are plain data, so a run can be logged and replayed.

mod input;
mod output;
mod query;

pub use input::Input;
pub use output::{EndedProcess, EndedWorkload, Output};
pub use query::{Answer, Query};
