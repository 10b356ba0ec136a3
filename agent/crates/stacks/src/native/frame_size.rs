//! Works out how far an x86-64 function has moved the stack pointer, by following its code.
//!
//! Most of libcuda's functions find their callers through rbp, which /proc does not show for a
//! sleeping thread. Searching the stack for something like a return address would find those of
//! calls that have long returned. But where every path to an instruction has moved the stack
//! pointer by the same constant, rbp follows from that.

use std::collections::HashMap;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};

/// A longer function is not followed.
const MAX_CODE_BYTES: usize = 64 * 1024;
/// `push %rbp` has moved the stack pointer by this much.
const SAVED_RBP_BYTES: i64 = 8;

/// A function's state before one of its instructions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FrameShape {
    /// How far the stack pointer is below the return address.
    pub depth: i64,
    /// Whether rbp was set to point just below the return address.
    pub has_frame_pointer: bool,
}

impl FrameShape {
    pub fn frame_pointer(self, stack: u64) -> Option<u64> {
        let above = u64::try_from(self.depth - SAVED_RBP_BYTES).ok()?;
        stack.checked_add(above).filter(|_| self.has_frame_pointer)
    }
}

/// The shape at the instruction that has the byte at `offset`, unless it depends on the path or on
/// a value, as after `alloca`.
pub fn shape_at(function: &[u8], offset: u64) -> Option<FrameShape> {
    if function.len() > MAX_CODE_BYTES {
        return None;
    }
    let code: Vec<_> = Decoder::new(64, function, DecoderOptions::NONE).into_iter().collect();
    let wanted = code.iter().position(|instruction| offset < instruction.next_ip())?;
    let mut walk = ShapeWalk { code: &code, shapes: HashMap::new(), at_switch: None };
    walk.follow(0, Some(FrameShape { depth: 0, has_frame_pointer: false }));
    // The cases of a switch are reached through a table. They start where nothing falls through.
    if let Some(at_switch) = walk.at_switch {
        for (index, instruction) in code.iter().enumerate() {
            if instruction.mnemonic() != Mnemonic::Nop && !walk.shapes.contains_key(&index) {
                walk.follow(index, at_switch);
            }
        }
    }
    *walk.shapes.get(&wanted)?
}

struct ShapeWalk<'a> {
    code: &'a [Instruction],
    /// The shape before each instruction that has been reached, or `None` if it varies.
    shapes: HashMap<usize, Option<FrameShape>>,
    /// The shape at the indirect jumps that are not tail calls, in the same form.
    at_switch: Option<Option<FrameShape>>,
}

impl ShapeWalk<'_> {
    /// A shape changes once at most, to `None`, so each instruction is visited twice at most.
    fn follow(&mut self, start: usize, shape: Option<FrameShape>) {
        let mut registers = InstructionInfoFactory::new();
        let mut pending = vec![(start, shape)];
        while let Some((index, shape)) = pending.pop() {
            let Some(instruction) = self.code.get(index) else { continue };
            let shape = match self.shapes.get(&index) {
                None => shape,
                Some(known) if known.is_none() || *known == shape => continue,
                Some(_) => None,
            };
            self.shapes.insert(index, shape);
            let after = shape.and_then(|shape| shape_after(instruction, shape, &mut registers));
            let target = || {
                let address = instruction.near_branch_target();
                self.code.binary_search_by_key(&address, Instruction::ip).ok()
            };
            match instruction.flow_control() {
                FlowControl::Return | FlowControl::Exception => {}
                FlowControl::UnconditionalBranch => pending.extend(target().map(|to| (to, after))),
                FlowControl::ConditionalBranch => {
                    pending.extend(target().map(|to| (to, after)));
                    pending.push((index + 1, after));
                }
                FlowControl::IndirectBranch if after.is_some_and(|shape| shape.depth == 0) => {}
                FlowControl::IndirectBranch => {
                    let is_alike = self.at_switch.is_none_or(|earlier| earlier == after);
                    self.at_switch = Some(after.filter(|_| is_alike));
                }
                _ => pending.push((index + 1, after)),
            }
        }
    }
}

fn shape_after(
    instruction: &Instruction,
    shape: FrameShape,
    registers: &mut InstructionInfoFactory,
) -> Option<FrameShape> {
    let with_depth = |depth| Some(FrameShape { depth, ..shape });
    let has_constant =
        matches!(instruction.op1_kind(), OpKind::Immediate8to64 | OpKind::Immediate32to64);
    let constant = || instruction.immediate(1).cast_signed();
    let displacement = instruction.memory_displacement64().cast_signed();
    let base =
        Some(instruction.memory_base()).filter(|_| instruction.memory_index() == Register::None);
    match (instruction.mnemonic(), instruction.op0_register()) {
        (Mnemonic::Call, _) => Some(shape),
        (Mnemonic::Push | Mnemonic::Pop, register) if register != Register::RSP => {
            with_depth(shape.depth - i64::from(instruction.stack_pointer_increment()))
        }
        (Mnemonic::Sub, Register::RSP) if has_constant => with_depth(shape.depth + constant()),
        (Mnemonic::Add, Register::RSP) if has_constant => with_depth(shape.depth - constant()),
        (Mnemonic::Lea, Register::RSP) if base == Some(Register::RSP) => {
            with_depth(shape.depth - displacement)
        }
        (Mnemonic::Lea, Register::RSP)
            if base == Some(Register::RBP) && shape.has_frame_pointer =>
        {
            with_depth(SAVED_RBP_BYTES - displacement)
        }
        (Mnemonic::Leave, _) if shape.has_frame_pointer => with_depth(0),
        (Mnemonic::Mov, Register::RBP) if instruction.op1_register() == Register::RSP => {
            Some(FrameShape { has_frame_pointer: shape.depth == SAVED_RBP_BYTES, ..shape })
        }
        _ => {
            let moves_stack = registers.info(instruction).used_registers().iter().any(|used| {
                used.register().full_register() == Register::RSP
                    && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
            });
            (!moves_stack).then_some(shape)
        }
    }
}
