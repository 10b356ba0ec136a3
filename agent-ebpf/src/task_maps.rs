//! The maps of the processes and threads that call the driver, keyed by their ids in the root pid
//! namespace. The `state` module adds their entries, and `lifecycle` removes them.

use agent_common::maps::{MAX_PROCESSES, MAX_THREADS, ProcessEntry, ThreadEntry};
use aya_ebpf::btf_maps::HashMap;
use aya_ebpf::macros::btf_map;

#[btf_map]
pub static PROCESSES: HashMap<u32, ProcessEntry, MAX_PROCESSES> = HashMap::new();

#[btf_map]
pub static THREADS: HashMap<u32, ThreadEntry, MAX_THREADS> = HashMap::new();
