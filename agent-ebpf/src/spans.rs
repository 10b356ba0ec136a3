//! Times the functions of custom duration metrics. They can nest and recurse, and they make
//! driver calls, so they do not use the thread's one place for a call in flight.

use agent_common::event::{Call, kind};
use agent_common::maps::Thread;
use aya_ebpf::btf_maps::LruHashMap;
use aya_ebpf::macros::btf_map;

use crate::emit::{self, tally};
use crate::sys;

/// From thread and metric, and the stack pointer at the return, to the time of entry. Entries of
/// calls that never return age out.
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
pub fn end(thread: &mut Thread, api: u8, return_stack: u64, now: u64) {
    let key = key(api, return_stack);
    let Some(time_ns) = sys::take(&SPANS, &key) else {
        tally!(span_unmatched);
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
    emit::call(&mut thread.writer, &call);
}
