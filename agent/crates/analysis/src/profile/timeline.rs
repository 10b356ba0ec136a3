//! Writes a profile as a timeline in Chrome's trace format, which Perfetto opens.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, Value, json};
use warpwatch_model::capture::{
    Capture, Outcome, RangeSpan, SampleSubject, Span, SpanDetail, SpanKind,
};
use warpwatch_model::cuda::direction_name;

use super::series::{self, Point};

const FORMAT_VERSION: u32 = 1;
/// Rows that are no thread, and GPUs, get made-up ids above this one, which no real pid reaches.
const SYNTHETIC_ID_BASE: u32 = 1 << 23;
/// When a track has this many rows, further overlapping spans share its last row.
const MAX_ROWS_PER_TRACK: usize = 64;
/// A row remembers only this many levels of nested spans.
const MAX_NESTING: usize = 64;

/// Spans with the same key belong to one track, which is drawn as one or more rows.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct TrackKey<'a> {
    pid: u32,
    /// This is 0 for records.
    tid: u32,
    stream: u64,
    /// Only work on the device has a GPU here.
    gpu: Option<&'a str>,
    start_is_guessed: bool,
    is_of_ranges: bool,
}

impl TrackKey<'_> {
    fn title(&self) -> String {
        let owner = match (self.gpu, self.tid) {
            (Some(gpu), _) => gpu.to_owned(),
            (None, 0) => "records".to_owned(),
            (None, tid) if self.is_of_ranges => format!("ranges of thread {tid}"),
            (None, tid) => format!("thread {tid}"),
        };
        let stream = match self.stream {
            0 => String::new(),
            number @ ..0x10000 => format!(", stream {number}"),
            handle => format!(", stream {handle:#x}"),
        };
        let guessed = if self.start_is_guessed { ", placed at arrival" } else { "" };
        format!("{owner}{stream}{guessed}")
    }
}

/// One row of a track. The file presents each row as a thread.
struct Row {
    tid: u32,
    /// The ends of the spans that are still open in this row, with the innermost last.
    open_until_ns: Vec<u64>,
}

/// The metadata events that give a name to an id.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Metadata {
    ProcessName,
    ThreadName,
}

struct TimelineWriter<'a> {
    capture: &'a Capture,
    out: &'a mut dyn Write,
    /// The Unix time that the file's timestamps count from.
    origin_ns: u64,
    tracks: HashMap<TrackKey<'a>, Vec<Row>>,
    last_synthetic_id: u32,
}

fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e3
}

impl<'a> TimelineWriter<'a> {
    fn write_event(&mut self, event: &Value) -> Result<()> {
        self.out.write_all(b",\n")?;
        Ok(serde_json::to_writer(&mut self.out, event)?)
    }

    fn write_name(&mut self, kind: Metadata, pid: u32, tid: u32, name: &str) -> Result<()> {
        self.write_event(
            &json!({ "ph": "M", "name": kind, "pid": pid, "tid": tid, "args": { "name": name } }),
        )
    }

    fn new_id(&mut self) -> u32 {
        self.last_synthetic_id += 1;
        self.last_synthetic_id
    }

    /// Returns the thread id of the row that the span goes in. Perfetto drops a span that overlaps
    /// another without lying inside it, so such a span goes in another row. Work on the device
    /// never nests.
    fn assign_row(&mut self, track: TrackKey<'a>, span: &Span) -> Result<u32> {
        let TrackKey { pid, tid, stream, is_of_ranges, .. } = track;
        let rows = self.tracks.entry(track).or_default();
        for (index, row) in rows.iter_mut().enumerate() {
            row.open_until_ns.retain(|end| *end > span.start_ns);
            let nests_in = |end: &u64| span.end_ns() <= *end && !span.kind.is_on_device();
            if row.open_until_ns.last().is_none_or(nests_in) || index + 1 == MAX_ROWS_PER_TRACK {
                row.open_until_ns.truncate(MAX_NESTING);
                row.open_until_ns.push(span.end_ns());
                return Ok(row.tid);
            }
        }
        let is_threads_own_row = tid != 0 && stream == 0 && !is_of_ranges && rows.is_empty();
        let row_tid = if is_threads_own_row { tid } else { self.new_id() };
        let row = Row { tid: row_tid, open_until_ns: vec![span.end_ns()] };
        self.tracks.entry(track).or_default().push(row);
        self.write_name(Metadata::ThreadName, pid, row_tid, &track.title())?;
        Ok(row_tid)
    }

