//! Reads native frames: it takes each thread's registers, unwinds from them, and names the result.

mod capture;
mod frame_size;
mod names;
mod step;
mod unwind;

pub use capture::capture_threads;
pub use names::FrameNames;
pub use unwind::StackUnwinder;
