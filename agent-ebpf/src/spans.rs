//! Times the functions of custom duration metrics. They can nest, recurse and make driver calls, so
//! they cannot use `Thread::in_flight`, which holds one call.

use agent_common::event::{Call, kind};
use agent_common::maps::ThreadEntry;
use aya_ebpf::btf_maps::LruHashMap;
use aya_ebpf::macros::btf_map;

use crate::emit::{self, increment};
use crate::sys;

/// The entry time of each call in flight, keyed by thread, metric and the stack pointer at the
/// return. The map is an LRU so that calls which never return are evicted.
#[btf_map]
static SPANS: LruHashMap<[u64; 2], u64, 8192> = LruHashMap::new();

#[inline(always)]
fn key(api: u8, return_stack: u64) -> [u64; 2] {
    [u64::from(sys::root_ids().1) << 8 | u64::from(api), return_stack]
}

#[inline(never)]
pub fn begin(api: u8, return_stack: u64) {
    let _ = SPANS.insert(key(api, return_stack), sys::now_ns(), 0);
}

#[inline(never)]
pub fn end(thread: &mut ThreadEntry, api: u8, return_stack: u64, now: u64) {
    let key = key(api, return_stack);
    let Some(time_ns) = sys::take(&SPANS, &key) else {
        increment!(span_unmatched);
        return;
    };
    let (origin, duration_ns) = (thread.origin, now.wrapping_sub(time_ns));
    let call = Call {
        kind: kind::CALL,
        api,
        flags: Call::RETURNED,
        origin,
        time_ns,
        duration_ns,
        ..Call::default()
    };
    emit::call(&mut thread.ring_fill, &call);
}
