//! The uprobe session program, for launches and async copies on Linux 6.13 and later. It runs at a
//! call's entry, and again at the return only if it asked for that, which lets it sample results.

use core::ffi::c_void;

use agent_common::cookie::{ABSENT, Cookie, shape};
use agent_common::event::Call;

use crate::fast_path::{self, Slot};
use crate::sys::{self, Registers};
use crate::{cuda, emit, state};

const SEE_RETURN: u32 = 0;
const SKIP_RETURN: u32 = 1;

#[expect(unsafe_code, reason = "aya has no attribute for this kind of program")]
#[unsafe(no_mangle)]
#[unsafe(link_section = "uprobe.session.s")]
extern "C" fn cuda_session(context: *mut c_void) -> u32 {
    let registers = Registers(context);
    // A slot is valid only while its thread awaits no return, so finding one means that this is an
    // entry.
    let mut slot = fast_path::find();
    let cookie = Cookie::from_bits(match &mut slot {
        Some(slot) if slot.instruction == registers.instruction() => slot.cookie,
        Some(slot) => {
            (slot.instruction, slot.cookie) = (registers.instruction(), registers.cookie());
            slot.cookie
        }
        None => registers.cookie(),
    });
    match slot {
        Some(slot) if cookie.shape == shape::LAUNCH => {
            // These constants let the compiler drop the code for every other shape.
            let cookie = Cookie {
                shape: shape::LAUNCH,
                stream: shape::LAUNCH_STREAM,
                operands: [ABSENT; 3],
                ..cookie
            };
            report(slot, cuda::describe(registers, &cookie, true))
        }
        Some(slot) if cookie.shape < shape::SET_CONTEXT => {
            report(slot, cuda::describe(registers, &cookie, true))
        }
        _ => run_slow_path(registers, cookie),
    }
}

#[inline(always)]
fn report(slot: &mut Slot, call: Call) -> u32 {
    slot.count_skipped_call();
    let call = Call { origin: slot.origin, context: slot.context, time_ns: slot.now_ns, ..call };
    emit::call(&mut slot.ring_fill, &call);
    SKIP_RETURN
}

/// Handles an entry or a return through the thread map.
#[inline(always)]
fn run_slow_path(registers: Registers, cookie: Cookie) -> u32 {
    let thread = state::current_thread();
    if thread.as_ref().is_none_or(|thread| thread.returns_due != 0) && registers.is_at_return() {
        if let Some(thread) = thread {
            thread.returns_due -= 1;
            cuda::leave(registers, thread, sys::now_ns());
        }
        return 0;
    }
    if cuda::enter(registers, cookie, thread, true) { SEE_RETURN } else { SKIP_RETURN }
}
