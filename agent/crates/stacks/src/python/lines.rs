//! Finds an instruction's line in a code object's table, in each of CPython's three formats.

/// 3.10 marks instructions that have no line with this step.
const NO_LINE: i8 = i8::MIN;
const INSTRUCTION_BYTES: i64 = 2;

/// `offset` is in bytes. It is just below 0 in a frame that has not started.
pub fn line_at(minor: u8, table: &[u8], first_line: i32, offset: i64) -> Option<u32> {
    let after_first_line = match minor {
        _ if offset < -INSTRUCTION_BYTES => return None,
        _ if offset < 0 => 0,
        9 => in_line_starts(table, offset),
        10 => in_line_ranges(table, offset)?,
        _ => in_locations(table, offset)?,
    };
    u32::try_from(i64::from(first_line) + after_first_line).ok().filter(|line| *line > 0)
}

/// In 3.9, each pair of bytes is the step to where a line starts, and the step in its number.
fn in_line_starts(table: &[u8], offset: i64) -> i64 {
    let (mut start, mut line) = (0, 0);
    for [length, step] in table.as_chunks().0 {
        start += i64::from(*length);
        if start > offset {
            break;
        }
        line += i64::from(step.cast_signed());
    }
    line
}

/// In 3.10, each pair of bytes is the length of a range of instructions, and the step to its line.
fn in_line_ranges(table: &[u8], offset: i64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for [length, step] in table.as_chunks().0 {
        let step = Some(step.cast_signed()).filter(|step| *step != NO_LINE);
        end += i64::from(*length);
        line += i64::from(step.unwrap_or(0));
        if offset < end {
            return step.map(|_| line);
        }
    }
    None
}

/// From 3.11, each entry starts with the only kind of byte that has its top bit set. That byte has
/// the entry's form and how many instructions it covers. Columns follow, and are not needed.
fn in_locations(table: &[u8], offset: i64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for (index, head) in table.iter().enumerate().filter(|(_, byte)| *byte & 0x80 != 0) {
        let step = match head >> 3 & 15 {
            15 => None,
            13 | 14 => Some(signed_varint(&table[index + 1..])?),
            form @ 10..=12 => Some(i64::from(form - 10)),
            _ => Some(0),
        };
        end += (i64::from(head & 7) + 1) * INSTRUCTION_BYTES;
        line += step.unwrap_or(0);
        if offset < end {
            return step.map(|_| line);
        }
    }
    None
}

/// Each byte has six bits of the number and one that says whether more follow. The sign comes first.
fn signed_varint(bytes: &[u8]) -> Option<i64> {
    let mut bits = 0;
    for (index, byte) in bytes.iter().take(6).enumerate() {
        bits |= i64::from(byte & 63) << (6 * index);
        if byte & 64 == 0 {
            return Some(if bits & 1 == 0 { bits >> 1 } else { -(bits >> 1) });
        }
    }
    None
}
