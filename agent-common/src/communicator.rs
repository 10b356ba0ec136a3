//! How a probe on one of NCCL's operations finds the communicator's identity, and what it reports.
//!
//! Each copy of NCCL has its own layout. That travels in the cookie, because a map of layouts would
//! cost each call a lookup, and would be one more table that a tenant could fill.

use bytemuck::{Pod, Zeroable};

use crate::cookie::Cookie;

/// A communicator starts with this from NCCL 2.21 on.
pub const MAGIC: u64 = 0x0280_0280_0280_0280;

/// The bits of a cookie's `direction`, in a [`crate::cookie::shape::COMMUNICATION`].
const HAS_MAGIC: u8 = 1;
const HAS_ONE_BUFFER: u8 = 2;
/// The operands and the frame's size leave this many bits for the hash's offset in words.
const OFFSET_BITS: u32 = 20;

/// Where one copy of NCCL has a communicator's [`Identity`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    hash_offset: u32,
    pub has_magic: bool,
}

impl Layout {
    /// Returns `None` for an offset that a cookie cannot hold.
    pub fn new(hash_offset: u32, has_magic: bool) -> Option<Self> {
        let fits =
            hash_offset != 0 && hash_offset.is_multiple_of(8) && hash_offset / 8 < 1 << OFFSET_BITS;
        fits.then_some(Self { hash_offset, has_magic })
    }

    #[inline(always)]
    pub fn hash_offset(self) -> u64 {
        self.hash_offset.into()
    }
}

impl Cookie {
    /// The cookie of an operation whose count is at this position, with no layout yet.
    pub fn for_communication(self, count_position: u8) -> Self {
        let direction = if count_position == 1 { HAS_ONE_BUFFER } else { 0 };
        Self { direction, operands: [0; 3], frame_words: 0, ..self }
    }

    pub fn with_layout(self, layout: Layout) -> Self {
        let words = layout.hash_offset / 8;
        Self {
            direction: self.direction | if layout.has_magic { HAS_MAGIC } else { 0 },
            operands: [0, 4, 8].map(|shift| (words >> shift & 15) as u8),
            frame_words: (words >> 12) as u8,
            ..self
        }
    }

    #[inline(always)]
    pub fn layout(&self) -> Option<Layout> {
        let [low, middle, high] = self.operands.map(u32::from);
        let words = low | middle << 4 | high << 8 | u32::from(self.frame_words) << 12;
        let has_magic = self.direction & HAS_MAGIC != 0;
        (words != 0).then_some(Layout { hash_offset: words * 8, has_magic })
    }

    /// Whether the count follows one buffer, as in a send, and not two. The type follows the count.
    #[inline(always)]
    pub fn has_one_buffer(&self) -> bool {
        self.direction & HAS_ONE_BUFFER != 0
    }
}

/// The view of [`crate::event::Call::args`] for a collective, a send or a receive.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct CommunicationArgs {
    pub count: u64,
    pub address: u64,
    pub identity: Identity,
    /// The value of `ncclDataType_t`, or the largest that fits.
    pub data_type: u16,
    /// The argument before the communicator, which only some calls use for a root or a peer.
    pub peer: i32,
}

/// These fields are side by side in NCCL's own struct, so one read fills them.
#[repr(C, packed(2))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Identity {
    /// This is 0 if the identity is not known.
    pub hash: u64,
    pub rank: u32,
    pub size: u32,
    /// The lower half of the device's ordinal.
    pub device: u16,
}

impl Identity {
    #[inline(always)]
    pub fn is_valid(&self) -> bool {
        self.hash != 0 && self.rank < self.size && self.size <= i32::MAX.cast_unsigned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cookie::shape;

    #[test]
    fn a_layout_survives_the_cookie_or_is_refused() {
        let send = Cookie { shape: shape::COMMUNICATION, stream: 5, ..Cookie::PLAIN };
        let send = send.for_communication(1);
        assert_eq!(send.layout(), None);
        for (offset, has_magic) in [(8, true), (0x12_0f20, false), ((8 << OFFSET_BITS) - 8, true)] {
            let layout = Layout::new(offset, has_magic).unwrap();
            let cookie = Cookie::from_bits(send.with_layout(layout).to_bits());
            assert_eq!((cookie.layout(), cookie.frame_bytes()), (Some(layout), 0));
            assert!(cookie.has_one_buffer() && cookie.stream == 5 && cookie.generation == 0);
        }
        assert!([0, 0x1004, 8 << OFFSET_BITS].iter().all(|at| Layout::new(*at, true).is_none()));
    }
}
