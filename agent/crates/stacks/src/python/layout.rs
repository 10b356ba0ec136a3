//! Where each version of CPython keeps the fields that are read. A test holds every number here to
//! that version's own headers.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PythonVersion {
    /// The 12 in 3.12.
    pub minor: u8,
    pub is_free_threaded: bool,
}

impl fmt::Display for PythonVersion {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "3.{}{}", self.minor, if self.is_free_threaded { "t" } else { "" })
    }
}

/// Byte offsets in the interpreter's structs. One that a version lacks is `None`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PythonLayout {
    pub minor: u8,
    pub runtime_interpreters: u64,
    pub interpreter_next: u64,
    pub interpreter_threads: u64,
    pub thread_next: u64,
    pub thread_pthread: u64,
    pub thread_native_id: Option<u64>,
    pub thread_frame: u64,
    /// In 3.11 and 3.12, `thread_frame` leads to a struct that has the frame at this offset.
    pub cframe_frame: Option<u64>,
    pub frame_previous: u64,
    pub frame_code: u64,
    /// An index up to 3.10, and a pointer into the bytecode from 3.11.
    pub frame_position: u64,
    pub frame_owner: Option<u64>,
    /// Which of the code's copies of its bytecode the frame runs, in 3.14t.
    pub frame_bytecode_index: Option<u64>,
    pub code_file: u64,
    /// From 3.11 this is the qualified name, such as `Loader.next_batch`.
    pub code_name: u64,
    pub code_first_line: u64,
    pub code_line_table: u64,
    pub code_bytecode: Option<u64>,
    pub code_bytecode_copies: Option<u64>,
    pub object_type: u64,
    pub type_name: u64,
    pub bytes_size: u64,
    pub bytes_data: u64,
    pub string_length: u64,
    pub string_state: u64,
    /// The lowest bit of `kind` in a string's state. `compact` and `ascii` follow its three bits.
    pub string_kind_bit: u64,
    pub string_ascii_data: u64,
    pub string_other_data: u64,
}

const PYTHON_3_9: PythonLayout = PythonLayout {
    minor: 9,
    runtime_interpreters: 32,
    interpreter_next: 0,
    interpreter_threads: 8,
    thread_next: 8,
    thread_pthread: 176,
    thread_native_id: None,
    thread_frame: 24,
    cframe_frame: None,
    frame_previous: 24,
    frame_code: 32,
    frame_position: 104,
    frame_owner: None,
    frame_bytecode_index: None,
    code_file: 104,
    code_name: 112,
    code_first_line: 40,
    code_line_table: 120,
    code_bytecode: None,
    code_bytecode_copies: None,
    object_type: 8,
    type_name: 24,
    bytes_size: 16,
    bytes_data: 32,
    string_length: 16,
    string_state: 32,
    string_kind_bit: 2,
    string_ascii_data: 48,
    string_other_data: 72,
};

const PYTHON_3_10: PythonLayout = PythonLayout { minor: 10, frame_position: 96, ..PYTHON_3_9 };

const PYTHON_3_11: PythonLayout = PythonLayout {
    minor: 11,
    runtime_interpreters: 40,
    interpreter_threads: 16,
    thread_pthread: 152,
    thread_native_id: Some(160),
    thread_frame: 56,
    cframe_frame: Some(8),
    frame_previous: 48,
    frame_position: 56,
    code_file: 112,
    code_name: 128,
    code_first_line: 72,
    code_line_table: 136,
    code_bytecode: Some(184),
    ..PYTHON_3_10
};

const PYTHON_3_12: PythonLayout = PythonLayout {
    minor: 12,
    interpreter_threads: 72,
    thread_pthread: 136,
    thread_native_id: Some(144),
    cframe_frame: Some(0),
    frame_previous: 8,
    frame_code: 0,
    frame_owner: Some(70),
    code_first_line: 68,
    code_bytecode: Some(192),
    string_ascii_data: 40,
    string_other_data: 56,
    ..PYTHON_3_11
};

/// From 3.13, `_PyRuntime` starts with a table of offsets, whose own layout changes with each minor
/// version. Each number here is where that table has the offset.
const TABLE_OF_3_13: PythonLayout = PythonLayout {
    minor: 13,
    runtime_interpreters: 40,
    interpreter_next: 64,
    interpreter_threads: 72,
    thread_next: 168,
    thread_pthread: 192,
    thread_native_id: Some(200),
    thread_frame: 184,
    cframe_frame: None,
    frame_previous: 232,
    frame_code: 240,
    frame_position: 248,
    frame_owner: Some(264),
    frame_bytecode_index: None,
    code_file: 280,
    code_name: 296,
    code_first_line: 312,
    code_line_table: 304,
    code_bytecode: Some(344),
    code_bytecode_copies: None,
    object_type: 360,
    type_name: 376,
    bytes_size: 520,
    bytes_data: 528,
    string_length: 552,
    string_state: 544,
    string_kind_bit: 2,
    string_ascii_data: 560,
    string_other_data: 560,
};

