//! What the engine knows about GPUs and NPUs.

pub mod assignments;
pub mod gpu_registry;
pub mod table;
pub mod xids;
