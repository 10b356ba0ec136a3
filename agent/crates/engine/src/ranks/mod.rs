//! Processes as ranks of a job: their NCCL communicators, and what their launchers have told them.

mod communicator;
mod communicator_table;
pub mod completeness;
pub mod exits;
pub mod late_users;
pub mod listed;
pub mod observe;
pub mod state;
pub mod upkeep;
