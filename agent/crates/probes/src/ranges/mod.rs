//! The probes on the functions that begin and end PyTorch's `record_function` ranges.

mod library;
pub mod links;
pub mod sites;
