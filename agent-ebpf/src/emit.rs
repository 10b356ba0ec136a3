//! The only writer of the ring buffer, and of the counters that stand in for it when it is full.

use agent_common::event::{Call, Comm, Lifecycle, Origin};
use agent_common::maps::{MAX_SPILLS, SpillKey, SpillTotals, Tallies};
use agent_common::ring;
use aya_ebpf::bindings::{BPF_NOEXIST, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::btf_maps::{Array, HashMap, RingBuf};
use aya_ebpf::macros::btf_map;
use bytemuck::{Pod, Zeroable};

use crate::state::PROCESSES;
use crate::sys::{self, setting};

/// The agent sets the real size.
#[btf_map]
static EVENTS: RingBuf<(), { ring::MIN_BYTES as usize }> = RingBuf::new();

#[btf_map]
static SPILLS: HashMap<SpillKey, SpillTotals, MAX_SPILLS> = HashMap::new();

#[btf_map]
pub static TALLIES: Array<Tallies, 1> = Array::new();

/// Counts one in a field of [`Tallies`], and logs the first if there is a note for it.
macro_rules! tally {
    ($field:ident $(, $note:ident)?) => {
        if let Some(tallies) = $crate::sys::only_entry(&$crate::emit::TALLIES) {
            $(if tallies.$field == 0 {
                $crate::diagnostics::log($crate::diagnostics::Note::$note);
            })?
            $crate::sys::add(&mut tallies.$field, 1);
        }
    };
}
pub(crate) use tally;

/// Asking how full the ring is costs as much as a map lookup, so a thread that has found it nearly
/// empty writes this many events before it asks again.
const WRITES_BETWEEN_LOOKS: u32 = 15;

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

/// What one thread knows about the ring's fill.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Writer {
    writes_until_look: u32,
    /// Not 0 once it has woken the reader, until it finds the ring nearly empty again.
    has_woken: u32,
}

impl Writer {
    /// `None` if the call has to spill.
    #[inline(always)]
    fn admit(&mut self) -> Option<Wake> {
        if self.writes_until_look > 0 {
            self.writes_until_look -= 1;
            return Some(Wake::Later);
        }
        let (fill, size) = (sys::ring_fill(&EVENTS), setting!(ring_bytes));
        if fill < ring::wake_fill(size) {
            *self = Self { writes_until_look: WRITES_BETWEEN_LOOKS, has_woken: 0 };
            return Some(Wake::Later);
        }
        if fill > ring::spill_fill(size) {
            return None;
        }
        Some(if core::mem::replace(&mut self.has_woken, 1) == 0 { Wake::Now } else { Wake::Later })
    }

    /// Reports a call of the current process. Inlined, as the whole hot path is: with return
    /// thunks, each function costs some 20 ns.
    #[inline(always)]
    pub fn call(&mut self, call: &Call) {
        if let Some(wake) = self.admit()
            && let Some(mut slot) = EVENTS.reserve_untyped::<Call>(0)
        {
            slot.write(*call);
            slot.submit(wake.flags());
        } else {
            spill(call);
        }
    }
}

/// Returns whether the event found room.
#[inline(never)]
pub fn lifecycle(kind: u8, origin: &Origin, comm: &Comm, wake: Wake) -> bool {
    let event =
        Lifecycle { kind, reserved: [0; 7], origin: *origin, time_ns: sys::now_ns(), comm: *comm };
    let written = EVENTS.output_untyped::<Lifecycle>(&event, wake.flags()).is_ok();
    if !written {
        tally!(lifecycle_ring_full, LifecycleLost);
    }
    written
}

#[inline(never)]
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
        tally!(spill_map_full, SpillMapFull);
        return;
    };
    // For a launch this sums handles, which the agent ignores.
    sys::add(&mut totals.bytes, call.copy().bytes);
    sys::add(&mut totals.calls, 1);
    // Last, so that an agent which sees this tally move finds the call in the map.
    tally!(spilled);
}
