//! A capture in Chrome's trace format, which Perfetto opens.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;
use serde_json::{Map, Value, json};
use warpwatch_model::capture::{Capture, Outcome, SampleSubject, Span, SpanDetail, SpanKind};
use warpwatch_model::cuda::direction_name;

use super::series;

const FORMAT_VERSION: u32 = 1;
/// Above any pid, for what is no process or thread.
const FIRST_OWN_ID: u32 = 1 << 23;
/// Of one track. Beyond this, spans overlap.
const MAX_ROWS: usize = 64;

/// A process, a thread or 0, a stream, a GPU for a record, and whether starts are guessed.
type Track<'a> = (u32, u32, u64, Option<&'a str>, bool);

struct Row {
    id: u32,
    /// The ends of the spans that are open, the innermost last.
    open: Vec<u64>,
}

struct Writer<'a> {
    capture: &'a Capture,
    out: &'a mut dyn Write,
    origin_ns: u64,
    tracks: HashMap<Track<'a>, Vec<Row>>,
    next_id: u32,
}

fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e3
}

impl<'a> Writer<'a> {
    fn event(&mut self, event: &Value) -> Result<()> {
        self.out.write_all(b",\n")?;
        Ok(serde_json::to_writer(&mut self.out, event)?)
    }

    fn name(&mut self, what: &str, pid: u32, tid: u32, name: &str) -> Result<()> {
        self.event(
            &json!({ "ph": "M", "name": what, "pid": pid, "tid": tid, "args": { "name": name } }),
        )
    }

    fn new_id(&mut self) -> u32 {
        self.next_id += 1;
        self.next_id
    }

    /// Perfetto drops a span that overlaps another without lying inside it, so that gets a new row.
    fn row(&mut self, span: &'a Span) -> Result<u32> {
        let gpu = span.kind.is_on_device().then(|| self.capture.gpu(span).unwrap_or("GPU"));
        let track = (span.pid, span.tid, span.stream, gpu, span.start_is_guessed);
        let rows = self.tracks.entry(track).or_default();
        let (count, is_full) = (rows.len(), rows.len() >= MAX_ROWS);
        for (index, row) in rows.iter_mut().enumerate() {
            row.open.retain(|end| *end > span.start_ns);
            if row.open.last().is_none_or(|end| span.end_ns() <= *end && !span.kind.is_on_device())
                || (is_full && index + 1 == count)
            {
                row.open.truncate(MAX_ROWS);
                row.open.push(span.end_ns());
                return Ok(row.id);
            }
        }
        let is_thread = span.tid != 0 && span.stream == 0 && count == 0;
        let id = if is_thread { span.tid } else { self.new_id() };
        self.tracks.entry(track).or_default().push(Row { id, open: vec![span.end_ns()] });
        let owner = gpu.map_or_else(
            || if span.tid == 0 { "records".to_owned() } else { format!("thread {}", span.tid) },
            str::to_owned,
        );
        let stream = match span.stream {
            0 => String::new(),
            number @ ..0x10000 => format!(", stream {number}"),
            handle => format!(", stream {handle:#x}"),
        };
        let guessed = if span.start_is_guessed { ", placed at arrival" } else { "" };
        self.name("thread_name", span.pid, id, &format!("{owner}{stream}{guessed}")).map(|()| id)
    }

    fn span(&mut self, span: &'a Span) -> Result<()> {
        let (capture, tid) = (self.capture, self.row(span)?);
        let is_named = span.name != 0 && span.kind != SpanKind::Allocate;
        self.event(&json!({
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

    fn counters(&mut self) -> Result<()> {
        let mut gpus = HashMap::new();
        for ((reading, subject), points) in series::all(self.capture) {
            let pid = match subject {
                SampleSubject::Process(pid) => pid,
                SampleSubject::Gpu(uuid) if gpus.contains_key(&uuid) => gpus[&uuid],
                SampleSubject::Gpu(uuid) => {
                    let id = self.new_id();
                    self.name("process_name", id, 0, &uuid)?;
                    *gpus.entry(uuid).or_insert(id)
                }
            };
            let name = series::presentation(reading).key;
            for (time_ns, value) in points {
                let time = microseconds(time_ns.saturating_sub(self.origin_ns));
                self.event(&json!({ "ph": "C", "name": name, "pid": pid, "ts": time, "args": { "value": value } }))?;
            }
        }
        Ok(())
    }
}

fn arguments(capture: &Capture, span: &Span) -> Map<String, Value> {
    let mut all = match span.detail {
        SpanDetail::None | SpanDetail::Emptied { .. } => json!({}),
        SpanDetail::Geometry { grid, block, shared_bytes } => {
            json!({ "grid": grid, "block": block, "shared_bytes": shared_bytes })
        }
        SpanDetail::Transfer { bytes, .. } if span.kind.is_on_device() => json!({ "bytes": bytes }),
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
    all["api"] = json!((span.api != 0).then(|| capture.name(span.api)));
    all["stream"] = json!((span.stream != 0).then(|| format!("{:#x}", span.stream)));
    all["gpu"] = json!(capture.gpu(span));
    all["result"] = json!(match span.outcome {
        Outcome::Unseen | Outcome::Returned => None,
        Outcome::Success => Some("success"),
        Outcome::Error(name) => Some(capture.name(name)),
        Outcome::Unfinished => Some("unfinished"),
    });
    let Value::Object(mut all) = all else { return Map::new() };
    all.retain(|_, value| !value.is_null());
    all
}

/// The capture has been prepared.
pub fn write_timeline(capture: &Capture, out: &mut dyn Write) -> Result<()> {
    let info = &capture.info;
    let origin_ns =
        capture.spans.first().map_or(info.start_ns, |first| first.start_ns.min(info.start_ns));
    let about = json!({
        "version": FORMAT_VERSION,
        "correlation_id": info.correlation_id,
        "hostname": info.hostname,
        "cut_short": capture.cut_short,
        "caveats": info.caveats,
        "origin_unix_ns": origin_ns,
    });
    let start = json!({ "ph": "i", "s": "g", "name": "profile begins", "ts": microseconds(info.start_ns - origin_ns) });
    write!(out, r#"{{"traceEvents":[{start}"#)?;
    let mut writer =
        Writer { capture, out, origin_ns, tracks: HashMap::new(), next_id: FIRST_OWN_ID };
    for (pid, process) in &info.processes {
        let workload = process.workload.title().map(|title| format!(" in {title}"));
        writer.name(
            "process_name",
            *pid,
            0,
            &(process.comm.clone() + &workload.unwrap_or_default()),
        )?;
    }
    capture.spans.iter().try_for_each(|span| writer.span(span))?;
    writer.counters()?;
    Ok(writeln!(out, "],\n\"displayTimeUnit\":\"ns\",\"otherData\":{about}}}")?)
}
