//! Follows a thread's Python frames, from the innermost outwards.

use std::collections::{HashMap, HashSet};

use warpwatch_model::stack::PythonFrame;

use super::layout::PythonLayout;
use super::objects::ObjectReader;
use super::{lines, threads};
use crate::address_space::AddressSpace;
use crate::caveats::StackGap;
use crate::text_budget::TextBudget;

const MAX_FRAMES: usize = 256;
/// A thread that runs changes its frames while they are read, so a failed read is tried again.
const ATTEMPTS: usize = 4;
/// From this owner on, a frame is the interpreter's own, and marks a call from C.
const FIRST_INTERNAL_OWNER: u8 = 3;
/// 3.14 keeps flags in the low bits of the pointer to a frame's code.
const POINTER_TAGS: u64 = 3;
/// An instruction beyond this much of a line table gets no line.
const MAX_LINE_TABLE_BYTES: u64 = 1 << 20;
/// An array of bytecode copies starts with its length.
const COPIES_HEADER_BYTES: u64 = 8;

/// A frame as the interpreter has it: a code object, and the byte offset in its bytecode.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct CodePosition {
    code: u64,
    offset: Option<i64>,
}

pub struct FrameReader<'a> {
    objects: ObjectReader<'a>,
    budget: TextBudget,
    /// Threads of one pool have the same frames.
    described: HashMap<CodePosition, PythonFrame>,
}

impl<'a> FrameReader<'a> {
    pub fn new(space: &'a dyn AddressSpace, layout: &'a PythonLayout, budget: TextBudget) -> Self {
        Self { objects: ObjectReader { space, layout }, budget, described: HashMap::new() }
    }

    /// Adds the frames of one thread's states. After an error, `frames` has the inner ones.
    pub fn read(&mut self, states: &[u64], frames: &mut Vec<PythonFrame>) -> Result<(), StackGap> {
        let mut positions = Vec::new();
        let mut walked = Ok(());
        for _ in 0..ATTEMPTS {
            positions.clear();
            walked = states.iter().try_for_each(|state| self.walk(*state, &mut positions));
            if walked != Err(StackGap::PythonUnreadable) {
                break;
            }
        }
        for position in positions {
            let frame = match self.described.get(&position) {
                Some(frame) => frame.clone(),
                None => self.describe(position).ok_or(StackGap::PythonUnreadable)?,
            };
            if is_constructor_shim(&frame) {
                continue;
            }
            if !self.budget.try_take_frame(frame.function.len() + frame.file.len()) {
                return Err(StackGap::OutOfRoom);
            }
            self.described.entry(position).or_insert_with(|| frame.clone());
            frames.push(frame);
        }
        walked
    }

    /// This reads no text, so that it is over before a running thread has moved far.
    fn walk(&self, state: u64, positions: &mut Vec<CodePosition>) -> Result<(), StackGap> {
        const UNREADABLE: StackGap = StackGap::PythonUnreadable;
        let ObjectReader { space, layout } = self.objects;
        let mut frame = threads::innermost_frame(space, layout, state).ok_or(UNREADABLE)?;
        let mut seen = HashSet::new();
        while frame != 0 {
            // Each frame that is shown has one of the interpreter's own above it at most.
            if !seen.insert(frame) || seen.len() > 2 * MAX_FRAMES + 2 {
                return Err(UNREADABLE);
            }
            if !self.is_internal(frame).ok_or(UNREADABLE)? {
                if positions.len() == MAX_FRAMES {
                    return Err(StackGap::PythonTooDeep);
                }
                positions.push(self.position(frame).ok_or(UNREADABLE)?);
            }
            frame = self.objects.field(frame, layout.frame_previous).ok_or(UNREADABLE)?;
        }
        Ok(())
    }

    fn is_internal(&self, frame: u64) -> Option<bool> {
        let Some(offset) = self.objects.layout.frame_owner else { return Some(false) };
        let mut owner = [0];
        self.objects.space.read(frame.wrapping_add(offset), &mut owner)?;
        Some(owner[0] >= FIRST_INTERNAL_OWNER)
    }

    fn position(&self, frame: u64) -> Option<CodePosition> {
        let (objects, layout) = (self.objects, self.objects.layout);
        let code = objects.field(frame, layout.frame_code)? & !POINTER_TAGS;
        if !objects.is_code(code) {
            return None;
        }
        let offset = match layout.code_bytecode {
            // 3.10 counts instructions of two bytes, and 3.9 counts bytes.
            None => {
                let index = i64::from(objects.int_field(frame, layout.frame_position)?);
                Some(if layout.minor == 9 { index } else { 2 * index })
            }
            Some(own_bytecode) => {
                let instruction = objects.field(frame, layout.frame_position)?;
                let start = self.bytecode(frame, code, code.wrapping_add(own_bytecode));
                start.map(|start| instruction.wrapping_sub(start).cast_signed())
            }
        };
        Some(CodePosition { code, offset })
    }

    /// In 3.14t each thread but the first runs its own copy of the bytecode.
    fn bytecode(&self, frame: u64, code: u64, own_bytecode: u64) -> Option<u64> {
        let (objects, layout) = (self.objects, self.objects.layout);
        let Some((index, copies)) = layout.frame_bytecode_index.zip(layout.code_bytecode_copies)
        else {
            return Some(own_bytecode);
        };
        let index = u64::try_from(objects.int_field(frame, index)?).ok()?;
        objects.field(objects.field(code, copies)?, COPIES_HEADER_BYTES + 8 * index)
    }

    fn describe(&self, CodePosition { code, offset }: CodePosition) -> Option<PythonFrame> {
        let (objects, layout) = (self.objects, self.objects.layout);
        let line = offset.and_then(|offset| {
            let table = objects.field(code, layout.code_line_table)?;
            let first_line = objects.int_field(code, layout.code_first_line)?;
            lines::line_at(
                layout.minor,
                &objects.bytes(table, MAX_LINE_TABLE_BYTES)?,
                first_line,
                offset,
            )
        });
        Some(PythonFrame {
            function: objects.string(objects.field(code, layout.code_name)?)?,
            file: objects.string(objects.field(code, layout.code_file)?)?,
            line,
        })
    }
}

/// From 3.13, a class that is called often gets a frame of the interpreter's own above its
/// `__init__`. Python's tracebacks leave it out too.
fn is_constructor_shim(frame: &PythonFrame) -> bool {
    frame.function == "__init__" && frame.file == "__init__" && frame.line.is_none()
}
