//! The attach cookie: eight bytes that tell a generic probe program which call it has hit and
//! where that call's arguments are.

/// The position of an argument that a call does not have. A position has four bits.
pub const ABSENT: u8 = 15;

/// `CUDA_ERROR_DEINITIALIZED`, which a wrapper returns when its [guard](Cookie::GUARD) jumps.
pub const GUARD_RESULT: i32 = 4;

/// How a call's arguments are laid out. Each shape says what the cookie's operands are.
pub mod shape {
    /// The first operand is a kernel or graph handle. Nothing else is known.
    pub const HANDLE: u8 = 0;
    /// Function, grid, block and shared memory are the first eight arguments.
    pub const LAUNCH: u8 = 1;
    /// This is not a shape: it is the position of the stream argument in a [`LAUNCH`].
    pub const LAUNCH_STREAM: u8 = 8;
    /// The arguments are a pointer to a `CUlaunchConfig`, then the function.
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
    /// A collective, a send or a receive of NCCL. The communicator is just before the stream, and
    /// any root or peer just before that. The cookie has a [`crate::communicator::Layout`] in place
    /// of operands and a frame.
    pub const COMMUNICATION: u8 = 9;
    /// As [`VALUES`], and the call makes or ends a communicator, so an address may get another.
    pub const COMMUNICATOR_CHANGE: u8 = 10;
    /// The first operand is an integer of the [`super::integer`] type in the cookie's direction.
    pub const INTEGER: u8 = 11;

    /// As [`VALUES`], and the first operand becomes the thread's context.
    pub const SET_CONTEXT: u8 = 12;
    pub const PUSH_CONTEXT: u8 = 13;
    pub const POP_CONTEXT: u8 = 14;
    /// As [`VALUES`], and the first operand is popped if it is the thread's context.
    pub const DESTROY_CONTEXT: u8 = 15;

    /// As [`VALUES`], but the first operand points at an output. After a successful return, the
    /// probes report the output instead of the pointer. Every shape with a higher number does the
    /// same.
    pub const OUTPUT: u8 = 16;
    /// The output is a context, which is pushed on the thread's context stack.
    pub const CREATE_CONTEXT: u8 = 17;
    /// The second operand points at an output too.
    pub const TWO_OUTPUTS: u8 = 18;
    /// The output is 16 bytes long, so it is reported as the first two operands.
    pub const UUID: u8 = 19;
    /// The third operand points at allocation properties. The probes report the location in them as
    /// the third operand, and the allocation type as the fourth.
    pub const WITH_PROPERTIES: u8 = 20;
    /// The third operand points at a name, which follows the event in the ring.
    pub const NAMED: u8 = 21;
}

/// The C types that the argument of a [`shape::INTEGER`] call can have.
pub mod integer {
    pub const U64: u8 = 0;
    pub const U32: u8 = 1;
    pub const I64: u8 = 2;
    pub const I32: u8 = 3;
}

/// The description of one traced symbol, which the agent gives the kernel when it attaches a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    /// How many words the function has put on the stack by the probed instruction.
    pub frame_words: u8,
    /// A link that replaces another has a later generation: see [`crate::handover`].
    pub generation: u16,
}

impl Cookie {
    /// The cookie of a call whose arguments are not read.
    pub const PLAIN: Self = Self {
        api: 0,
        shape: shape::HANDLE,
        direction: 0,
        flags: 0,
        stream: ABSENT,
        operands: [ABSENT; 3],
        frame_words: 0,
        generation: 0,
    };

    /// An exit probe or a return probe is attached too, so the event waits for the call's result.
    pub const AWAITS_RETURN: u8 = 1;
    /// The symbol is a `_ptsz` or `_ptds` variant, where stream 0 means the calling thread's
    /// stream.
    pub const PER_THREAD_STREAM: u8 = 2;
    /// The call changes state that the agent tracks, such as allocations. It may use a part of the
    /// ring that other calls may not: see [`crate::ring::spill_fill`].
    pub const STATEFUL: u8 = 4;
    /// The function belongs to a custom duration metric, not to the driver. It is timed in a map of
    /// its own, so that the driver calls inside it still get their results.
    pub const SPAN: u8 = 8;
    /// The kernel has to single-step the probed instruction, which costs several times as much.
    pub const STEPPED: u8 = 16;
    /// The call is frequent, so the thread's [`crate::sampler::ResultSampler`] decides whether the probe reads
    /// the clock. Under a session probe it also decides whether the return is probed.
    pub const SAMPLED: u8 = 32;
    /// The probed instruction is the jump that a wrapper takes while the driver shuts down. If it is
    /// taken, the call returns [`GUARD_RESULT`] without passing its exit probe.
    pub const GUARD: u8 = 64;
    /// The call changes what earlier calls mean, so those that any thread of its process has
    /// [buffered](crate::slots) have to reach the ring first.
    pub const ORDERED: u8 = 128;

    #[inline(always)]
    pub fn from_bits(bits: u64) -> Self {
        let field = |first_bit: u32, width: u32| (bits >> first_bit & ((1 << width) - 1)) as u8;
        Self {
            api: field(0, 8),
            shape: field(8, 5),
            direction: field(13, 3),
            flags: field(16, 8),
            stream: field(24, 4),
            operands: [field(28, 4), field(32, 4), field(36, 4)],
            frame_words: field(40, 8),
            generation: (bits >> 48) as u16,
        }
    }

    pub fn to_bits(self) -> u64 {
        let field = |value: u8, first_bit: u32| u64::from(value) << first_bit;
        field(self.api, 0)
            | field(self.shape, 8)
            | field(self.direction, 13)
            | field(self.flags, 16)
            | field(self.stream, 24)
            | field(self.operands[0], 28)
            | field(self.operands[1], 32)
            | field(self.operands[2], 36)
            | field(self.frame_words, 40)
            | u64::from(self.generation) << 48
    }

    #[inline(always)]
    pub fn frame_bytes(&self) -> u64 {
        if self.shape == shape::COMMUNICATION { 0 } else { u64::from(self.frame_words) * 8 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_keeps_its_largest_value_without_touching_another() {
        let zero = Cookie::from_bits(0);
        for cookie in [
            Cookie { api: u8::MAX, direction: crate::event::direction::PEER, ..zero },
            Cookie { shape: shape::NAMED, flags: u8::MAX, ..zero },
            Cookie { stream: ABSENT, operands: [0, ABSENT, 0], frame_words: u8::MAX, ..zero },
            Cookie { operands: [ABSENT, 0, ABSENT], generation: u16::MAX, ..zero },
        ] {
            assert_eq!(Cookie::from_bits(cookie.to_bits()), cookie);
        }
    }
}
