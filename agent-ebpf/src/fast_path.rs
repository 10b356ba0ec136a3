//! A per-thread cache that lets a hot thread's launches skip the lookup in the thread map. Each
//! helper call costs some 2% of the trap itself, while the verifier turns a lookup in an array into
//! plain arithmetic.
//!
//! A slot belongs to one thread until that thread exits. A thread whose slot is taken uses the
//! thread map. The slot holds a copy of what a launch needs, and any other probe on the thread
//! writes that copy back and invalidates it.

use agent_common::cookie::{ABSENT, Cookie, shape};
use agent_common::event::{Call, Origin};
use agent_common::handover::LastHit;
use agent_common::maps::{RingFill, ThreadEntry};
use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;

use crate::sys::{self, Registers, setting};
use crate::{args, emit};

const SLOT_BITS: u32 = 11;

#[repr(C)]
pub struct Slot {
    /// The address of the owning thread's `task_struct`, or 0 if the slot is free.
    owner: u64,
    /// The kernel tick in which the copy is valid, or 0 once it has been written back.
    tick: u64,
    skips_left: u64,
    origin: Origin,
    context: u64,
    now_ns: u64,
    ring_fill: RingFill,
    last_hit: LastHit,
    /// The last instruction with a session probe, and its cookie.
    instruction: u64,
    cookie: u64,
    /// The padding keeps two threads' slots out of one cache line.
    padding: [u64; 3],
}

#[btf_map]
static SLOTS: Array<Slot, { 1 << SLOT_BITS }> = Array::new();

#[inline(always)]
fn slot_for(task: u64) -> Option<&'static mut Slot> {
    // Fibonacci hashing spreads the aligned task addresses over the slots.
    sys::array_entry(&SLOTS, (task.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as u32)
}

/// The current thread's slot, if its next paced call needs neither the clock nor a result.
#[inline(always)]
pub fn find() -> Option<&'static mut Slot> {
    let task = sys::current_task();
    slot_for(task)
        .filter(|slot| slot.owner == task && slot.skips_left > 0 && slot.tick == sys::tick())
}

/// Whether the call needs nothing of its thread but what a slot has.
#[inline(always)]
pub fn can_take(cookie: &Cookie) -> bool {
    cookie.flags & Cookie::AWAITS_RETURN == 0 && cookie.shape < shape::INTEGER
}

impl Slot {
    /// Saves asking the kernel, unless one instruction can have two links.
    #[cfg(feature = "multi")]
    #[inline(always)]
    pub fn cookie(&mut self, registers: Registers) -> u64 {
        if self.instruction != registers.instruction() || setting!(has_handovers) != 0 {
            (self.instruction, self.cookie) = (registers.instruction(), registers.cookie());
        }
        self.cookie
    }

    #[inline(always)]
    pub fn report(&mut self, registers: Registers, cookie: &Cookie, may_sleep: bool) {
        if setting!(has_handovers) != 0
            && self.last_hit.is_repeated_by(registers.instruction(), cookie.generation)
        {
            return;
        }
        self.skips_left -= 1;
        if cookie.shape == shape::LAUNCH {
            // These constants let the compiler drop the code for every other shape.
            let cookie = Cookie {
                shape: shape::LAUNCH,
                stream: shape::LAUNCH_STREAM,
                operands: [ABSENT; 3],
                ..*cookie
            };
            self.emit(args::describe(registers, &cookie, may_sleep));
        } else {
            self.emit(args::describe(registers, cookie, may_sleep));
        }
    }

    #[inline(always)]
    fn emit(&mut self, call: Call) {
        let call =
            Call { origin: self.origin, context: self.context, time_ns: self.now_ns, ..call };
        emit::call(&mut self.ring_fill, &call);
    }
}

/// Copies the thread's state into its slot, and moves its count of calls to skip there.
#[inline(always)]
pub fn fill(thread: &mut ThreadEntry) {
    let task = sys::current_task();
    let Some(slot) = slot_for(task) else { return };
    if thread.slot_owner == 0 && !sys::claim(&mut slot.owner, task) {
        return;
    }
    (thread.slot_owner, slot.instruction) = (task, 0);
    (slot.origin, slot.context) = (thread.origin, thread.contexts[0]);
    (slot.tick, slot.now_ns, slot.ring_fill) =
        (thread.sampler.tick, thread.sampler.now_ns, thread.ring_fill);
    slot.last_hit = thread.last_hit;
    slot.skips_left = core::mem::take(&mut thread.sampler.skips_left);
}

#[inline(always)]
fn own_slot(thread: &ThreadEntry) -> Option<&'static mut Slot> {
    Some(thread.slot_owner).filter(|task| *task != 0).and_then(slot_for)
}

/// Moves what the fast path changes back into the thread's entry, and invalidates the slot.
#[inline(always)]
pub fn write_back(thread: &mut ThreadEntry) {
    if let Some(slot) = own_slot(thread).filter(|slot| slot.tick != 0) {
        (thread.ring_fill, slot.tick) = (slot.ring_fill, 0);
        thread.last_hit = slot.last_hit;
        thread.sampler.skips_left = core::mem::take(&mut slot.skips_left);
    }
}

/// Frees the slot of a thread that is exiting.
#[cfg(not(feature = "multi"))]
#[inline(always)]
pub fn release(thread: &ThreadEntry) {
    if let Some(slot) = own_slot(thread) {
        (slot.skips_left, slot.tick, slot.owner) = (0, 0, 0);
    }
}