    fn track_of(&self, span: &Span) -> TrackKey<'a> {
        let Span { pid, tid, stream, start_is_guessed, .. } = *span;
        let gpu = span.kind.is_on_device().then(|| self.capture.gpu(span).unwrap_or("GPU"));
        TrackKey { pid, tid, stream, gpu, start_is_guessed, is_of_ranges: false }
    }

    fn write_range(&mut self, range: &RangeSpan) -> Result<()> {
        // A range such as an epoch may have begun hours before the profile.
        let start_ns = range.start_ns.max(self.origin_ns);
        let duration_ns = range.end_ns().saturating_sub(start_ns);
        let span = Span { start_ns, duration_ns, ..range.as_span() };
        let tid =
            self.assign_row(TrackKey { is_of_ranges: true, ..self.track_of(&span) }, &span)?;
        self.write_event(&json!({
            "ph": "X",
            "cat": "range",
            "name": self.capture.name(range.name),
            "pid": range.pid,
            "tid": tid,
            "ts": microseconds(start_ns - self.origin_ns),
            "dur": microseconds(duration_ns),
            "args": if range.is_unfinished { json!({ "result": "unfinished" }) } else { json!({}) },
        }))
    }

    fn write_span(&mut self, span: &'a Span) -> Result<()> {
        let capture = self.capture;
        let tid = self.assign_row(self.track_of(span), span)?;
        // The name of an allocation is its kind of memory, so its call makes the better title.
        let is_named = span.name != 0 && span.kind != SpanKind::Allocate;
        self.write_event(&json!({
            "ph": "X",
            "cat": span.kind.name(),
            "name": capture.name(if is_named { span.name } else { span.api }),
            "pid": span.pid,
            "tid": tid,
            "ts": microseconds(span.start_ns - self.origin_ns),
            "dur": microseconds(span.duration_ns),
            "args": arguments(capture, span),
        }))
    }

    /// Writes each time series as a counter. The file presents each GPU as a process.
    fn write_counters(&mut self) -> Result<()> {
        let mut gpu_pids = HashMap::new();
        for ((kind, subject), points) in series::time_series(self.capture) {
            let pid = match subject {
                SampleSubject::Process(pid) => pid,
                SampleSubject::Gpu(uuid) if gpu_pids.contains_key(&uuid) => gpu_pids[&uuid],
                SampleSubject::Gpu(uuid) => {
                    let id = self.new_id();
                    self.write_name(Metadata::ProcessName, id, 0, &uuid)?;
                    *gpu_pids.entry(uuid).or_insert(id)
                }
            };
            let name = series::presentation(kind).key;
            for Point { time_ns, value } in points {
                let time = microseconds(time_ns.saturating_sub(self.origin_ns));
                self.write_event(&json!({ "ph": "C", "name": name, "pid": pid, "ts": time, "args": { "value": value } }))?;
            }
        }
        Ok(())
    }
}

/// Returns the `args` of a span's event, without those that are not known.
fn arguments(capture: &Capture, span: &Span) -> Map<String, Value> {
    let mut args = match span.detail {
        SpanDetail::None | SpanDetail::ContextFreed { .. } => json!({}),
        SpanDetail::Geometry { grid, block, shared_bytes } => {
            json!({ "grid": grid, "block": block, "shared_bytes": shared_bytes })
        }
        SpanDetail::Transfer { bytes, .. } if span.kind.is_on_device() => json!({ "bytes": bytes }),
        SpanDetail::Transfer { bytes, .. } if span.kind == SpanKind::Allocate => {
            json!({ "bytes": bytes, "kind": capture.name(span.name) })
        }
        SpanDetail::Transfer { direction, bytes, .. } => {
            json!({ "direction": direction_name(direction), "bytes": bytes })
        }
        SpanDetail::Memory { address, .. } if span.kind == SpanKind::Free => {
            json!({ "address": format!("{address:#x}") })
        }
        SpanDetail::Memory { address, bytes, .. } => {
            json!({ "address": format!("{address:#x}"), "bytes": bytes, "kind": capture.name(span.name) })
        }
    };
    args["api"] = json!((span.api != 0).then(|| capture.name(span.api)));
    args["stream"] = json!((span.stream != 0).then(|| format!("{:#x}", span.stream)));
    args["gpu"] = json!(capture.gpu(span));
    args["result"] = json!(match span.outcome {
        Outcome::ReturnNotSeen | Outcome::Returned => None,
        Outcome::Success => Some("success"),
        Outcome::Error(name) => Some(capture.name(name)),
        Outcome::Unfinished => Some("unfinished"),
    });
    let Value::Object(mut args) = args else { return Map::new() };
    args.retain(|_, value| !value.is_null());
    args
}

/// The capture has to have been through [`prepare`](super::prepare()).
pub fn write_timeline(capture: &Capture, out: &mut dyn Write) -> Result<()> {
    let info = &capture.info;
    let origin_ns =
        capture.spans.first().map_or(info.start_ns, |first| first.start_ns.min(info.start_ns));
    let other_data = json!({
        "version": FORMAT_VERSION,
        "correlation_id": info.correlation_id,
        "hostname": info.hostname,
        "cut_short": capture.cut_short,
        "caveats": info.caveats,
        "findings": capture.diagnosis.as_ref().map(|diagnosis| &diagnosis.findings),
        "origin_unix_ns": origin_ns,
    });
    let start = json!({ "ph": "i", "s": "g", "name": "profile begins", "ts": microseconds(info.start_ns - origin_ns) });
    write!(out, r#"{{"traceEvents":[{start}"#)?;
    let mut writer = TimelineWriter {
        capture,
        out,
        origin_ns,
        tracks: HashMap::new(),
        last_synthetic_id: SYNTHETIC_ID_BASE,
    };
    for (pid, process) in &info.processes {
        let title = match process.workload.title() {
            Some(workload) => format!("{} in {workload}", process.comm),
            None => process.comm.clone(),
        };
        writer.write_name(Metadata::ProcessName, *pid, 0, &title)?;
    }
    capture.ranges.iter().try_for_each(|range| writer.write_range(range))?;
    capture.spans.iter().try_for_each(|span| writer.write_span(span))?;
    writer.write_counters()?;
    Ok(writeln!(out, "],\n\"displayTimeUnit\":\"ns\",\"otherData\":{other_data}}}")?)
}
