//! warpwatch: an eBPF host agent that shows what every process does on every GPU.
//! docs/architecture.md explains how the modules fit together.

mod cli;
mod config;
mod cuda;
mod devices;
mod engine;
mod export;
mod host;
mod pipeline;
mod probes;
mod server;
mod source;
mod sys;
mod text;

fn main() -> std::process::ExitCode {
    cli::main()
}
