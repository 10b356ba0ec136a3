//! The record of one of PyTorch's `record_function` ranges beginning or ending.

use bytemuck::{Pod, Zeroable};

use crate::origin::Origin;

/// A longer name is cut. A data loader's fetch, the longest that the agent acts on, has 61 bytes.
pub const NAME_BYTES: usize = 96;
/// Ranges are no rows of the table of calls. This stands for them where a row's number is needed.
pub const API: u8 = 255;

/// The cookie of a range's probe has these flags in place of a call's. Its first operand is the
/// position of the name, and its second that of the id.
pub mod flag {
    /// The range ends here.
    pub const END: u8 = 1;
    /// The library has no probe on the ends of ranges.
    pub const ENDS_UNSEEN: u8 = 2;
    /// An earlier record of this thread found no room in the ring.
    pub const AFTER_LOSS: u8 = 4;
    /// The name could not be read.
    pub const NAMELESS: u8 = 8;
    pub const STEPPED: u8 = crate::cookie::Cookie::STEPPED;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct RangeMark {
    pub kind: u8,
    pub flags: u8,
    pub reserved: [u8; 6],
    pub origin: Origin,
    /// This is on the monotonic clock.
    pub time_ns: u64,
    /// The address of the range's `at::RecordFunction`, which pairs its end with its beginning. It is
    /// 0 if the library's code does not show it.
    pub id: u64,
}

/// A beginning has its name after it, up to a NUL. An end is the mark alone.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct NamedMark {
    pub mark: RangeMark,
    pub name: [u8; NAME_BYTES],
}
