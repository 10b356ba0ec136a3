//! Byte offsets in the driver's argument structs. A test compiles them against NVIDIA's cuda.h.

/// `CUlaunchConfig`. Grid, block and shared memory are seven consecutive 32-bit fields.
pub mod launch_config {
    pub const GEOMETRY: u64 = 0;
    pub const STREAM: u64 = 32;
}

/// Where a pitched copy's descriptor keeps what the probes need.
#[derive(Clone, Copy)]
pub struct Pitched {
    pub source_type: u64,
    pub destination_type: u64,
    /// Width in bytes, then height, then depth if there is one.
    pub extent: u64,
    pub has_depth: bool,
}

/// `CUDA_MEMCPY2D`.
pub const COPY_2D: Pitched =
    Pitched { source_type: 16, destination_type: 72, extent: 112, has_depth: false };

/// `CUDA_MEMCPY3D` and `CUDA_MEMCPY3D_PEER`.
pub const COPY_3D: Pitched =
    Pitched { source_type: 32, destination_type: 120, extent: 176, has_depth: true };

/// `CUmemorytype`.
pub mod memory_type {
    pub const HOST: u32 = 1;
    pub const DEVICE: u32 = 2;
    pub const ARRAY: u32 = 3;
}

/// `CUDA_MEMCPY3D_BATCH_OP`.
pub mod batch_op {
    pub const SIZE: u64 = 112;
    pub const SOURCE_TYPE: u64 = 0;
    pub const DESTINATION_TYPE: u64 = 40;
    /// Width, height and depth, in elements.
    pub const EXTENT: u64 = 80;
    /// The operand type whose elements are bytes.
    pub const POINTER: u32 = 1;
}

/// `CUmemAllocationProp` and `CUmemPoolProps`.
pub mod properties {
    pub const ALLOCATION_TYPE: u64 = 0;
    /// A 32-bit type, then a 32-bit id.
    pub const LOCATION: u64 = 8;

    pub const MANAGED: u32 = 2;
    pub const ON_DEVICE: u32 = 1;
    /// Any host memory, a given NUMA node, or the nearest one.
    pub const ON_HOST: [u32; 3] = [2, 3, 4];
}
