//! warpwatch: an eBPF host agent that shows what every process does on every GPU.
//! docs/architecture.md explains how the modules fit together. This is a library only so that
//! the fuzz targets can link it.

mod capture;
mod cli;
mod client;
mod config;
mod cuda;
mod devices;
mod engine;
mod export;
#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;
mod host;
mod notify;
mod pause;
mod pipeline;
mod probes;
mod profile;
mod records;
mod server;
mod source;
mod sys;
mod text;
mod tls;
mod top;
mod trace;
mod units;

pub use cli::main;

/// Makes a property test try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
