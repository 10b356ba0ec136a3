//! Applies what the agent has said about a process whose links come and go.

use agent_common::policy::{DEFAULT_POLICY, HitCounts, MAX_POLICIES, ProcessPolicy};
use aya_ebpf::btf_maps::HashMap;
use aya_ebpf::macros::btf_map;

use crate::sys;

#[btf_map]
static POLICIES: HashMap<u32, ProcessPolicy, MAX_POLICIES> = HashMap::new();

#[btf_map]
static HIT_COUNTS: HashMap<u32, HitCounts, MAX_POLICIES> = HashMap::new();

#[inline(always)]
pub fn of(pid: &u32) -> Option<&'static ProcessPolicy> {
    sys::entry(&POLICIES, pid).or_else(|| sys::entry(&POLICIES, &DEFAULT_POLICY)).map(|own| &*own)
}

/// The counts that a trap in this call adds to, if any.
#[inline(always)]
pub fn hit_counts(policy: &ProcessPolicy, pid: &u32, api: u8) -> Option<&'static mut HitCounts> {
    if policy.counted.contains(api) { sys::entry(&HIT_COUNTS, pid) } else { None }
}
