//! The two programs that serve every traced symbol.

use agent_common::cookie::{Cookie, shape};
use agent_common::event::{Call, kind};
use agent_common::maps::Writer;
use aya_ebpf::EbpfContext as _;
use aya_ebpf::macros::{uprobe, uretprobe};
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use bytemuck::Zeroable as _;

use crate::state::{self, Caller, THREADS};
use crate::sys::{self, Registers};
use crate::{args, contexts, emit, outputs, spans};

#[cfg_attr(feature = "multi", uprobe(multi))]
#[cfg_attr(not(feature = "multi"), uprobe)]
pub fn cuda_entry(context: ProbeContext) -> u32 {
    let registers = Registers(context.as_ptr());
    let cookie = Cookie::from_bits(registers.cookie());
    let flags = cookie.flags & Cookie::STATEFUL;
    let mut call = Call { kind: kind::CALL, api: cookie.api, flags, ..Call::default() };
    args::read(registers, &cookie, &mut call);

    let thread = match state::caller(&mut call.origin) {
        Caller::Known(thread) => thread,
        Caller::WithoutEntry => {
            call.time_ns = sys::now_ns();
            emit::rare_call(&mut Writer::zeroed(), &call);
            return 0;
        }
        Caller::Unknown => return 0,
    };
    call.context = thread.contexts[0];
    call.time_ns = sys::now_ns();

    if cookie.flags & Cookie::AWAITS_RETURN != 0 {
        let return_stack = registers.caller_stack();
        if cookie.flags & Cookie::SPAN != 0 {
            spans::begin(cookie.api, return_stack);
            return 0;
        }
        // The stack grows down. A call below the one in flight is nested in it, and goes without
        // a result; one at or above it shows that the earlier call was left by a jump.
        if return_stack >= thread.return_stack {
            if thread.return_stack != 0 {
                state::abandon_call(thread);
            }
            thread.in_flight = call;
            thread.return_stack = return_stack;
            return 0;
        }
    }
    if cookie.shape >= shape::SET_CONTEXT {
        // The first operand of a call with outputs is still only the address of one.
        let context = if cookie.shape < shape::OUTPUT { call.args[0] } else { 0 };
        contexts::follow(&mut thread.contexts, cookie.shape, context);
    }
    emit::call(&mut thread.writer, &call);
    0
}

#[cfg_attr(feature = "multi", uretprobe(multi))]
#[cfg_attr(not(feature = "multi"), uretprobe)]
pub fn cuda_return(context: RetProbeContext) -> u32 {
    let now = sys::now_ns();
    let registers = Registers(context.as_ptr());
    let cookie = Cookie::from_bits(registers.cookie());
    let Some(thread) = sys::entry(&THREADS, &sys::root_ids().1) else { return 0 };
    if cookie.flags & Cookie::SPAN != 0 {
        spans::end(thread, cookie.api, registers.stack(), now);
        return 0;
    }
    if thread.return_stack != registers.stack() || thread.in_flight.api != cookie.api {
        return 0;
    }
    thread.return_stack = 0;
    let call = &mut thread.in_flight;
    call.flags |= Call::RETURNED;
    call.result = registers.return_value() as i32;
    call.duration_ns = now.wrapping_sub(call.time_ns);

    if cookie.shape >= shape::SET_CONTEXT && call.result == 0 {
        if cookie.shape >= shape::OUTPUT {
            outputs::read(cookie.shape, call);
        }
        contexts::follow(&mut thread.contexts, cookie.shape, call.args[0]);
        if cookie.shape == shape::NAMED && emit::named_call(call) {
            return 0;
        }
    }
    emit::call(&mut thread.writer, call);
    0
}
