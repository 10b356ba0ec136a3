//! The two programs that serve every traced symbol.

use agent_common::cookie::Cookie;
use agent_common::event::{Call, kind};
use aya_ebpf::EbpfContext as _;
use aya_ebpf::macros::{uprobe, uretprobe};
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use bytemuck::Zeroable as _;

use crate::args;
use crate::emit::Writer;
use crate::state::{self, THREADS};
use crate::sys::{self, Registers};

#[cfg_attr(feature = "multi", uprobe(multi))]
#[cfg_attr(not(feature = "multi"), uprobe)]
pub fn cuda_entry(context: ProbeContext) -> u32 {
    let registers = Registers(context.as_ptr());
    let cookie = Cookie::from_bits(registers.cookie());
    let mut call = Call { kind: kind::CALL, api: cookie.api, ..Call::default() };
    args::read(registers, &cookie, &mut call);

    let thread = match state::announced_thread() {
        Some(thread) => {
            call.origin = thread.origin;
            Some(thread)
        }
        None if state::register(&mut call.origin) => sys::entry(&THREADS, &sys::root_ids().1),
        None => return 0,
    };
    call.time_ns = sys::now_ns();

    let Some(thread) = thread else {
        Writer::zeroed().call(&call);
        return 0;
    };
    if cookie.flags & Cookie::AWAITS_RETURN != 0 {
        // The stack grows down. A call below the one in flight is nested in it, and goes without
        // a result; one at or above it shows that the earlier call was left by a jump.
        let return_stack = registers.caller_stack();
        if return_stack >= thread.return_stack {
            if thread.return_stack != 0 {
                thread.abandon_call();
            }
            thread.in_flight = call;
            thread.return_stack = return_stack;
            return 0;
        }
    }
    thread.writer.call(&call);
    0
}

#[cfg_attr(feature = "multi", uretprobe(multi))]
#[cfg_attr(not(feature = "multi"), uretprobe)]
pub fn cuda_return(context: RetProbeContext) -> u32 {
    let now = sys::now_ns();
    let registers = Registers(context.as_ptr());
    if let Some(thread) = sys::entry(&THREADS, &sys::root_ids().1)
        && thread.return_stack == registers.stack()
    {
        thread.return_stack = 0;
        let call = &mut thread.in_flight;
        call.flags |= Call::RETURNED;
        call.result = registers.return_value() as i32;
        call.duration_ns = now.wrapping_sub(call.time_ns);
        thread.writer.call(call);
    }
    0
}
