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
    /// The position of its stream.
    pub const LAUNCH_STREAM: u8 = 8;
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
    /// The operands' values are reported as they are.
    pub const VALUES: u8 = 8;
    /// The first operand is an integer of the [`super::integer`] type in the cookie's direction.
    pub const INTEGER: u8 = 9;

    /// As [`VALUES`], and the first operand becomes the thread's context.
    pub const SET_CONTEXT: u8 = 10;
    pub const PUSH_CONTEXT: u8 = 11;
    pub const POP_CONTEXT: u8 = 12;
    /// As [`VALUES`], and the first operand is popped if it is the thread's context.
    pub const DESTROY_CONTEXT: u8 = 13;

    /// As [`VALUES`], but the first operand points at an output, which is reported in its place
    /// after a successful return. So it is with every later shape.
    pub const OUTPUT: u8 = 14;
    /// The output is a context, and is pushed.
    pub const CREATE_CONTEXT: u8 = 15;
    /// The second operand points at an output too.
    pub const TWO_OUTPUTS: u8 = 16;
    /// The output is 16 bytes, and takes the second operand's place too.
    pub const UUID: u8 = 17;
    /// The third operand points at allocation properties. Their location is reported in its
    /// place, and their type after it.
    pub const PLACED: u8 = 18;
    /// The third operand points at a name, which follows the event in the ring.
    pub const NAMED: u8 = 19;
}

pub mod integer {
    pub const U64: u8 = 0;
    pub const U32: u8 = 1;
    pub const I64: u8 = 2;
    pub const I32: u8 = 3;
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
    /// The agent's picture of the process depends on this call, so it is among the last to spill.
    pub const STATEFUL: u8 = 4;
    /// Not a driver call: it is timed apart, and the driver calls inside it keep their results.
    pub const SPAN: u8 = 8;
    /// The kernel has to single-step the probed instruction, which costs several times as much.
    pub const STEPPED: u8 = 16;
    /// The thread's [`crate::pace::Pace`] decides whether the call reads the clock, and under a
    /// session probe whether it awaits its return.
    pub const PACED: u8 = 32;

    #[inline(always)]
    pub fn from_bits(bits: u64) -> Self {
        bytemuck::cast(bits)
    }

    pub fn to_bits(self) -> u64 {
        bytemuck::cast(self)
    }
}
