//! Reads native frames: it takes each thread's registers, unwinds from them, and names the result.

mod capture;
mod frame_size;
#[cfg(test)]
mod frame_size_tests;
mod names;
mod step;
mod unwind;

pub use capture::capture_threads;
#[cfg(any(test, feature = "fuzz"))]
pub use capture::{CapturedThread, ThreadRegisters};
pub use names::FrameNames;
pub use unwind::{StackUnwinder, UnwoundStack};
