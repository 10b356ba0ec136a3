//! Finds the caller of one frame, from the `.eh_frame` of its file.
//!
//! framehop guesses where a table is missing, and has no notion of an unknown register. So it is
//! asked only about code that has a table, and each answer has to follow a call instruction.

use std::collections::HashMap;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder as _};
use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, ParsedEhFrameHdr, UnwindSection as _,
};
use iced_x86::{Decoder, DecoderOptions, Mnemonic};

use super::capture::ThreadRegisters;
use super::frame_size::{self, FrameShape};
use crate::caveats::StackGap;
use crate::elf::ElfImage;

/// This stands in for an rbp that is not known. No process has such an address, so a rule that
/// needs rbp gives itself away by reading there.
const UNKNOWN_FRAME_POINTER: u64 = 0xdead << 48;
/// Where the kernel saves rbp, rsp and rip for a signal's handler, counted from its `ucontext_t`.
const SAVED_IN_SIGNAL_FRAME: [u64; 3] = [120, 160, 168];
/// glibc's `_start` has made its call within this many bytes.
const START_BYTES: u64 = 48;
const CALL_LENGTHS: std::ops::RangeInclusive<u64> = 2..=8;

type TableBytes<'a> = gimli::EndianSlice<'a, LittleEndian>;

/// A place in a thread's code, with the registers that it has there.
#[derive(Clone, Copy, Debug)]
pub struct FrameCursor {
    pub registers: ThreadRegisters,
    /// Whether the thread is in a call that will return here, and was not interrupted here.
    pub is_return_address: bool,
}

impl FrameCursor {
    /// An address in the instruction that the frame is in. A call can be its function's last.
    pub fn address(&self) -> u64 {
        self.registers.instruction.wrapping_sub(self.is_return_address.into())
    }
}

/// The unwind tables of one file. framehop is given the file's own addresses.
pub struct UnwindTables<'a> {
    image: ElfImage<'a>,
    index: ParsedEhFrameHdr<TableBytes<'a>>,
    frames: EhFrame<TableBytes<'a>>,
    bases: BaseAddresses,
    unwinder: UnwinderX86_64<&'a [u8]>,
    /// Threads of one pool sleep at the same address.
    shapes: HashMap<u64, Option<FrameShape>>,
}

pub type FunctionEntry<'a> = gimli::FrameDescriptionEntry<TableBytes<'a>>;

