//! Device readings. NVML runs in a child process, because a driver call can hang for good, write
//! past its buffer or pin an old library, and only a process can be abandoned and replaced.

mod child;
mod nvml;
mod poller;
mod reading;
mod supervisor;

pub use poller::{POLLER_COMMAND, serve_as_poller};
#[cfg(test)]
pub use reading::Resident;
pub use reading::{Gpu, Placement};
pub use supervisor::start;
