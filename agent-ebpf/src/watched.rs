//! The processes that a profile or a trace is about. Children are entered here as they are forked,
//! so that the shortest is followed from its first call.

use agent_common::maps::{MAX_WATCHED, watch};
use aya_ebpf::btf_maps::{Array, HashMap};
use aya_ebpf::macros::btf_map;

use crate::sys;

#[btf_map]
pub static WATCHED: HashMap<u32, u32, MAX_WATCHED> = HashMap::new();

#[btf_map]
static WATCH_LIMIT: Array<u32, 1> = Array::new();

#[inline(always)]
pub fn limit() -> u32 {
    sys::array_entry(&WATCH_LIMIT, 0).map_or(watch::NOT, |limit| *limit)
}

#[inline(always)]
pub fn level(pid: &u32) -> u32 {
    match limit() {
        watch::NOT => watch::NOT,
        limit => sys::entry(&WATCHED, pid).map_or(watch::NOT, |own| limit.min(*own)),
    }
}
