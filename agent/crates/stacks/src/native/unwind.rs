//! Unwinds one thread, and joins what its registers show with what the entry probe saved.

use std::collections::HashMap;

use framehop::x86_64::CacheX86_64;
use warpwatch_model::probes::EntryRegisters;

use super::capture::{CapturedThread, ThreadRegisters};
use super::step::{FrameCursor, UnwindTables};
use crate::address_space::AddressSpace;
use crate::caveats::StackGap;

const MAX_FRAMES: usize = 256;
/// A function that has made its frame has rbp this far below the stack pointer that it returns with.
const FRAME_RECORD_BYTES: u64 = 16;

#[derive(Default)]
pub struct UnwoundStack {
    /// An address in each frame's code, with the innermost first.
    pub frames: Vec<u64>,
    pub gaps: Vec<StackGap>,
    /// Whether the thread is still in the call that the probes had in flight.
    pub is_in_call: bool,
}

/// Why a walk up the stack has ended.
enum WalkEnd {
    Outermost,
    /// The next frame is the caller of the call in flight.
    AtCall,
    /// The walk could not go on from a frame with this stack pointer.
    Cut(StackGap, u64),
}

pub struct StackUnwinder<'a> {
    space: &'a dyn AddressSpace,
    /// The key is the index of a region of code.
    tables: HashMap<usize, Option<UnwindTables<'a>>>,
    cache: CacheX86_64,
}

impl<'a> StackUnwinder<'a> {
    pub fn new(space: &'a dyn AddressSpace) -> Self {
        Self { space, tables: HashMap::new(), cache: CacheX86_64::new() }
    }

    pub fn unwind(
        &mut self,
        thread: Option<CapturedThread>,
        call: Option<EntryRegisters>,
    ) -> UnwoundStack {
        let (space, mut stack) = (self.space, UnwoundStack::default());
        let end = match &thread {
            Some(thread) => {
                let start = FrameCursor { registers: thread.registers, is_return_address: false };
                self.walk(start, call, &|address| thread.word(space, address), &mut stack.frames)
            }
            None => WalkEnd::Cut(StackGap::NoRegisters, 0),
        };
        // The call may have returned since the scan. A walk that went past it has shown that.
        let call = call.filter(|call| match end {
            WalkEnd::AtCall => true,
            WalkEnd::Cut(_, reached) => {
                reached < call.return_stack && self.has_return_address(call)
            }
            WalkEnd::Outermost => false,
        });
        stack.is_in_call = call.is_some();
        let end = match call.map(|call| self.caller_of(call)) {
            Some(Some(caller)) if stack.frames.len() < MAX_FRAMES => {
                if !matches!(end, WalkEnd::AtCall) {
                    stack.gaps.push(StackGap::InsideCall);
                }
                // The callers' frames cannot change during the call, even if the thread is running.
                let read = |address| {
                    let copied = thread.as_ref().and_then(|thread| thread.word(space, address));
                    copied.or_else(|| space.word(address))
                };
                self.walk(caller, None, &read, &mut stack.frames)
            }
            Some(None) if matches!(end, WalkEnd::AtCall) => WalkEnd::Cut(StackGap::ReturnProbe, 0),
            _ => end,
        };
        match end {
            WalkEnd::Outermost => {}
            WalkEnd::AtCall => stack.gaps.push(StackGap::NativeTooDeep),
            WalkEnd::Cut(gap, _) => stack.gaps.push(gap),
        }
        stack
    }

    fn walk(
        &mut self,
        mut frame: FrameCursor,
        call: Option<EntryRegisters>,
        read_stack: &impl Fn(u64) -> Option<u64>,
        frames: &mut Vec<u64>,
    ) -> WalkEnd {
        let space = self.space;
        let mut reached = frame.registers.stack;
        loop {
            let ThreadRegisters { instruction, stack, .. } = frame.registers;
            if frame.is_return_address
                && call.is_some_and(|call| {
                    call.return_stack == stack && self.is_return_of(&call, instruction)
                })
            {
                return WalkEnd::AtCall;
            }
            if space.map().is_in_uprobes(instruction) {
                return WalkEnd::Cut(StackGap::ReturnProbe, reached);
            }
            if frames.len() >= MAX_FRAMES {
                return WalkEnd::Cut(StackGap::NativeTooDeep, reached);
            }
            let region = space.map().find(frame.address());
            let Some((region, _)) = region.filter(|(_, region)| region.code_name.is_some()) else {
                return WalkEnd::Cut(StackGap::StackUnreadable, reached);
            };
            let tables =
                self.tables.entry(region).or_insert_with(|| UnwindTables::of(space.image(region)?));
            if frame.is_return_address
                && tables.as_ref().is_some_and(|tables| !tables.can_return_to(instruction))
            {
                return WalkEnd::Cut(StackGap::StackUnreadable, reached);
            }
            frames.push(frame.address());
            reached = stack;
            let Some(tables) = tables else {
                return WalkEnd::Cut(StackGap::NoUnwindTable, reached);
            };
            frame = match tables.caller(frame, &mut self.cache, read_stack) {
                Ok(Some(caller)) => caller,
                Ok(None) => return WalkEnd::Outermost,
                Err(gap) => return WalkEnd::Cut(gap, reached),
            };
        }
    }

    /// A return probe puts the address of the kernel's own code in place of the caller's.
    fn is_return_of(&self, call: &EntryRegisters, address: u64) -> bool {
        address == call.return_address || self.space.map().is_in_uprobes(address)
    }

    /// Whether the stack still has the call's return address. Only x86-64 has a fixed place for it.
    fn has_return_address(&self, call: &EntryRegisters) -> bool {
        let on_stack = self.space.word(call.return_stack.wrapping_sub(8));
        !cfg!(target_arch = "x86_64") || on_stack.is_none_or(|word| self.is_return_of(call, word))
    }

    fn caller_of(&self, call: EntryRegisters) -> Option<FrameCursor> {
        let EntryRegisters { return_address, return_stack, frame_pointer } = call;
        // The probe of some wrappers comes after they have saved the caller's rbp and set their own.
        let is_callees = frame_pointer == return_stack.wrapping_sub(FRAME_RECORD_BYTES);
        let frame = if is_callees { self.space.word(frame_pointer) } else { Some(frame_pointer) };
        let registers = ThreadRegisters { instruction: return_address, stack: return_stack, frame };
        (return_address != 0).then_some(FrameCursor { registers, is_return_address: true })
    }
}
