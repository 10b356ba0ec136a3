//! The entry probe on the functions that begin and end PyTorch's `record_function` ranges.

use agent_common::cookie::Cookie;
use agent_common::event::{Origin, kind};
use agent_common::range::{NamedMark, RangeMark, flag};
use aya_ebpf::EbpfContext as _;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use bytemuck::Zeroable as _;

use crate::emit::{self, increment};
use crate::state::{self, Caller};
use crate::sys::{self, Registers};
use crate::task_maps::THREADS;

#[cfg_attr(feature = "multi", uprobe(multi))]
#[cfg_attr(not(feature = "multi"), uprobe)]
pub fn torch_range(context: ProbeContext) -> u32 {
    let registers = Registers(context.as_ptr());
    let cookie = Cookie::from_bits(registers.cookie());
    // A range changes nothing about the thread's calls, so its buffer of them can stay open.
    let thread = sys::entry(&THREADS, &sys::root_ids().1);
    let Caller::Known(thread) = state::caller(thread, &mut Origin::default()) else {
        increment!(ranges_lost);
        return 0;
    };
    if thread.last_range_hit.is_repeated_by(registers.instruction(), cookie.generation) {
        return 0;
    }
    let mut arguments = [0; 8];
    registers.arguments(&mut arguments);
    let at = |position: u8| arguments.get(sys::opaque(position.into()) as usize).copied();
    let name = at(cookie.operands[0]).unwrap_or(0);
    let id = at(cookie.operands[1]).unwrap_or(0);
    let loss = if thread.has_lost_range != 0 { flag::AFTER_LOSS } else { 0 };
    thread.has_lost_range = (write_range(u64::from(cookie.flags | loss), name, id) == 0).into();
    0
}

verified_once! {
    /// Returns 1 if the record found room. This is a function of its own because stack is scarce.
    fn write_range(flags: u64, name: u64, id: u64) -> u32 {
        let Some(thread) = sys::entry(&THREADS, &sys::root_ids().1) else { return 0 };
        let mut record = NamedMark::zeroed();
        let (flags, origin, time_ns) = (flags as u8, thread.origin, sys::now_ns());
        record.mark = RangeMark { kind: kind::RANGE, flags, origin, time_ns, id, ..record.mark };
        let is_written = if flags & flag::END != 0 {
            emit::record_if_room(bytemuck::bytes_of(&record.mark))
        } else {
            // In both of libstdc++'s layouts, a string starts with the address of its text.
            if sys::read_user(name).and_then(|text| sys::read_user_string(text, &mut record.name)).is_none() {
                record.mark.flags |= flag::NAMELESS;
            }
            emit::record_if_room(bytemuck::bytes_of(&record))
        };
        if !is_written {
            increment!(ranges_lost);
        }
        is_written.into()
    }
}
