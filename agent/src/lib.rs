//! warpwatch: an eBPF host agent that shows what every process does on every GPU.
//! docs/architecture.md explains how the modules fit together. This is a library only so that
//! the fuzz targets can link it.

mod cli;
mod collectors;
mod config;

mod devices;
mod engine;
mod export;
#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;
mod host;
mod notify;

mod engine_handle;
mod engine_loop;
mod event_log;
mod probes;
mod profile;
mod push;
mod trace_export;

mod server;

mod top;
mod trace;

pub use cli::main;
