//! The sizes and names of NCCL's data types.

/// The bytes in one element, by the value of `ncclDataType_t`.
pub const NCCL_TYPE_BYTES: [u8; 12] = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1];

pub const NCCL_TYPE_NAMES: [&str; 12] = [
    "int8",
    "uint8",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
    "bfloat16",
    "float8e4m3",
    "float8e5m2",
];
