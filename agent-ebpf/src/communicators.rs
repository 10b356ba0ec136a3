//! Reads a communicator's identity from NCCL's own struct. The address comes from the traced
//! process, so what is there is checked before it is believed.

use agent_common::communicator::{Identity, MAGIC};
use agent_common::cookie::Cookie;

use crate::sys::read_user_into;

/// Leaves the identity at 0 if it is not known.
#[inline(always)]
pub fn identify(cookie: &Cookie, address: u64, identity: &mut Identity) {
    if read(cookie, address, identity).is_none() {
        *identity = Identity::default();
    }
}

/// The magic number is read into the identity too, because stack is scarce.
#[inline(always)]
fn read(cookie: &Cookie, address: u64, identity: &mut Identity) -> Option<()> {
    let layout = cookie.layout()?;
    if layout.has_magic {
        read_user_into(address, &mut bytemuck::bytes_of_mut(identity)[..size_of_val(&MAGIC)])?;
        if identity.hash != MAGIC {
            return None;
        }
    }
    read_user_into(address.wrapping_add(layout.hash_offset()), bytemuck::bytes_of_mut(identity))?;
    identity.is_valid().then_some(())
}
