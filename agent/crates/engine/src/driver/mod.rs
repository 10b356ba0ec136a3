//! The agent's copy of one process's driver state: its contexts, streams, memory and kernel names.

mod by_context;
mod compilations;
pub mod contexts;
mod distrusted;
mod handle_reads;
pub mod interner;
pub mod kernel_handles;
mod memory;
pub mod state;
mod streams;
pub mod tables;
