//! Reads a call's arguments as its cookie describes them. Every pointer and count here comes
//! from the traced process, so each read can fail.

use agent_common::cookie::{ABSENT, Cookie, integer, shape};
use agent_common::event::{Call, STREAM_PER_THREAD, direction, kind};
use agent_common::layout::{self, Pitched, launch_config, memory_type};

use crate::batch;
use crate::sys::{self, Registers, read_user, read_user_into};

/// The first three stack arguments are read at once: a launch needs all of them.
const STACK_ARGUMENTS: usize = 3;
const SMALLEST_PAGE: u64 = 4096;

struct Arguments([u64; 8 + STACK_ARGUMENTS]);

impl Arguments {
    #[inline(always)]
    fn fill(&mut self, registers: Registers, cookie: &Cookie, may_sleep: bool) -> Option<()> {
        let count = registers.arguments(&mut self.0);
        // Only a stream, with its communicator, or a single integer operand ever comes after the
        // register arguments.
        let is_on_stack = |position| position != ABSENT && position >= count;
        let has_operands = cookie.shape != shape::COMMUNICATION;
        if is_on_stack(cookie.stream) || (has_operands && is_on_stack(cookie.operands[0])) {
            let on_stack = &mut self.0[usize::from(count)..][..STACK_ARGUMENTS];
            let (start, on_stack) =
                (registers.caller_stack(cookie), bytemuck::cast_slice_mut(on_stack));
            // The caller has just written to the top of its stack, so that page is resident.
            let end = start.wrapping_add(on_stack.len() as u64 - 1);
            if may_sleep && end / SMALLEST_PAGE == registers.stack() / SMALLEST_PAGE {
                return sys::copy_from_user(start, on_stack);
            }
            read_user_into(start, on_stack)?;
        }
        Some(())
    }

    /// Returns the argument at this position, or 0 for [`ABSENT`].
    #[inline(always)]
    fn at(&self, position: u8) -> u64 {
        self.0.get(sys::opaque(position.into()) as usize).copied().unwrap_or(0)
    }
}

/// Builds a call's event from its cookie and arguments, and marks it as incomplete if one cannot be
/// read. The origin, the time and a communicator's identity are left at 0.
#[inline(always)]
pub fn describe(registers: Registers, cookie: &Cookie, may_sleep: bool) -> Call {
    let Cookie { api, direction, .. } = *cookie;
    let flags = cookie.flags & (Cookie::STATEFUL | Cookie::STEPPED);
    let mut call = Call { kind: kind::CALL, api, flags, direction, ..Call::default() };
    if decode(registers, cookie, &mut call, may_sleep).is_none() {
        call.flags |= Call::INCOMPLETE;
    }
    if call.stream == 0 && cookie.flags & Cookie::PER_THREAD_STREAM != 0 {
        call.stream = STREAM_PER_THREAD;
    }
    call
}

#[inline(always)]
fn decode(registers: Registers, cookie: &Cookie, call: &mut Call, may_sleep: bool) -> Option<()> {
    let mut arguments = Arguments([0; _]);
    arguments.fill(registers, cookie, may_sleep)?;
    call.stream = arguments.at(cookie.stream);
    let operand = |index: usize| arguments.at(cookie.operands[index]);
    match cookie.shape {
        shape::LAUNCH => {
            let dimension = |position: usize| arguments.0[position] as u32;
            let launch = call.launch_mut();
            launch.handle = arguments.0[0];
            launch.grid = [1, 2, 3].map(dimension);
            launch.block = [4, 5, 6].map(dimension);
            launch.shared_bytes = dimension(7);
            call.flags |= Call::GEOMETRY;
        }
        shape::LAUNCH_CONFIG => {
            let config = arguments.0[0];
            let launch = call.launch_mut();
            launch.handle = arguments.0[1];
            const { assert!(launch_config::STREAM == launch_config::GEOMETRY + 32) };
            let [gx, gy, gz, bx, by, bz, shared, _, low, high]: [u32; 10] =
                read_user(config.wrapping_add(launch_config::GEOMETRY))?;
            (launch.grid, launch.block, launch.shared_bytes) = ([gx, gy, gz], [bx, by, bz], shared);
            call.stream = u64::from(high) << 32 | u64::from(low);
            call.flags |= Call::GEOMETRY;
        }
        shape::COPY => {
            let copy = call.copy_mut();
            (copy.destination, copy.source, copy.bytes) = (operand(0), operand(1), operand(2));
        }
        shape::COPY_2D => pitched_copy(operand(0), layout::COPY_2D, call)?,
        shape::COPY_3D => pitched_copy(operand(0), layout::COPY_3D, call)?,
        shape::COPY_BATCH => call.copy_mut().bytes = batch::bytes(operand(0), operand(1))?,
        shape::COPY_3D_BATCH => {
            let count = if cookie.operands[1] == ABSENT { 1 } else { operand(1) };
            call.copy_mut().bytes = batch::bytes_3d(operand(0), count)?;
        }
        shape::COMMUNICATION => {
            let [_, second, third, fourth, ..] = arguments.0;
            let (count, data_type) =
                if cookie.has_one_buffer() { (second, third) } else { (third, fourth) };
            call.direction = direction::UNKNOWN;
            let operation = call.communication_mut();
            operation.count = count;
            operation.data_type = (data_type as u32).min(u16::MAX.into()) as u16;
            operation.address = arguments.at(cookie.stream.wrapping_sub(1));
            operation.peer = arguments.at(cookie.stream.wrapping_sub(2)) as i32;
        }
        shape::INTEGER => {
            call.args[0] = match cookie.direction {
                integer::U32 => u64::from(operand(0) as u32),
                integer::I32 => u64::try_from(operand(0) as i32).ok()?,
                integer::I64 => u64::try_from(operand(0).cast_signed()).ok()?,
                _ => operand(0),
            };
        }
        _ => (call.args[0], call.args[1], call.args[2]) = (operand(0), operand(1), operand(2)),
    }
    Some(())
}

#[inline(always)]
fn pitched_copy(descriptor: u64, layout: Pitched, call: &mut Call) -> Option<()> {
    let field = |offset| descriptor.wrapping_add(offset);
    if call.direction == direction::UNKNOWN {
        let source = read_user(field(layout.source_type))?;
        call.direction = direction_between(source, read_user(field(layout.destination_type))?);
    }
    let [width, height]: [u64; 2] = read_user(field(layout.extent))?;
    let depth = if layout.has_depth { read_user(field(layout.extent + 16))? } else { 1 };
    call.copy_mut().bytes = width.wrapping_mul(height).wrapping_mul(depth);
    Some(())
}

#[inline(always)]
fn direction_between(source: u32, destination: u32) -> u8 {
    use memory_type::{ARRAY, DEVICE, HOST};
    match (source, destination) {
        (HOST, HOST) => direction::HOST_TO_HOST,
        (HOST, DEVICE | ARRAY) => direction::HOST_TO_DEVICE,
        (DEVICE | ARRAY, HOST) => direction::DEVICE_TO_HOST,
        (DEVICE | ARRAY, DEVICE | ARRAY) => direction::DEVICE_TO_DEVICE,
        _ => direction::UNKNOWN,
    }
}
