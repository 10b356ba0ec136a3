//! Runs the real agent, as a user would. Tests that need root or outside files are ignored by
//! plain `cargo test`; `cargo xtask test` provides what the reason of each `#[ignore]` lists.
#![expect(clippy::unwrap_used, reason = "a panic is a failed test")]

mod access;
mod adaptive;
mod browser;
mod budget;
mod calls;
mod clients;
mod compilation;
mod custom;
mod devices;
mod discovery;
mod doctor;
mod exports;
mod fairness;
mod faults;
mod findings;
mod fleet;
mod gpu_check;
mod gpus;
mod handle_names;
mod hangs_in_driver;
mod hardware;
mod health;
mod host_jobs;
mod import;
mod ioctls;
mod kernels;
#[cfg(target_arch = "x86_64")]
mod linked_nccl;
mod long_jumps;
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
mod ranks;
mod real_nccl;
mod records;
mod releases;
mod replay;
mod rig;
mod safety;
mod scope;
mod serving;
mod shims;
mod sick_driver;
mod stacks;
mod stuck_proc;
mod tenants;
mod top;
mod traces;
#[cfg(target_arch = "x86_64")]
mod unwinding;
mod verdicts;
mod verdicts_on_hangs;
mod waits;
mod why;
