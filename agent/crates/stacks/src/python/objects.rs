//! Reads the few kinds of Python object that describe a function: its code, strings and bytes.

use warpwatch_model::text;

use super::layout::PythonLayout;
use crate::address_space::AddressSpace;

/// A longer name or path is cut.
const MAX_CHARACTERS: u64 = 512;
/// A string that claims this length is damaged, and what follows it in memory is not its own.
const IMPLAUSIBLE_LENGTH: u64 = 1 << 24;
/// Python stands in for the bytes of a path that are not UTF-8 with these code points.
const ESCAPED_BYTES: std::ops::RangeInclusive<u32> = 0xdc80..=0xdcff;

#[derive(Clone, Copy)]
pub struct ObjectReader<'a> {
    pub space: &'a dyn AddressSpace,
    pub layout: &'a PythonLayout,
}

impl ObjectReader<'_> {
    pub fn field(self, object: u64, offset: u64) -> Option<u64> {
        self.space.word(object.wrapping_add(offset))
    }

    pub fn int_field(self, object: u64, offset: u64) -> Option<i32> {
        self.space.int(object.wrapping_add(offset))
    }

    /// A running thread can free a frame while it is read. Without this check, what takes its place
    /// could lead to any string, such as a variable's.
    pub fn is_code(self, object: u64) -> bool {
        const NAME: &[u8] = b"code\0";
        let name = self.field(object, self.layout.object_type).and_then(|its_type| {
            self.space.bytes(self.field(its_type, self.layout.type_name)?, NAME.len())
        });
        name.is_some_and(|name| name == NAME)
    }

    /// Returns the start of a `bytes` object.
    pub fn bytes(self, object: u64, limit: u64) -> Option<Vec<u8>> {
        let length = self.field(object, self.layout.bytes_size)?.min(limit);
        self.space.bytes(object.wrapping_add(self.layout.bytes_data), length as usize)
    }

    /// Returns the start of a `str` object, made safe to print.
    pub fn string(self, object: u64) -> Option<String> {
        let layout = self.layout;
        let length =
            self.field(object, layout.string_length).filter(|all| *all < IMPLAUSIBLE_LENGTH)?;
        let length = length.min(MAX_CHARACTERS) as usize;
        let state = self.int_field(object, layout.string_state)? >> layout.string_kind_bit;
        let (width, is_compact, is_ascii) = ((state & 7) as usize, state & 8 != 0, state & 16 != 0);
        if !matches!(width, 1 | 2 | 4) {
            return None;
        }
        let data = match (is_compact, is_ascii) {
            (true, true) => object.wrapping_add(layout.string_ascii_data),
            (true, false) => object.wrapping_add(layout.string_other_data),
            // An instance of a subclass has its text elsewhere.
            (false, _) => self.field(object, layout.string_other_data)?,
        };
        let mut utf8 = Vec::with_capacity(length);
        for unit in self.space.bytes(data, length * width)?.chunks_exact(width) {
            let point = unit.iter().rev().fold(0, |point, byte| point << 8 | u32::from(*byte));
            if ESCAPED_BYTES.contains(&point) {
                utf8.push(point as u8);
            } else {
                let character = char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER);
                utf8.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            }
        }
        Some(text::long_name(&utf8))
    }
}
