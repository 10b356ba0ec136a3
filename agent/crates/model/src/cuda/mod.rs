//! What the agent knows about NVIDIA's interfaces.

mod api;
mod data_types;
mod direction;
mod errors;
mod ioctls;
mod kernel_name;
mod libraries;
mod symbols;

pub use api::{
    Api, Effect, ExportVariants, FIRST_CUSTOM_API, MemoryKind, Operation, ReturnProbePolicy,
};
pub use data_types::{NCCL_TYPE_BYTES, NCCL_TYPE_NAMES};
pub use direction::direction_name;
pub use errors::{OUT_OF_MEMORY, fatal_error_cause};
pub use ioctls::ioctl_name;
pub use kernel_name::short_kernel_name;
pub use libraries::{DRIVER, NCCL, TRACED_LIBRARIES, TracedLibrary, mapped_file_name};
