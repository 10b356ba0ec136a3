//! Turns bytes that someone else controls into text that is safe to print and to use as a label.

use std::cmp::Ordering;
use std::fmt::Write as _;

pub const MAX_LABEL_BYTES: usize = 256;
pub const MAX_NAME_BYTES: usize = 16 * 1024;

/// Control characters and bytes that are not UTF-8 become `\xNN`. The result is cut at a
/// character to at most [`MAX_LABEL_BYTES`].
pub fn label(bytes: &[u8]) -> String {
    printable(bytes, MAX_LABEL_BYTES)
}

/// Works like [`label`], but cuts at [`MAX_NAME_BYTES`], which leaves room for a kernel's full
/// name.
pub fn long_name(bytes: &[u8]) -> String {
    printable(bytes, MAX_NAME_BYTES)
}

fn printable(bytes: &[u8], limit: usize) -> String {
    fn escape(text: &mut String, bytes: &[u8]) {
        for byte in bytes {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }

    let mut text = String::with_capacity(bytes.len().min(limit));
    // The extra bytes keep a character that straddles the limit from looking invalid.
    for chunk in bytes[..bytes.len().min(limit + 4)].utf8_chunks() {
        for character in chunk.valid().chars() {
            // The two ranges are the bidirectional controls, which reorder the text around them.
            if character.is_control()
                || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
            {
                escape(&mut text, character.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                text.push(character);
            }
        }
        escape(&mut text, chunk.invalid());
    }
    text.truncate(text.floor_char_boundary(limit));
    text
}

/// Applies [`label`] to a C string in a field of fixed size.
pub fn label_until_nul(field: &[u8]) -> String {
    label(field.split(|byte| *byte == 0).next().unwrap_or_default())
}

/// Compares names as a person does: `worker2` comes before `worker10`, and case does not count.
pub fn natural_order(one: &str, other: &str) -> Ordering {
    fn parts(name: &str) -> impl Iterator<Item = (Option<u128>, String)> {
        let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        runs.map(String::from_utf8_lossy).map(|run| (run.parse().ok(), run.to_lowercase()))
    }
    parts(one).cmp(parts(other))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn keeps_text_and_escapes_the_rest() {
        assert_eq!(label("pt_main \"é\"".as_bytes()), "pt_main \"é\"");
        assert_eq!(label(b"a\n\x1b[2J\xff"), r"a\x0a\x1b[2J\xff");
        assert_eq!(label("\u{202e}".as_bytes()), r"\xe2\x80\xae");
        assert_eq!(label_until_nul(b"python\0stale"), "python");
        assert_eq!(label("é".repeat(200).as_bytes()), "é".repeat(128));
    }

    #[test]
    fn numbers_in_names_are_sorted_by_their_values() {
        let mut names = ["worker10", "Worker3", "worker2", "worker", "a-10-b", "a-9-c", "é1"];
        names.sort_by(|a, b| natural_order(a, b));
        assert_eq!(names, ["a-9-c", "a-10-b", "worker", "worker2", "Worker3", "worker10", "é1"]);
    }

    proptest! {
        #![proptest_config(sim::seeded())]

        #[test]
        fn any_bytes_give_a_short_printable_label(bytes in prop::collection::vec(any::<u8>(), 0..600)) {
            let text = label(&bytes);
            prop_assert!(text.len() <= MAX_LABEL_BYTES);
            prop_assert!(!text.chars().any(char::is_control));
        }
    }
}
