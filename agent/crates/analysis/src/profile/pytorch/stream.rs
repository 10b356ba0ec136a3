//! Reads a PyTorch profiler's trace one event at a time, so that the whole file is never in memory.

use std::fmt;
use std::io::{BufRead as _, BufReader, Read};

use anyhow::{Result, anyhow};
use flate2::bufread::MultiGzDecoder;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use warpwatch_model::text;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// One event in Chrome's trace format, which the profiler writes.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Event {
    #[serde(rename = "ph")]
    phase: String,
    #[serde(rename = "cat")]
    pub category: String,
    pub name: String,
    /// The pid and the tid can be numbers or texts.
    pub pid: Value,
    pub tid: Value,
    #[serde(rename = "ts")]
    pub start_us: f64,
    #[serde(rename = "dur")]
    pub duration_us: f64,
    pub args: Arguments,
}

impl Event {
    /// Whether the event has a start and a duration, which the format calls complete.
    pub fn is_complete(&self) -> bool {
        self.phase == "X"
    }
}

/// The `args` of an event. They are untyped, because other events use the same keys for other
/// types.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Arguments {
    pub name: Value,
    pub device: Value,
    pub stream: Value,
    pub correlation: Value,
    pub bytes: Value,
    pub grid: Value,
    pub block: Value,
    #[serde(rename = "registers per thread")]
    pub registers: Value,
    #[serde(rename = "shared memory")]
    pub shared_memory: Value,
    #[serde(rename = "est. achieved occupancy %")]
    pub occupancy_percent: Value,
    #[serde(rename = "memory bandwidth (GB/s)")]
    pub gigabytes_per_second: Value,
}

/// Walks the file's JSON, and passes each event to `on_event`.
struct EventVisitor<'a> {
    on_event: &'a mut dyn FnMut(Event) -> Result<(), String>,
    has_events: bool,
    /// The Unix time that the events' times count from.
    base_ns: u64,
}

impl<'de> DeserializeSeed<'de> for &mut EventVisitor<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

/// A trace is an object with `traceEvents` or, in its oldest form, a bare list of events.
impl<'de> Visitor<'de> for &mut EventVisitor<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of trace events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        self.has_events = true;
        while let Some(event) = events.next_element()? {
            (self.on_event)(event).map_err(A::Error::custom)?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            match &*key {
                "traceEvents" => fields.next_value_seed(&mut *self)?,
                "baseTimeNanoseconds" => self.base_ns = fields.next_value()?,
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

/// Calls `on_event` for each event of the file, which may be gzipped. Returns the Unix time in
/// nanoseconds that the events' times count from.
pub(super) fn read_events(
    file: impl Read,
    on_event: &mut dyn FnMut(Event) -> Result<(), String>,
) -> Result<u64> {
    let mut file = BufReader::new(file);
    let start = file.fill_buf()?;
    anyhow::ensure!(!start.is_empty(), "it is empty");
    let json: Box<dyn Read> = if start.starts_with(&GZIP_MAGIC) {
        Box::new(MultiGzDecoder::new(file))
    } else {
        Box::new(file)
    };
    let mut json = BufReader::new(json);
    if json.fill_buf().is_ok_and(|start| start.starts_with(BYTE_ORDER_MARK)) {
        json.consume(BYTE_ORDER_MARK.len());
    }
    let mut visitor = EventVisitor { on_event, has_events: false, base_ns: 0 };
    let mut input = serde_json::Deserializer::from_reader(json);
    match visitor.deserialize(&mut input).and_then(|()| input.end()) {
        Ok(()) if visitor.has_events => Ok(visitor.base_ns),
        Ok(()) => Err(anyhow!("it has no traceEvents, so it is no trace of the PyTorch profiler")),
        Err(error)
            if error.is_eof()
                || error.io_error_kind() == Some(std::io::ErrorKind::UnexpectedEof) =>
        {
            Err(anyhow!("it is truncated, as when a job ends while its trace is being saved"))
        }
        Err(error) if error.is_io() => Err(error.into()),
        Err(error) => Err(anyhow!(
            "it cannot be read as a trace: {}",
            text::label(error.to_string().as_bytes())
        )),
    }
}
