//! Reads what a successful call wrote through its pointer arguments.

use agent_common::cookie::shape;
use agent_common::event::Call;
use agent_common::layout::properties;

use crate::sys::read_user;

/// Replaces the pointers that were saved at the call's entry with the values that they point at.
#[inline(always)]
pub fn read(shape: u8, call: &mut Call) {
    if decode(shape, &mut call.args).is_none() {
        call.flags |= Call::INCOMPLETE;
    }
}

#[inline(always)]
fn decode(shape: u8, args: &mut [u64; 5]) -> Option<()> {
    let output = core::mem::take(&mut args[0]);
    args[0] = read_user(output)?;
    match shape {
        shape::TWO_OUTPUTS => args[1] = read_user(args[1])?,
        shape::UUID => args[1] = read_user(output.wrapping_add(8))?,
        shape::WITH_PROPERTIES => {
            args[3] = read_user::<u32>(args[2].wrapping_add(properties::ALLOCATION_TYPE))?.into();
            args[2] = read_user(args[2].wrapping_add(properties::LOCATION))?;
        }
        _ => {}
    }
    Some(())
}
