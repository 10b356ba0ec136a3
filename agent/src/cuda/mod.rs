//! What the agent knows about NVIDIA's interfaces.

mod api;
mod errors;
mod ioctls;
mod kernel_name;
#[cfg(test)]
mod nvidia_tests;
mod symbols;

pub use api::{Api, Effect, MemoryKind, Operation};
pub use errors::error_name;
pub use ioctls::ioctl_name;
pub use kernel_name::short_kernel_name;

/// The `api` of the first custom metric's events. Lower ones are rows of the symbol table.
pub const FIRST_CUSTOM_API: u8 = 208;
