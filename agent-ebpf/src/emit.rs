//! The only writer of the ring buffer, and of the counters that stand in for it when it is full.

use agent_common::event::{Call, Comm, Lifecycle, Origin};
use agent_common::maps::{MAX_SPILLS, SpillKey, SpillTotals, Tallies};
use agent_common::ring;
use aya_ebpf::bindings::{BPF_NOEXIST, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::btf_maps::{Array, HashMap, RingBuf};
use aya_ebpf::macros::btf_map;

use crate::state::PROCESSES;
use crate::sys::{self, setting};

/// The agent sets the real size.
#[btf_map]
static EVENTS: RingBuf<(), { ring::MIN_BYTES as usize }> = RingBuf::new();

#[btf_map]
static SPILLS: HashMap<SpillKey, SpillTotals, MAX_SPILLS> = HashMap::new();

#[btf_map]
pub static TALLIES: Array<Tallies, 1> = Array::new();

/// Counts one in a field of [`Tallies`], and logs the first if there is a message.
macro_rules! tally {
    ($field:ident $(, $message:literal)?) => {
        if let Some(tallies) = $crate::sys::only_entry(&$crate::emit::TALLIES) {
            $(if tallies.$field == 0 {
                diagnose!(warn, $message);
            })?
            $crate::sys::add(&mut tallies.$field, 1);
        }
    };
}
pub(crate) use tally;

/// Writers on several CPUs may see the same fill, so the one that crosses the threshold cannot
/// be told apart. Every writer that starts this close above it wakes the reader.
const WAKE_WINDOW: u64 = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Wake {
    Now,
    WhenFull,
}

#[inline(always)]
fn write<T>(record: &T, fill: u64, wake: Wake) -> bool {
    let above_threshold = fill.wrapping_sub(ring::wake_fill(setting!(ring_bytes)));
    let wakes = wake == Wake::Now || above_threshold < WAKE_WINDOW;
    let flags = if wakes { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    EVENTS.output_untyped::<T>(record, flags.into()).is_ok()
}

/// Reports a call of the current process.
#[inline(never)]
pub fn call(call: &Call) {
    let fill = sys::ring_fill(&EVENTS);
    if fill > ring::spill_fill(setting!(ring_bytes)) || !write(call, fill, Wake::WhenFull) {
        spill(call);
    }
}

/// Returns whether the event found room.
#[inline(never)]
pub fn lifecycle(kind: u8, origin: &Origin, comm: &Comm, wake: Wake) -> bool {
    let event =
        Lifecycle { kind, reserved: [0; 7], origin: *origin, time_ns: sys::now_ns(), comm: *comm };
    let written = write(&event, sys::ring_fill(&EVENTS), wake);
    if !written {
        tally!(lifecycle_ring_full, "the ring is full: start, exec and exit events are lost");
    }
    written
}

#[inline(always)]
fn spill(call: &Call) {
    let mut key = SpillKey {
        result: call.result,
        api: call.api,
        flags: call.flags,
        direction: call.direction,
        ..SpillKey::default()
    };
    let root_pid = sys::root_ids().0;
    match sys::entry(&PROCESSES, &root_pid) {
        Some(process) => key.process = *process,
        // Another thread has reported the exit already, so the agent knows the name.
        None => (key.process.pid, key.process.start_ns) = (call.origin.pid, call.origin.start_ns),
    }
    if sys::entry(&SPILLS, &key).is_none() {
        let _ = SPILLS.insert(&key, SpillTotals::default(), BPF_NOEXIST.into());
    }
    let Some(totals) = sys::entry(&SPILLS, &key) else {
        tally!(spill_map_full, "the ring and the spill map are full: calls are lost");
        return;
    };
    // For a launch this sums handles, which the agent ignores.
    sys::add(&mut totals.bytes, call.copy().bytes);
    sys::add(&mut totals.calls, 1);
    // Last, so that an agent which sees this tally move finds the call in the map.
    tally!(spilled);
}