const TABLE_OF_3_14: PythonLayout = PythonLayout {
    minor: 14,
    thread_next: 192,
    thread_pthread: 216,
    thread_native_id: Some(224),
    thread_frame: 208,
    frame_previous: 256,
    frame_code: 264,
    frame_position: 272,
    frame_owner: Some(288),
    frame_bytecode_index: Some(304),
    code_file: 320,
    code_name: 336,
    code_first_line: 352,
    code_line_table: 344,
    code_bytecode: Some(384),
    code_bytecode_copies: Some(392),
    object_type: 408,
    type_name: 424,
    bytes_size: 600,
    bytes_data: 608,
    string_length: 632,
    string_state: 624,
    string_ascii_data: 640,
    string_other_data: 640,
    ..TABLE_OF_3_13
};

/// This much of the table has every offset that is needed.
pub const TABLE_BYTES: usize = 648;
const TABLE_COOKIE: &[u8] = b"xdebugpy";
const TABLE_FREE_THREADED_FLAG: usize = 16;
/// No struct is this large, so no offset can lead far from its object.
const OFFSET_LIMIT: u64 = 1 << 20;
/// A string that is not ASCII has the address and the length of its UTF-8 form before its text.
const UTF8_FIELDS_BYTES: u64 = 16;

pub const KNOWN_MINORS: std::ops::RangeInclusive<u8> = 9..=14;

impl PythonLayout {
    /// `runtime` is the first [`TABLE_BYTES`] of `_PyRuntime`. Returns `None` if the version is
    /// unknown or its table is damaged.
    pub fn of(minor: u8, runtime: &[u8]) -> Option<(Self, PythonVersion)> {
        let fixed = |layout| Some((layout, PythonVersion { minor, is_free_threaded: false }));
        match minor {
            9 => fixed(PYTHON_3_9),
            10 => fixed(PYTHON_3_10),
            11 => fixed(PYTHON_3_11),
            12 => fixed(PYTHON_3_12),
            13 => TABLE_OF_3_13.looked_up_in(runtime),
            14 => TABLE_OF_3_14.looked_up_in(runtime),
            _ => None,
        }
    }

    fn looked_up_in(self, table: &[u8]) -> Option<(Self, PythonVersion)> {
        table.strip_prefix(TABLE_COOKIE)?;
        let is_free_threaded = *table.get(TABLE_FREE_THREADED_FLAG)? != 0;
        let at = |position: u64| {
            let offset = u64::from_le_bytes(*table.get(position as usize..)?.first_chunk()?);
            (offset < OFFSET_LIMIT).then_some(offset)
        };
        let if_free_threaded =
            |position: Option<u64>| position.filter(|_| is_free_threaded).and_then(at);
        let layout = Self {
            minor: self.minor,
            runtime_interpreters: at(self.runtime_interpreters)?,
            interpreter_next: at(self.interpreter_next)?,
            interpreter_threads: at(self.interpreter_threads)?,
            thread_next: at(self.thread_next)?,
            thread_pthread: at(self.thread_pthread)?,
            thread_native_id: Some(at(self.thread_native_id?)?),
            thread_frame: at(self.thread_frame)?,
            cframe_frame: None,
            frame_previous: at(self.frame_previous)?,
            frame_code: at(self.frame_code)?,
            frame_position: at(self.frame_position)?,
            frame_owner: Some(at(self.frame_owner?)?),
            frame_bytecode_index: if_free_threaded(self.frame_bytecode_index),
            code_file: at(self.code_file)?,
            code_name: at(self.code_name)?,
            code_first_line: at(self.code_first_line)?,
            code_line_table: at(self.code_line_table)?,
            code_bytecode: Some(at(self.code_bytecode?)?),
            code_bytecode_copies: if_free_threaded(self.code_bytecode_copies),
            object_type: at(self.object_type)?,
            type_name: at(self.type_name)?,
            bytes_size: at(self.bytes_size)?,
            bytes_data: at(self.bytes_data)?,
            string_length: at(self.string_length)?,
            string_state: at(self.string_state)?,
            // In 3.14t the field before `kind` has a whole byte, so that it can change atomically.
            string_kind_bit: if is_free_threaded && self.minor >= 14 { 8 } else { 2 },
            string_ascii_data: at(self.string_ascii_data)?,
            string_other_data: at(self.string_other_data)? + UTF8_FIELDS_BYTES,
        };
        Some((layout, PythonVersion { minor: self.minor, is_free_threaded }))
    }
}
