//! The readers of NPUs (neural processing units): accelerators other than GPUs.

mod accel;
mod rebellions;
mod rebellions_json;

pub use accel::AccelReader;
pub use rebellions::RebellionsReader;
pub use rebellions_json::parse_rbln_smi;
