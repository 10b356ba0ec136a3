//! `warpwatch why` on jobs that really hang in the simulated NCCL.

mod gathering;
mod hosts;
mod verdicts;
