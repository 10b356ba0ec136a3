//! Readings of GPUs and NPUs, and their faults.

mod figures;
mod kind;
mod reading;
mod xid;

pub use figures::{Figure, Figures, MAX_MEMORY_BYTES};
pub use kind::{DeviceClass, DeviceKind, Vendor};
pub use reading::{
    Device, DeviceCondition, DeviceIdentity, DeviceProcess, MigInstance, PollScope,
    ProcessPlacement,
};
pub use xid::{Xid, XidSource};
