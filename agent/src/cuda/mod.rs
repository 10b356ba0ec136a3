//! What the agent knows about the CUDA driver API.

mod errors;
#[cfg(test)]
mod nvidia_tests;
mod symbols;

pub use errors::error_name;
pub use symbols::{Api, Operation};
