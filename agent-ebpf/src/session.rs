//! The uprobe session program, for launches and async copies on Linux 6.13 and later. It runs at a
//! call's entry, and again at the return only if it asked for that, which lets it sample results.

use core::ffi::c_void;

use agent_common::cookie::Cookie;

use crate::sys::{self, Registers};
use crate::{cuda, fast_path, state};

const SEE_RETURN: u32 = 0;
const SKIP_RETURN: u32 = 1;

#[expect(unsafe_code, reason = "aya has no attribute for this kind of program")]
#[unsafe(no_mangle)]
#[unsafe(link_section = "uprobe.session.s")]
extern "C" fn cuda_session(context: *mut c_void) -> u32 {
    let registers = Registers(context);
    // A slot takes calls only while its thread awaits no return, so a call that it takes is an entry.
    match fast_path::try_take(registers) {
        Ok(()) => SKIP_RETURN,
        Err(cookie) => {
            run_slow_path(registers, cuda::in_memory(&Cookie::from_bits(sys::opaque(cookie))))
        }
    }
}

/// Handles an entry or a return through the thread map.
#[inline(always)]
fn run_slow_path(registers: Registers, cookie: &Cookie) -> u32 {
    let thread = state::current_thread();
    if thread.as_ref().is_none_or(|thread| thread.returns_due != 0) && registers.is_at_return() {
        if let Some(thread) = thread {
            thread.returns_due -= 1;
            cuda::leave(registers, cookie, registers.stack(), thread);
        }
        return 0;
    }
    if cuda::enter(registers, cookie, thread, true) { SEE_RETURN } else { SKIP_RETURN }
}
