//! Reads CPython's frames from its memory. It follows only the pointers from threads to frames, to
//! code objects and to their names, so it never comes to a variable.

mod frames;
#[cfg(test)]
mod header_tests;
mod interpreter;
mod layout;
mod lines;
mod objects;
mod threads;

pub use frames::FrameReader;
pub use interpreter::find;
pub use threads::thread_states;
#[cfg(any(test, feature = "fuzz"))]
pub use {interpreter::Interpreter, layout::PythonLayout};
