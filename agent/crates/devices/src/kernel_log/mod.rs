//! Finds the NVIDIA driver's fault reports (Xids) in the kernel's log. The log shows what NVML
//! cannot: a GPU that has fallen off the bus, and faults while NVML is down or paused.

mod collector;
mod parse;

pub use collector::KernelLogCollector;
pub use parse::KernelLogParser;
