//! warpwatch: an eBPF host agent that shows what every process does on every GPU.
//! docs/contributing/architecture.md explains how the modules fit together. This is a library only so that
//! the fuzz targets can link it.

mod cli;
mod collectors;
mod config;

#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;
mod log_export;
mod notify;

mod engine_handle;
mod engine_loop;
mod event_log;
mod hang_stacks;
mod otlp_senders;
mod periodic_diagnosis;
mod push;
mod reload;
mod trace_export;

mod server;

pub use cli::main;
