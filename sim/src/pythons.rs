//! The interpreters whose stacks the tests read, and the memory of a made-up one for the fuzzer.

use std::path::PathBuf;

use crate::outside::Outside;

pub const KNOWN_PYTHONS: [&str; 8] =
    ["3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t"];
pub const UNKNOWN_PYTHON: &str = "3.8";

/// The program of one of the versions above.
pub fn cpython(version: &str) -> PathBuf {
    Outside::Pythons.path().join(version).join("bin/python")
}

/// The memory of a Python 3.12 with one thread, which is in `step` at train.py:7, called from
/// `step` at line 5. An address is an index into it, and `_PyRuntime` is at 0.
pub struct MadeUpPython(pub Vec<u8>);

impl MadeUpPython {
    pub const TID: u32 = 1;
    /// The addresses of the pointers to the next thread and to the outer frame's caller.
    pub const NEXT_THREAD: usize = Self::THREAD + 8;
    pub const OUTER_CALLER: usize = Self::OUTER_FRAME + 8;
    pub const THREAD: usize = 800;
    /// A frame starts with the pointer to its code.
    pub const INNER_FRAME: usize = 1000;
    pub const OUTER_FRAME: usize = 1100;
    /// The addresses of a string and of a `bytes` object, whose lengths are 16 bytes in.
    pub const FUNCTION_NAME: usize = 1500;
    pub const LINE_TABLE: usize = 1700;

    pub fn with_word(mut self, address: usize, value: usize) -> Self {
        self.0[address..][..8].copy_from_slice(&value.to_le_bytes());
        self
    }

    fn with_bytes(mut self, address: usize, bytes: &[u8]) -> Self {
        self.0[address..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    fn with_string(self, address: usize, text: &str) -> Self {
        const COMPACT_ASCII: usize = 0b110_0100;
        let header =
            self.with_word(address + 16, text.len()).with_word(address + 32, COMPACT_ASCII);
        header.with_bytes(address + 40, text.as_bytes())
    }
}

impl Default for MadeUpPython {
    fn default() -> Self {
        let (interpreter, cframe, code, code_type, file) = (700, 980, 1200, 1420, 1600);
        let bytecode = code + 192;
        // The first instruction is on the first line, and the second two lines further on.
        let line_table = [0x80 | 10 << 3, 0, 0, 0x80 | 12 << 3, 0, 0];
        let words = [
            (40, interpreter),
            (interpreter + 72, Self::THREAD),
            (Self::THREAD + 56, cframe),
            (Self::THREAD + 144, Self::TID as usize),
            (cframe, Self::INNER_FRAME),
            (Self::INNER_FRAME, code),
            (Self::INNER_FRAME + 8, Self::OUTER_FRAME),
            (Self::INNER_FRAME + 56, bytecode + 2),
            (Self::OUTER_FRAME, code),
            (Self::OUTER_FRAME + 56, bytecode),
            (code + 8, code_type),
            (code + 68, 5),
            (code + 112, file),
            (code + 128, Self::FUNCTION_NAME),
            (code + 136, Self::LINE_TABLE),
            (code_type + 24, code_type + 40),
            (Self::LINE_TABLE + 16, line_table.len()),
        ];
        let memory = Self(vec![0; 1800]);
        let memory =
            words.into_iter().fold(memory, |memory, (at, word)| memory.with_word(at, word));
        memory
            .with_bytes(0, b"xdebugpy")
            .with_bytes(code_type + 40, b"code")
            .with_bytes(Self::LINE_TABLE + 32, &line_table)
            .with_string(Self::FUNCTION_NAME, "step")
            .with_string(file, "train.py")
    }
}
