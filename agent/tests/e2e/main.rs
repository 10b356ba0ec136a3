//! Runs the real agent, as a user would. Tests that need root or outside files are ignored by
//! plain `cargo test`; `cargo xtask test` provides both.
#![expect(clippy::unwrap_used, reason = "a panic is a failed test")]

mod calls;
mod compilation;
mod custom;
mod discovery;
mod gpus;
mod ioctls;
mod kernels;
mod memory;
mod nvidia;
mod nvml;
mod processes;
mod prometheus;
mod rig;
mod safety;
mod serving;
mod waits;
