//! The attach cookie: eight bytes that tell a generic probe program which call it has hit and
//! where that call's arguments are.

use bytemuck::{Pod, Zeroable};

/// The position of an argument that a call does not have.
pub const ABSENT: u8 = u8::MAX;

/// How a call's arguments are laid out. Each shape says what the cookie's operands are.
pub mod shape {
    /// The first operand is a kernel or graph handle. Nothing else is known.
    pub const HANDLE: u8 = 0;
    /// Function, grid, block and shared memory are the first eight arguments.
    pub const LAUNCH: u8 = 1;
    /// A pointer to a `CUlaunchConfig`, then the function.
    pub const LAUNCH_CONFIG: u8 = 2;
    /// The operands are the destination, the source and the size.
    pub const COPY: u8 = 3;
    /// The first operand points at a `CUDA_MEMCPY2D`.
    pub const COPY_2D: u8 = 4;
    /// The first operand points at a `CUDA_MEMCPY3D` or a `CUDA_MEMCPY3D_PEER`.
    pub const COPY_3D: u8 = 5;
    /// The operands are an array of sizes and its length.
    pub const COPY_BATCH: u8 = 6;
    /// The operands are an array of `CUDA_MEMCPY3D_BATCH_OP` and its length, or 1 if absent.
    pub const COPY_3D_BATCH: u8 = 7;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Cookie {
    /// Which call this is: an index that only the agent interprets.
    pub api: u8,
    pub shape: u8,
    /// A [`crate::event::direction`], when the symbol alone decides it.
    pub direction: u8,
    pub flags: u8,
    /// The position of the stream argument.
    pub stream: u8,
    /// Argument positions, with the meanings that `shape` gives them.
    pub operands: [u8; 3],
}

impl Cookie {
    /// A return probe is attached too, so the event waits for the call's result.
    pub const AWAITS_RETURN: u8 = 1;
    /// A `_ptsz` or `_ptds` twin, where stream 0 is the calling thread's own.
    pub const PER_THREAD_STREAM: u8 = 2;

    #[inline(always)]
    pub fn from_bits(bits: u64) -> Self {
        bytemuck::cast(bits)
    }

    pub fn to_bits(self) -> u64 {
        bytemuck::cast(self)
    }
}
