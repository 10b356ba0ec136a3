//! The traced processes: who they are, what they are doing, and where their calls count.

pub mod activity;
mod failures;
mod gpu_map;
pub mod identity;
pub mod open_series;
mod out_of_memory_exits;
pub mod pending;
pub mod process;
pub mod progress;
pub mod reclaim;
pub mod table;
pub mod tracker;
