//! Counts a call once while two links are on its instruction.
//!
//! A link is replaced by attaching its successor and then removing it, so that no call is missed.
//! Meanwhile one trap runs both programs, and the kernel runs the link that was attached last
//! first. So a link that runs right after a later one, on the same instruction, is in the same trap.

use bytemuck::{Pod, Zeroable};

/// The link that last ran on a thread.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct LastHit {
    instruction: u64,
    generation: u64,
}

impl LastHit {
    /// Notes that a link runs now, and returns whether its successor has already handled this call.
    #[inline(always)]
    pub fn is_repeated_by(&mut self, instruction: u64, generation: u16) -> bool {
        let is_older = (self.generation as u16).wrapping_sub(generation).cast_signed() > 0;
        let is_repeat = self.instruction == instruction && is_older;
        *self = Self { instruction, generation: generation.into() };
        is_repeat
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_trap_is_handled_once_as_links_come_and_go() {
        for first in [0, u16::MAX - 1, u16::MAX / 2] {
            let mut last = LastHit::default();
            let stages: [&[u16]; 7] = [&[0], &[1, 0], &[2, 1, 0], &[2, 0], &[2], &[3, 2], &[2]];
            for links in stages {
                for instruction in [0x10, 0x10, 0x20, 0x10] {
                    let handles =
                        |link: &&u16| !last.is_repeated_by(instruction, first.wrapping_add(**link));
                    assert_eq!(links.iter().filter(handles).count(), 1, "{links:?}");
                }
            }
        }
    }
}
