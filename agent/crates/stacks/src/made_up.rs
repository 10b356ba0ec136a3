//! Runs the readers on bytes that stand for a process, for the fuzzer and the tests.

use std::collections::HashSet;

use warpwatch_model::probes::EntryRegisters;
use warpwatch_model::stack::{NativeFrame, PythonFrame};

use crate::address_space::AddressSpace;
use crate::caveats::StackCaveats;
use crate::elf::SymbolTable;
use crate::mappings::{Backing, MemoryMap, MemoryRegion};
use crate::native::{CapturedThread, FrameNames, StackUnwinder, ThreadRegisters};
use crate::python::{self, FrameReader, Interpreter, PythonLayout};
use crate::text_budget::TextBudget;

const FRAME_BYTES: usize = 1 << 20;
const MAX_FUNCTIONS: usize = 32;
const STACK_WORDS: usize = 64;
const STACK_START: u64 = 1 << 40;

/// The bytes are both the memory from address 0 and the file that is mapped there.
struct MadeUpSpace<'a> {
    bytes: &'a [u8],
    map: MemoryMap,
}

impl<'a> MadeUpSpace<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        let region = MemoryRegion {
            addresses: 0..bytes.len() as u64,
            file_offset: 0,
            backing: Backing::File,
            code_name: Some("python".into()),
        };
        Self { bytes, map: MemoryMap(vec![region]) }
    }
}

impl AddressSpace for MadeUpSpace<'_> {
    fn map(&self) -> &MemoryMap {
        &self.map
    }

    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        buffer.copy_from_slice(self.bytes.get(address as usize..)?.get(..buffer.len())?);
        Some(())
    }

    fn file(&self, _: usize) -> Option<&[u8]> {
        Some(self.bytes)
    }
}

/// Reads thread 1 of an interpreter whose `_PyRuntime` is at address 0. Returns its frames, and a
/// sentence for each thing that is missing.
pub fn python_frames(memory: &[u8], minor: u8) -> (Vec<PythonFrame>, Vec<String>) {
    const TID: u32 = 1;
    let (space, mut frames, mut caveats) =
        (MadeUpSpace::new(memory), Vec::new(), StackCaveats::default());
    if let Some((layout, version)) = PythonLayout::of(minor, memory) {
        let interpreter = Interpreter { version, layout, runtime: 0 };
        let states = python::thread_states(&space, &interpreter, &HashSet::from([TID]));
        states.add_caveats(&mut caveats);
        let mut reader = FrameReader::new(&space, &layout, TextBudget::new(FRAME_BYTES));
        if let Some(Err(gap)) = states.by_tid.get(&TID).map(|own| reader.read(own, &mut frames)) {
            caveats.add_gap(TID, gap);
        }
    }
    (frames, caveats.sentences())
}

/// Looks for an interpreter in an ELF file, and unwinds a thread from the middle of each of its
/// first functions. The file's last bytes are the thread's stack, with two bytes for each word.
pub fn native_frames(file: &[u8]) -> Vec<NativeFrame> {
    let space = MadeUpSpace::new(file);
    let _ = python::find(&space, 0);
    let Some(image) = space.image(0) else { return Vec::new() };
    let words = file.as_rchunks().1.iter().rev().take(STACK_WORDS);
    let words: Vec<u64> = words.map(|word| u16::from_le_bytes(*word).into()).collect();
    let (mut unwinder, mut addresses) = (StackUnwinder::new(&space), Vec::new());
    let functions = image.symbols(SymbolTable::Dynamic).filter(|symbol| symbol.is_function());
    for (function, return_address) in functions.take(MAX_FUNCTIONS).zip(&words) {
        let code = function.addresses();
        let instruction = image.in_process(code.start.midpoint(code.end));
        let thread = CapturedThread {
            registers: ThreadRegisters { instruction, stack: STACK_START, frame: None },
            top_of_stack: words.iter().flat_map(|word| word.to_le_bytes()).collect(),
            is_running: false,
        };
        let call = EntryRegisters {
            return_address: *return_address,
            return_stack: STACK_START + 64,
            frame_pointer: STACK_START + 128,
        };
        addresses.extend(unwinder.unwind(Some(thread), Some(call)).frames);
    }
    let names = FrameNames::find(&space, addresses.iter());
    addresses.iter().map(|address| names.frame(*address).frame).collect()
}

#[cfg(test)]
mod tests {
    use sim::MadeUpPython;

    use super::*;

    /// Returns the lines of the frames, and the caveats as one text.
    fn read_with(address: usize, word: usize) -> (Vec<Option<u32>>, String) {
        let (frames, caveats) =
            python_frames(&MadeUpPython::default().with_word(address, word).0, 12);
        assert!(frames.iter().all(|frame| frame.function == "step" && frame.file == "train.py"));
        (frames.iter().map(|frame| frame.line).collect(), caveats.concat())
    }

    #[test]
    fn a_corrupted_interpreter_gives_the_stack_up_to_the_damage_and_says_so() {
        let both = vec![Some(7), Some(5)];
        assert_eq!(read_with(MadeUpPython::NEXT_THREAD, 0), (both.clone(), String::new()));
        for (address, word, lines, caveat) in [
            (MadeUpPython::NEXT_THREAD, MadeUpPython::THREAD, &both[..], "list of threads"),
            (MadeUpPython::NEXT_THREAD, 1 << 40, &both, "list of threads"),
            (MadeUpPython::OUTER_CALLER, MadeUpPython::INNER_FRAME, &both, "outer Python frames"),
            (MadeUpPython::OUTER_CALLER, usize::MAX, &both, "outer Python frames"),
            (MadeUpPython::OUTER_FRAME, MadeUpPython::FUNCTION_NAME, &both[..1], "damaged"),
            (MadeUpPython::FUNCTION_NAME + 16, usize::MAX, &[], "damaged"),
        ] {
            let (found, caveats) = read_with(address, word);
            assert!(found == lines && caveats.contains(caveat), "{address}: {found:?}, {caveats}");
        }
        assert_eq!(read_with(MadeUpPython::LINE_TABLE + 16, usize::MAX).0, [None, None]);
    }
}
