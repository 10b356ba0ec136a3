//! Reads a call's arguments as its cookie describes them. Every pointer and count here comes
//! from the traced process, so each read can fail and each loop has a fixed bound.

use agent_common::cookie::{ABSENT, Cookie, shape};
use agent_common::event::{Call, STREAM_PER_THREAD, direction};
use agent_common::layout::{self, Pitched, batch_op, launch_config, memory_type};

use crate::sys::{Registers, read_user, read_user_into};

const SIZES_PER_READ: usize = 16;
/// A longer batch is counted, with its size unknown.
const MAX_BATCH: usize = 4096;
const MAX_3D_BATCH: u64 = 256;

/// The first three stack arguments are read at once: a launch needs all of them.
const STACK_ARGUMENTS: usize = 3;
/// A power of two, so that a mask proves an index to the verifier.
const ARGUMENT_SLOTS: usize = 16;

struct Arguments([u64; ARGUMENT_SLOTS]);

impl Arguments {
    #[inline(always)]
    fn of(registers: Registers, cookie: &Cookie) -> Option<Self> {
        let (in_registers, count) = registers.arguments();
        let mut values = [0; ARGUMENT_SLOTS];
        values[..8].copy_from_slice(&in_registers);
        // The stream is the last argument that any shape needs.
        if cookie.stream != ABSENT && cookie.stream >= count {
            let on_stack = &mut values[usize::from(count)..][..STACK_ARGUMENTS];
            read_user_into(registers.caller_stack(), bytemuck::cast_slice_mut(on_stack))?;
        }
        Some(Self(values))
    }

    /// [`ABSENT`] lands on the last slot, which is always 0.
    #[inline(always)]
    fn at(&self, position: u8) -> u64 {
        self.0[usize::from(position) % ARGUMENT_SLOTS]
    }
}

#[inline(never)]
pub fn read(registers: Registers, cookie: &Cookie, call: &mut Call) {
    call.direction = cookie.direction;
    if decode(registers, cookie, call).is_none() {
        call.flags |= Call::INCOMPLETE;
    }
    if call.stream == 0 && cookie.flags & Cookie::PER_THREAD_STREAM != 0 {
        call.stream = STREAM_PER_THREAD;
    }
}

#[inline(always)]
fn decode(registers: Registers, cookie: &Cookie, call: &mut Call) -> Option<()> {
    let arguments = Arguments::of(registers, cookie)?;
    call.stream = arguments.at(cookie.stream);
    let [first, second, third] = cookie.operands.map(|position| arguments.at(position));
    match cookie.shape {
        shape::LAUNCH => {
            let dimension = |position| arguments.at(position) as u32;
            let launch = call.launch_mut();
            launch.handle = arguments.at(0);
            launch.grid = [1, 2, 3].map(dimension);
            launch.block = [4, 5, 6].map(dimension);
            launch.shared_bytes = dimension(7);
        }
        shape::LAUNCH_CONFIG => {
            let config = arguments.at(0);
            let launch = call.launch_mut();
            launch.handle = arguments.at(1);
            let [gx, gy, gz, bx, by, bz, shared] =
                read_user(config.wrapping_add(launch_config::GEOMETRY))?;
            (launch.grid, launch.block, launch.shared_bytes) = ([gx, gy, gz], [bx, by, bz], shared);
            call.stream = read_user(config.wrapping_add(launch_config::STREAM))?;
        }
        shape::COPY => {
            let copy = call.copy_mut();
            (copy.destination, copy.source, copy.bytes) = (first, second, third);
        }
        shape::COPY_2D => pitched_copy(first, layout::COPY_2D, call)?,
        shape::COPY_3D => pitched_copy(first, layout::COPY_3D, call)?,
        shape::COPY_BATCH => call.copy_mut().bytes = batch_bytes(first, second)?,
        shape::COPY_3D_BATCH => {
            let count = if cookie.operands[1] == ABSENT { 1 } else { second };
            call.copy_mut().bytes = batch_3d_bytes(first, count)?;
        }
        _ => call.launch_mut().handle = first,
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

#[inline(always)]
fn batch_bytes(sizes: u64, count: u64) -> Option<u64> {
    let mut total = 0u64;
    for done in (0..=MAX_BATCH as u64).step_by(SIZES_PER_READ) {
        if done >= count {
            return Some(total);
        }
        let mut chunk = [0u64; SIZES_PER_READ];
        let wanted = (count - done).min(SIZES_PER_READ as u64) as usize;
        read_user_into(
            sizes.wrapping_add(done * 8),
            bytemuck::cast_slice_mut(chunk.get_mut(..wanted)?),
        )?;
        total = chunk.into_iter().fold(total, u64::wrapping_add);
    }
    None
}

#[inline(always)]
fn batch_3d_bytes(operations: u64, count: u64) -> Option<u64> {
    let mut total = 0u64;
    for index in 0..=MAX_3D_BATCH {
        if index >= count {
            return Some(total);
        }
        let field = |offset| operations.wrapping_add(index * batch_op::SIZE + offset);
        // An array's extent is in elements of a size that only the driver knows.
        if read_user::<u32>(field(batch_op::SOURCE_TYPE))? != batch_op::POINTER
            || read_user::<u32>(field(batch_op::DESTINATION_TYPE))? != batch_op::POINTER
        {
            return None;
        }
        let [width, height, depth]: [u64; 3] = read_user(field(batch_op::EXTENT))?;
        total = total.wrapping_add(width.wrapping_mul(height).wrapping_mul(depth));
    }
    None
}
