//! Compresses the entries' JSON with zlib. A record is mostly the names of its fields, so a preset
//! dictionary of those saves about a third. zlib's checksum also shows damage that SQLite cannot see.

use zlib_rs::{Deflate, DeflateFlush, Inflate, InflateFlush, Status};

/// This is part of the stored form: no document can be read with another one.
const DICTIONARY: &[u8] = include_bytes!("dictionary.txt");
const LEVEL: i32 = 6;
const WINDOW_BITS: u8 = 15;
const HAS_HEADER: bool = true;
const LARGEST_DOCUMENT_BYTES: usize = 16 << 20;

pub(crate) fn compress(text: &[u8]) -> Option<Vec<u8>> {
    if text.len() >= LARGEST_DOCUMENT_BYTES {
        return None;
    }
    let mut stream = Deflate::new(LEVEL, HAS_HEADER, WINDOW_BITS);
    stream.set_dictionary(DICTIONARY).ok()?;
    let mut packed = vec![0; zlib_rs::compress_bound(text.len()) + size_of::<u32>()];
    let status = stream.compress(text, &mut packed, DeflateFlush::Finish).ok()?;
    packed.truncate(stream.total_out() as usize);
    (status == Status::StreamEnd).then_some(packed)
}

/// Returns `None` for damaged bytes.
pub(crate) fn decompress(packed: &[u8]) -> Option<Vec<u8>> {
    let mut stream = Inflate::new(HAS_HEADER, WINDOW_BITS);
    let mut text = vec![0; DICTIONARY.len()];
    while text.len() <= 2 * LARGEST_DOCUMENT_BYTES {
        let (read, written) = (stream.total_in() as usize, stream.total_out() as usize);
        match stream.decompress(&packed[read..], &mut text[written..], InflateFlush::NoFlush) {
            Err(zlib_rs::InflateError::NeedDict { .. }) => {
                stream.set_dictionary(DICTIONARY).ok()?;
            }
            Ok(Status::StreamEnd) => {
                text.truncate(stream.total_out() as usize);
                return Some(text);
            }
            Ok(_) if stream.total_out() as usize == text.len() => text.resize(2 * text.len(), 0),
            _ => return None,
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(sim::seeded())]
        #[test]
        fn bytes_come_back_and_a_cut_or_a_changed_checksum_is_noticed(
            part in prop::collection::vec(any::<u8>(), 0..3000),
            repeats in 1..20_usize,
        ) {
            let text = part.repeat(repeats);
            let mut packed = compress(&text).unwrap();
            prop_assert_eq!(decompress(&packed), Some(text));
            prop_assert_eq!(decompress(&packed[..packed.len() - 1]), None);
            *packed.last_mut().unwrap() ^= 1;
            prop_assert_eq!(decompress(&packed), None);
        }
    }
}
