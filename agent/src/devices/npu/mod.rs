//! The NPUs' readers.

mod accel;
mod rebellions;
pub mod rebellions_json;

pub use accel::Accel;
pub use rebellions::Rebellions;

use crate::source::Status;

fn no_devices(detail: impl Into<String>) -> Status {
    Status::unsupported("no_devices", detail)
}
