//! Turns the beginnings and ends of PyTorch's ranges into steps, step times and time spent waiting
//! for data. docs/concepts/steps.md has the rules.

mod allowance;
mod counting;
pub mod handler;
pub mod open_ranges;
pub mod process_ranges;
