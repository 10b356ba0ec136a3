//! The only writer of the ring buffer. When the ring is too full, a call spills: it is added to a
//! counter in the `SPILLS` map, so that totals stay exact.

use agent_common::event::{Call, Lifecycle, kind};
use agent_common::maps::{MAX_SPILLS, ProbeCounters, RingFill, SpillKey, SpillTotals};
use agent_common::ring;
use aya_ebpf::bindings::{BPF_NOEXIST, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::btf_maps::{Array, HashMap, RingBuf};
use aya_ebpf::macros::btf_map;

use crate::sys::{self, setting};
use crate::task_maps::PROCESSES;

/// The size here is a placeholder, which the agent replaces before it loads the programs.
#[btf_map]
static EVENTS: RingBuf<(), { ring::MIN_BYTES as usize }> = RingBuf::new();

#[btf_map]
static SPILLS: HashMap<SpillKey, SpillTotals, MAX_SPILLS> = HashMap::new();

#[btf_map]
pub static COUNTERS: Array<ProbeCounters, 1> = Array::new();

/// Adds one to a field of [`ProbeCounters`]. If a message is given, it is logged the first time.
macro_rules! increment {
    ($field:ident $(, $message:ident)?) => {
        if let Some(tallies) = $crate::sys::array_entry(&$crate::emit::COUNTERS, 0) {
            $($crate::diagnostics::log_once($crate::diagnostics::LogMessage::$message, &mut tallies.logged);)?
            $crate::sys::add(&mut tallies.$field, 1);
        }
    };
}
pub(crate) use increment;

/// Asking how full the ring is costs as much as a map lookup, so a thread that has found it nearly
/// empty writes this many events before it asks again.
const WRITES_BETWEEN_FILL_CHECKS: u32 = 15;

/// Whether a write wakes the agent, or waits for the agent's timer.
#[derive(Clone, Copy, PartialEq)]
pub enum Wake {
    Now,
    Later,
}

impl Wake {
    #[inline(always)]
    fn flags(self) -> u64 {
        if self == Self::Now { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into()
    }
}

/// Decides from the ring's fill how to write a call with these flags. Returns `None` if the call has to spill.
#[inline(always)]
fn admit(ring_fill: &mut RingFill, flags: u8) -> Option<Wake> {
    if ring_fill.writes_until_check > 0 {
        ring_fill.writes_until_check -= 1;
        return Some(Wake::Later);
    }
    let (fill, size) = (sys::ring_fill(&EVENTS), setting!(ring_bytes));
    if fill < ring::wake_fill(size) {
        (ring_fill.writes_until_check, ring_fill.has_woken) = (WRITES_BETWEEN_FILL_CHECKS, 0);
        return Some(Wake::Later);
    }
    if fill > ring::spill_fill(size, flags & Call::STATEFUL != 0) {
        return None;
    }
    Some(if core::mem::replace(&mut ring_fill.has_woken, 1) == 0 { Wake::Now } else { Wake::Later })
}

/// Reports a call of the current process. The whole hot path is inlined, because each function call
/// costs some 20 ns on a kernel with return thunks.
#[inline(always)]
pub fn call(ring_fill: &mut RingFill, call: &Call) {
    if let Some(wake) = admit(ring_fill, call.flags)
        && let Some(mut slot) = EVENTS.reserve_untyped::<Call>(0)
    {
        slot.write(*call);
        slot.submit(wake.flags());
    } else {
        spill(call);
    }
}

/// As [`call`], for rare paths, where an inlined copy would only make the program larger.
#[inline(never)]
pub fn call_out_of_line(ring_fill: &mut RingFill, event: &Call) {
    call(ring_fill, event);
}

/// Writes a copy of a buffer of calls, and returns whether there was room. Its calls cannot spill,
/// since the agent may have read some of them. So it may use the room of stateful calls, and no
/// buffer is filled again while calls spill.
#[inline(always)]
pub fn buffer(ring_fill: &mut RingFill, bytes: &[u8]) -> bool {
    ring_fill.writes_until_check = 0;
    let wake = admit(ring_fill, Call::STATEFUL);
    wake.is_some_and(|wake| EVENTS.output_untyped::<[u8]>(bytes, wake.flags()).is_ok())
}

#[inline(always)]
pub fn is_spilling() -> bool {
    sys::ring_fill(&EVENTS) > ring::spill_fill(setting!(ring_bytes), false)
}

/// Most kernel names fit the first size. A longer name than the second is cut.
const SHORT_NAME: usize = 384;
const LONG_NAME: usize = 4096;

/// Reports a call with the name that its third operand points at. If that cannot be done, marks
/// the call as incomplete and returns false.
#[inline(never)]
pub fn named_call(call: &mut Call) -> bool {
    let (fill, size) = (sys::ring_fill(&EVENTS), setting!(ring_bytes));
    // Names are large and come in bursts, so each one above the threshold wakes the agent.
    let wake = if fill < ring::wake_fill(size) { Wake::Later } else { Wake::Now };
    let written = call.flags & Call::INCOMPLETE == 0
        && fill < ring::spill_fill(size, false)
        && (write_named::<SHORT_NAME>(call, wake) || write_named::<LONG_NAME>(call, wake));
    if !written {
        call.flags |= Call::INCOMPLETE;
    }
    written
}

#[inline(always)]
fn write_named<const CAPACITY: usize>(call: &Call, wake: Wake) -> bool {
    let Some(mut slot) = EVENTS.reserve_untyped::<sys::Named<CAPACITY>>(0) else { return false };
    let length = sys::fill_named(&mut slot, &Call { kind: kind::NAMED, ..*call }, call.args[2]);
    let is_done = length.is_some_and(|length| length < CAPACITY || CAPACITY == LONG_NAME);
    if is_done {
        slot.submit(wake.flags())
    } else {
        slot.discard(Wake::Later.flags())
    }
    is_done
}

/// Writes an optional record, and returns true, unless the ring is so full that calls are spilling.
#[inline(always)]
pub fn record_if_room(record: &[u8]) -> bool {
    let (fill, size) = (sys::ring_fill(&EVENTS), setting!(ring_bytes));
    let wake = if fill < ring::wake_fill(size) { Wake::Later } else { Wake::Now };
    fill < ring::spill_fill(size, false)
        && EVENTS.output_untyped::<[u8]>(record, wake.flags()).is_ok()
}

/// Stamps a lifecycle event with the time and writes it. Returns false if the ring is full.
#[inline(always)]
pub fn lifecycle(event: &mut Lifecycle, wake: Wake) -> bool {
    event.time_ns = sys::now_ns();
    let written = EVENTS.output_untyped::<Lifecycle>(&*event, wake.flags()).is_ok();
    if !written {
        increment!(lifecycle_ring_full, LifecycleLost);
    }
    written
}

/// Adds a call to its counter in `SPILLS`.
#[inline(never)]
fn spill(call: &Call) {
    let mut key = SpillKey {
        context: call.context,
        stream: call.stream,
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
        // The spill map is full. A failed call matters enough to use the part of the ring that is
        // reserved for stateful calls.
        let has_room = sys::ring_fill(&EVENTS) < ring::spill_fill(setting!(ring_bytes), true);
        if !(call.result != 0
            && has_room
            && EVENTS.output_untyped::<Call>(call, Wake::Now.flags()).is_ok())
        {
            increment!(spill_map_full, SpillMapFull);
        }
        return;
    };
    // For a call that has no amount this sums handles, which the agent ignores.
    sys::add(&mut totals.amount, call.amount());
    sys::add(&mut totals.duration_ns, call.duration_ns);
    sys::add(&mut totals.calls, 1);
    // This comes last, so that an agent which sees the counter move finds the call in the map.
    increment!(spilled);
}
