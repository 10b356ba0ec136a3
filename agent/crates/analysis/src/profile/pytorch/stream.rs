//! Reads the events of a PyTorch profiler's trace one at a time, so that the file is never held.

use std::fmt;
use std::io::{BufRead as _, BufReader, Read};

use anyhow::{Result, anyhow};
use flate2::bufread::MultiGzDecoder;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use warpwatch_model::text;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Event {
    pub ph: String,
    pub cat: String,
    pub name: String,
    /// These two can be texts too.
    pub pid: Value,
    pub tid: Value,
    /// These two are in microseconds.
    pub ts: f64,
    pub dur: f64,
    pub args: Arguments,
}

/// Other events use these keys in other ways.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Arguments {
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

struct Trace<'a> {
    take: &'a mut dyn FnMut(Event) -> Result<(), String>,
    has_events: bool,
    base_ns: u64,
}

impl<'de> DeserializeSeed<'de> for &mut Trace<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

/// The oldest form is a bare list of events.
impl<'de> Visitor<'de> for &mut Trace<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of trace events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        self.has_events = true;
        while let Some(event) = events.next_element()? {
            (self.take)(event).map_err(A::Error::custom)?;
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

/// Returns the Unix nanoseconds that the events' times count from.
pub fn read(file: impl Read, take: &mut dyn FnMut(Event) -> Result<(), String>) -> Result<u64> {
    let mut file = BufReader::new(file);
    let start = file.fill_buf()?;
    anyhow::ensure!(!start.is_empty(), "it is empty");
    let plain: Box<dyn Read> = if start.starts_with(&[0x1f, 0x8b]) {
        Box::new(MultiGzDecoder::new(file))
    } else {
        Box::new(file)
    };
    let mut plain = BufReader::new(plain);
    if plain.fill_buf().is_ok_and(|start| start.starts_with("\u{feff}".as_bytes())) {
        plain.consume(3);
    }
    let (mut trace, mut input) = (
        Trace { take, has_events: false, base_ns: 0 },
        serde_json::Deserializer::from_reader(plain),
    );
    match trace.deserialize(&mut input).and_then(|()| input.end()) {
        Ok(()) if trace.has_events => Ok(trace.base_ns),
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
