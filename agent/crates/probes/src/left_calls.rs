//! Finds the calls in flight that a long jump has left. The probes notice that only at the thread's
//! next call, so a thread that then rests would seem to hang for good.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use agent_common::event::Origin;
use agent_common::maps::ThreadEntry;
use warpwatch_host::CallFrame;
use warpwatch_runtime::sys;

/// Most waits end sooner than this, and are never looked at.
const LONG_CALL: Duration = Duration::from_secs(1);
const CHECKS_PER_PASS: usize = 64;

/// A call is known by its thread's id and the time at which it began.
type CallKey = (u32, u64);

#[derive(Clone, Copy)]
struct LongCall {
    thread: Origin,
    frame: CallFrame,
    checked_at: Duration,
    is_left: bool,
}

/// The engine's thread lists the long calls, and the probes' thread looks at their stacks. The list
/// is no longer than the map of threads.
#[derive(Default)]
pub struct LeftCalls(Mutex<HashMap<CallKey, LongCall>>);

impl LeftCalls {
    /// Takes all the threads that have a call in flight, and drops those that have left it.
    pub fn remove_from(&self, threads: &mut Vec<&ThreadEntry>) {
        let now = sys::monotonic_now();
        let mut long_calls = sys::lock(&self.0);
        let before = std::mem::take(&mut *long_calls);
        threads.retain(
            |ThreadEntry { origin, return_stack, return_address, in_flight, .. }| {
                if now.saturating_sub(Duration::from_nanos(in_flight.time_ns)) < LONG_CALL {
                    return true;
                }
                let key = (origin.tid, in_flight.time_ns);
                let call = before.get(&key).copied().unwrap_or(LongCall {
                    thread: *origin,
                    frame: CallFrame {
                        return_stack: *return_stack,
                        return_address: *return_address,
                    },
                    checked_at: Duration::ZERO,
                    is_left: false,
                });
                long_calls.insert(key, call);
                !call.is_left
            },
        );
    }

    /// Looks at the calls that have gone longest without that.
    pub fn check(&self) {
        let mut due: Vec<_> = sys::lock(&self.0).clone().into_iter().collect();
        due.retain(|(_, call)| !call.is_left);
        due.sort_unstable_by_key(|(_, call)| call.checked_at);
        for (key, call) in due.into_iter().take(CHECKS_PER_PASS) {
            let is_left = warpwatch_host::has_left_call(call.thread, call.frame);
            if let Some(listed) = sys::lock(&self.0).get_mut(&key) {
                *listed = LongCall { checked_at: sys::monotonic_now(), is_left, ..call };
            }
        }
    }
}
