//! The sizes of NCCL's data types.

/// The bytes in one element, by the value of `ncclDataType_t`.
pub const NCCL_TYPE_BYTES: [u8; 12] = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1];
