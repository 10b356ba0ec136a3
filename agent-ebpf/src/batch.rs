//! Sums the sizes in a batch of copies. A longer batch than these loops allow is counted with
//! its size unknown.

use agent_common::layout::batch_op;

use crate::sys::{read_user, read_user_into};

const SIZES_PER_READ: u64 = 16;
const MAX_SIZES: u64 = 8192;
const MAX_3D_OPERATIONS: u64 = 512;
const UNKNOWN: u64 = u64::MAX;

#[inline(always)]
pub fn bytes(sizes: u64, count: u64) -> Option<u64> {
    Some(sum_sizes(sizes, count)).filter(|total| *total != UNKNOWN)
}

#[inline(always)]
pub fn bytes_3d(operations: u64, count: u64) -> Option<u64> {
    Some(sum_operations(operations, count)).filter(|total| *total != UNKNOWN)
}

/// Sums `part(index)` over `count` parts. An unknown part makes the sum unknown.
#[inline(always)]
fn sum(count: u64, limit: u64, part: impl Fn(u64) -> u64) -> u64 {
    if count > limit {
        return UNKNOWN;
    }
    (0..count).map(part).fold(0, u64::saturating_add)
}

verified_once! {
    fn sum_sizes(sizes: u64, count: u64) -> u64 {
        sum(count.div_ceil(SIZES_PER_READ), MAX_SIZES / SIZES_PER_READ, |read| {
            sum_some_sizes(sizes, read, count)
        })
    }
}

verified_once! {
    fn sum_some_sizes(sizes: u64, read: u64, count: u64) -> u64 {
        let first = read.wrapping_mul(SIZES_PER_READ);
        let mut some = [0u64; SIZES_PER_READ as usize];
        let wanted = &mut some[..count.wrapping_sub(first).min(SIZES_PER_READ) as usize];
        let address = sizes.wrapping_add(first.wrapping_mul(8));
        match read_user_into(address, bytemuck::cast_slice_mut(wanted)) {
            Some(()) => some.into_iter().fold(0, u64::wrapping_add),
            None => UNKNOWN,
        }
    }
}

verified_once! {
    fn sum_operations(operations: u64, count: u64) -> u64 {
        sum(count, MAX_3D_OPERATIONS, |index| {
            operation_bytes(operations.wrapping_add(index * batch_op::SIZE))
        })
    }
}

verified_once! {
    fn operation_bytes(operation: u64) -> u64 {
        let is_pointer = |offset| read_user(operation.wrapping_add(offset)) == Some(batch_op::POINTER);
        // An array's extent is in elements of a size that only the driver knows.
        if !is_pointer(batch_op::SOURCE_TYPE) || !is_pointer(batch_op::DESTINATION_TYPE) {
            return UNKNOWN;
        }
        read_user::<[u64; 3]>(operation.wrapping_add(batch_op::EXTENT))
            .map_or(UNKNOWN, |extent| extent.into_iter().fold(1, u64::wrapping_mul))
    }
}