impl<'a> UnwindTables<'a> {
    pub fn of(image: ElfImage<'a>) -> Option<Self> {
        let (index_start, index_bytes) =
            image.unwind_index().filter(|_| cfg!(target_arch = "x86_64"))?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index_start);
        let index = EhFrameHdr::new(index_bytes, LittleEndian).parse(&bases, 8).ok()?;
        let frames_start = index.eh_frame_ptr().direct().ok()?;
        let frame_bytes = image.bytes_from(frames_start)?;
        let range =
            |start: u64, bytes: &[u8]| Some(start..start.saturating_add(bytes.len() as u64));
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma: range(frames_start, frame_bytes),
            eh_frame: Some(frame_bytes),
            eh_frame_hdr_svma: range(index_start, index_bytes),
            eh_frame_hdr: Some(index_bytes),
            ..Default::default()
        };
        let mut unwinder = UnwinderX86_64::new();
        unwinder.add_module(Module::new(String::new(), 0..u64::MAX, 0, sections));
        let (frames, bases) =
            (EhFrame::new(frame_bytes, LittleEndian), bases.set_eh_frame(frames_start));
        Some(Self { image, index, frames, bases, unwinder, shapes: HashMap::new() })
    }

    /// The entry of the function that has this address of the file.
    pub fn function_at(&self, address: u64) -> Option<FunctionEntry<'a>> {
        let table = self.index.table()?;
        // gimli 0.33 subtracts these two without a check.
        if table.lookup(address, &self.bases).ok()?.direct().ok()?
            < self.index.eh_frame_ptr().direct().ok()?
        {
            return None;
        }
        table.fde_for_address(&self.frames, &self.bases, address, EhFrame::cie_from_offset).ok()
    }

    pub fn code_of(&self, function: &FunctionEntry) -> Option<&'a [u8]> {
        self.image.bytes_from(function.initial_address())?.get(..function.len() as usize)
    }

    /// Whether a call, or a signal's handler, can return to this address of the process.
    pub fn can_return_to(&self, return_address: u64) -> bool {
        let address = self.image.in_file(return_address);
        let follows_call = CALL_LENGTHS.into_iter().any(|length| {
            let code = self.image.bytes_from(address.wrapping_sub(length)).unwrap_or_default();
            let before = Decoder::new(64, code, DecoderOptions::NONE).decode();
            before.mnemonic() == Mnemonic::Call && before.len() as u64 == length
        });
        follows_call || self.function_at(address).is_some_and(|entry| entry.is_signal_trampoline())
    }

    /// Returns `None` at the thread's outermost frame.
    pub fn caller(
        &mut self,
        mut frame: FrameCursor,
        cache: &mut CacheX86_64,
        read_stack: &impl Fn(u64) -> Option<u64>,
    ) -> Result<Option<FrameCursor>, StackGap> {
        let address = self.image.in_file(frame.address());
        let Some(function) = self.function_at(address) else {
            // A program that was linked against an old glibc has no table for `_start`.
            let is_in_start = address.wrapping_sub(self.image.entry) < START_BYTES;
            return if is_in_start { Ok(None) } else { Err(StackGap::NoUnwindTable) };
        };
        if function.is_signal_trampoline() {
            let saved = |offset| read_stack(frame.registers.stack.wrapping_add(offset));
            let [frame, Some(stack), Some(instruction)] = SAVED_IN_SIGNAL_FRAME.map(saved) else {
                return Err(StackGap::StackUnreadable);
            };
            let registers = ThreadRegisters { instruction, stack, frame };
            return Ok(Some(FrameCursor { registers, is_return_address: false }));
        }
        match self.apply_rule(frame, cache, read_stack) {
            Err(StackGap::NoFramePointer) => {
                let code = self.code_of(&function).ok_or(StackGap::NoFramePointer)?;
                let offset = address - function.initial_address();
                let shape = self
                    .shapes
                    .entry(address)
                    .or_insert_with(|| frame_size::shape_at(code, offset));
                let found = shape.and_then(|shape| shape.frame_pointer(frame.registers.stack));
                frame.registers.frame = Some(found.ok_or(StackGap::NoFramePointer)?);
                self.apply_rule(frame, cache, read_stack)
            }
            outcome => outcome,
        }
    }

    fn apply_rule(
        &self,
        frame: FrameCursor,
        cache: &mut CacheX86_64,
        read_stack: &impl Fn(u64) -> Option<u64>,
    ) -> Result<Option<FrameCursor>, StackGap> {
        let ThreadRegisters { instruction, stack, frame: frame_pointer } = frame.registers;
        let instruction = self.image.in_file(instruction);
        let address = if frame.is_return_address {
            FrameAddress::from_return_address(instruction).ok_or(StackGap::StackUnreadable)?
        } else {
            FrameAddress::from_instruction_pointer(instruction)
        };
        let frame_pointer = frame_pointer.unwrap_or(UNKNOWN_FRAME_POINTER);
        let mut registers = UnwindRegsX86_64::new(instruction, stack, frame_pointer);
        let mut needs_frame_pointer = false;
        let unwound = self.unwinder.unwind_frame(address, &mut registers, cache, &mut |address| {
            needs_frame_pointer |= address == UNKNOWN_FRAME_POINTER;
            read_stack(address).ok_or(())
        });
        match unwound {
            _ if needs_frame_pointer => Err(StackGap::NoFramePointer),
            Ok(None) => Ok(None),
            Ok(Some(instruction)) if registers.sp() > stack => {
                let frame = Some(registers.bp()).filter(|value| *value != UNKNOWN_FRAME_POINTER);
                let registers = ThreadRegisters { instruction, stack: registers.sp(), frame };
                Ok(Some(FrameCursor { registers, is_return_address: true }))
            }
            _ => Err(StackGap::StackUnreadable),
        }
    }
}
