//! Serialises the structs of the kernel's ABI as their bytes, for `#[serde(with)]`. The probes
//! share their definitions, and cannot depend on serde.

use bytemuck::Pod;
use serde::de::Error as _;
use serde::{Deserialize as _, Deserializer, Serializer};

pub fn serialize<T: Pod, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(bytemuck::bytes_of(value))
}

pub fn deserialize<'de, T: Pod, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    bytemuck::try_pod_read_unaligned(&Vec::deserialize(deserializer)?).map_err(D::Error::custom)
}
