//! The processes that a profile or a trace is recording. The fork probe adds their children, so
//! that even the shortest-lived child is recorded from its first call.

use agent_common::maps::{MAX_WATCHED, watch};
use aya_ebpf::btf_maps::{Array, HashMap};
use aya_ebpf::macros::btf_map;

use crate::sys;

#[btf_map]
pub static WATCHED: HashMap<u32, u32, MAX_WATCHED> = HashMap::new();

#[btf_map]
static WATCH_LIMIT: Array<u32, 1> = Array::new();

/// The highest level that any process gets now.
#[inline(always)]
pub fn limit() -> u32 {
    sys::array_entry(&WATCH_LIMIT, 0).map_or(watch::OFF, |limit| *limit)
}

/// The level of one process, by its pid in the agent's namespace.
#[inline(always)]
pub fn level(pid: &u32) -> u32 {
    match limit() {
        watch::OFF => watch::OFF,
        limit => sys::entry(&WATCHED, pid).map_or(watch::OFF, |own| limit.min(*own)),
    }
}
