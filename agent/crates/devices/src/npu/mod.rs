//! The NPUs' readers.

mod accel;
mod rebellions;
mod rebellions_json;

pub use accel::AccelReader;
pub use rebellions::RebellionsReader;
pub use rebellions_json::parse_rbln_smi;
