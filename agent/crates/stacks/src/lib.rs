//! Reads the Python and native stacks of running processes, without stopping them.
//!
//! The agent has a [`StackReader`], which starts a child process for each target. Only that child
//! touches a tenant's memory and files, since either can be malformed or can block for good.

mod address_space;
mod caveats;
mod child;
mod child_handle;
mod driver;
mod dump;
mod elf;
#[cfg(any(test, feature = "fuzz"))]
pub mod made_up;
mod mappings;
mod native;
mod process_folder;
mod protocol;
mod python;
mod raw;
mod reader;
mod target;
mod text_budget;

pub use child::serve_as_stack_child;
pub use protocol::STACK_CHILD_COMMAND;
pub use reader::StackReader;
pub use target::{PendingCall, StackTarget};
