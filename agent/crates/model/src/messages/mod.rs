//! Everything that goes into the engine or comes out of it, except the probes' events. These
//! messages are plain data, so a run can be logged and replayed.

mod input;
mod output;
mod query;

pub use input::Input;
pub use output::{EndedProcess, EndedWorkload, Output};
pub use query::{Answer, Query};
