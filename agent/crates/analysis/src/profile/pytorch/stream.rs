//! Reads a PyTorch profiler's trace one event at a time, so that the whole file is never in memory.
//!
//! The profiler does not escape the names of Python frames, so a trace as a whole need not be
//! JSON. Each event is parsed alone, and after one that is unreadable the reader looks for the
//! start of the next. python/warpwatch/_trace_file.py follows the same rules.

use std::io::{BufRead as _, BufReader, ErrorKind, Read};

use anyhow::{Result, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use serde_json::{Deserializer, Value};

use super::event::Event;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// A parsed event can take a hundred times the memory of its text.
const MAX_EVENT_BYTES: usize = 4 << 20;
/// The limit on the text before the list of events, and on that after it.
const MAX_HEADER_BYTES: usize = 16 << 20;
/// An object that begins with one of these keys is taken for an event.
const EVENT_KEYS: [&str; 8] = ["ph", "cat", "name", "pid", "tid", "ts", "dur", "args"];
const TRUNCATED: &str = "it is truncated, as when a job ends while its trace is being saved";

/// What a trace has beside its readable events.
pub(super) struct FileSummary {
    /// The Unix time that the events' times count from.
    pub base_ns: u64,
    pub unreadable_events: usize,
}

/// The part of the file that has been read and not yet parsed.
struct Lookahead<R> {
    file: R,
    bytes: Vec<u8>,
    position: usize,
    has_ended: bool,
}

impl<R: Read> Lookahead<R> {
    /// Returns the next `length` bytes, or fewer if the file ends before.
    fn peek(&mut self, length: usize) -> Result<&[u8]> {
        if self.bytes.len() - self.position < length && !self.has_ended {
            self.bytes.drain(..std::mem::take(&mut self.position));
            match self.file.by_ref().take(length as u64).read_to_end(&mut self.bytes) {
                Ok(read) => self.has_ended = read < length,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => bail!(TRUNCATED),
                Err(error) => return Err(error.into()),
            }
        }
        let ahead = &self.bytes[self.position..];
        Ok(&ahead[..length.min(ahead.len())])
    }
}

/// Calls `on_event` for each readable event of the file, which may be gzipped.
pub(super) fn read_events(
    file: impl Read,
    mut on_event: impl FnMut(Event) -> Result<()>,
) -> Result<FileSummary> {
    let mut file = BufReader::new(file);
    let start = file.fill_buf()?;
    ensure!(!start.is_empty(), "it is empty");
    let file: Box<dyn Read> = if start.starts_with(&GZIP_MAGIC) {
        Box::new(MultiGzDecoder::new(file))
    } else {
        Box::new(file)
    };
    let mut input = Lookahead { file, bytes: Vec::new(), position: 0, has_ended: false };

    let start = input.peek(MAX_HEADER_BYTES)?;
    let (header, closing_byte) = find_header(start)?;
    let header_base_ns = base_time_ns(header);
    input.position += header.len();

    let mut unreadable_events = 0;
    while let Some((length, event)) = next_event(input.peek(MAX_EVENT_BYTES)?)? {
        input.position += length;
        match event {
            Some(event) => on_event(event)?,
            None => unreadable_events += 1,
        }
    }

    let trailer = input.peek(MAX_HEADER_BYTES)?;
    ensure!(
        trailer.len() < MAX_HEADER_BYTES,
        "it has over {} MiB after its events, which is the limit",
        MAX_HEADER_BYTES >> 20
    );
    ensure!(trailer.trim_ascii_end().ends_with(&[closing_byte]), TRUNCATED);
    let base_ns = header_base_ns.or_else(|| base_time_ns(trailer)).unwrap_or(0);
    Ok(FileSummary { base_ns, unreadable_events })
}

/// Returns the text up to the first event, and the byte that a whole file ends with. A trace is an
/// object with `traceEvents` or, in its oldest form, a bare list of events.
fn find_header(start: &[u8]) -> Result<(&[u8], u8)> {
    let text = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start);
    let up_to = |events: &[u8]| &start[..start.len() - events.len()];
    if let Some(events) = after(text, "[") {
        return Ok((up_to(events), b']'));
    }
    if let Some(events) = values_of(text, "traceEvents").find_map(|value| after(value, "[")) {
        return Ok((up_to(events), b'}'));
    }
    ensure!(
        start.len() < MAX_HEADER_BYTES,
        "it has no traceEvents in its first {} MiB, which is the limit",
        MAX_HEADER_BYTES >> 20
    );
    ensure!(after(text, "{").is_none() || text.trim_ascii_end().ends_with(b"}"), TRUNCATED);
    bail!("it has no traceEvents, so it is not a trace from the PyTorch profiler")
}

/// Returns the length of the event that `ahead` starts with, and the event if it is readable.
/// Returns `None` at the end of the list.
fn next_event(ahead: &[u8]) -> Result<Option<(usize, Option<Event>)>> {
    let start =
        ahead.iter().take_while(|byte| **byte == b',' || byte.is_ascii_whitespace()).count();
    if ahead.get(start) == Some(&b']') {
        return Ok(None);
    }
    let text = &ahead[start..];
    let is_last_part = ahead.len() < MAX_EVENT_BYTES;
    let mut values = Deserializer::from_slice(text).into_iter::<Value>();
    let unreadable_length = match values.next() {
        Some(Ok(value)) => return Ok(Some((start + values.byte_offset(), Event::new(value)))),
        Some(Err(error)) if !error.is_eof() => {
            find_next_event(text).or_else(|| find_end_of_list(text).filter(|_| is_last_part))
        }
        _ => None,
    };
    match unreadable_length {
        Some(length) => Ok(Some((start + length, None))),
        None if is_last_part => bail!(TRUNCATED),
        None => bail!("it has an event of over {} MiB, which is the limit", MAX_EVENT_BYTES >> 20),
    }
}

fn find_next_event(text: &[u8]) -> Option<usize> {
    let starts_an_event = |rest| {
        let fields = after(rest, "{")?;
        EVENT_KEYS.iter().find_map(|key| after_key(fields, key))
    };
    positions(text, b',').find(|comma| starts_an_event(&text[comma + 1..]).is_some())
}

fn find_end_of_list(text: &[u8]) -> Option<usize> {
    positions(text, b'}').map(|brace| brace + 1).find(|end| after(&text[*end..], "]").is_some())
}

fn base_time_ns(text: &[u8]) -> Option<u64> {
    let value = values_of(text, "baseTimeNanoseconds").next()?;
    Deserializer::from_slice(value).into_iter().next()?.ok()
}

/// Returns the text after each place where the key occurs.
fn values_of<'a>(text: &'a [u8], key: &'a str) -> impl Iterator<Item = &'a [u8]> {
    positions(text, b'"').filter_map(move |quote| after_key(&text[quote..], key))
}

fn positions(text: &[u8], byte: u8) -> impl Iterator<Item = usize> {
    (0..text.len()).filter(move |position| text[*position] == byte)
}

/// Returns the rest of the text, if it starts with the token after any white space.
fn after<'a>(text: &'a [u8], token: &str) -> Option<&'a [u8]> {
    text.trim_ascii_start().strip_prefix(token.as_bytes())
}

fn after_key<'a>(text: &'a [u8], key: &str) -> Option<&'a [u8]> {
    after(after(text, "\"")?.strip_prefix(key.as_bytes())?.strip_prefix(b"\"")?, ":")
}
