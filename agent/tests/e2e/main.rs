//! Runs the real agent, as a user would. Tests that need root or outside files are ignored by
//! plain `cargo test`; `cargo xtask test` provides what the reason of each `#[ignore]` lists.
#![expect(clippy::unwrap_used, reason = "a panic is a failed test")]

mod access;
mod adaptive;
mod browser;
mod calls;
mod clients;
mod compilation;
mod custom;
mod devices;
mod discovery;
mod doctor;
mod exports;
mod faults;
mod gpu_check;
mod gpus;
mod health;
mod import;
mod ioctls;
mod kernels;
mod losses;
mod memory;
mod npus;
mod nvidia;
mod nvml;
mod old_kernel;
mod otlp;
mod overload;
mod pause;
mod processes;
mod profiles;
mod prometheus;
mod python;
mod records;
mod releases;
mod replay;
mod rig;
mod safety;
mod serving;
mod sick_driver;
mod stuck_proc;
mod tenants;
mod top;
mod traces;
mod verdicts;
mod waits;
