//! A PyTorch profiler's trace, as a capture and as records.

mod stream;

use std::collections::{BTreeSet, HashMap};
use std::io::Read;

use agent_common::event::direction;
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use warpwatch_model::capture::{
    Capture, GpuRef, Outcome, RecordedProcess, Span, SpanDetail, SpanKind, StringId, StringTable,
};
use warpwatch_model::cuda::direction_name;
use warpwatch_model::records::whole_number;
use warpwatch_model::text;

use self::stream::{Arguments, Event};

const MAX_EVENTS: usize = 10_000_000;
const METRICS: [&str; 4] =
    ["occupancy", "registers_per_thread", "shared_memory_bytes", "memory_bandwidth"];
/// Times before 2001 count from a boot.
const FIRST_UNIX_NS: u64 = 1_000_000_000_000_000_000;

pub struct Imported {
    pub capture: Capture,
    /// The device's spans, each with its values of [`METRICS`]. The heaviest kernels come first, so
    /// that they get series of their own.
    work: Vec<(Span, [Option<f64>; 4])>,
}

#[derive(Default)]
struct Reader {
    names: StringTable,
    /// Both with the id that joins a call to the work that it queued.
    calls: Vec<(Span, Option<u64>)>,
    work: Vec<(Span, Option<u64>, [Option<f64>; 4])>,
    process_names: HashMap<u32, String>,
    /// What the profiler says that it covered, and what its events do.
    window: Option<(u64, u64)>,
    extent: Option<(u64, u64)>,
}

/// Whole and fraction apart, since a Unix time in nanoseconds has more digits than a float.
fn nanoseconds(microseconds: f64) -> u64 {
    (microseconds as u64)
        .saturating_mul(1000)
        .saturating_add((microseconds.fract() * 1e3).round() as u64)
}

fn number(id: &Value) -> Option<u64> {
    id.as_i64().map(i64::unsigned_abs).or_else(|| id.as_str()?.rsplit(' ').next()?.parse().ok())
}

fn copy_direction(name: &str) -> u8 {
    let ends = name.split(' ').nth(1).unwrap_or_default().replace('A', "D");
    let all = [
        ("HtoD", direction::HOST_TO_DEVICE),
        ("DtoH", direction::DEVICE_TO_HOST),
        ("DtoD", direction::DEVICE_TO_DEVICE),
        ("HtoH", direction::HOST_TO_HOST),
        ("PtoP", direction::PEER),
    ];
    all.iter().find(|(word, _)| *word == ends).map_or(direction::UNKNOWN, |(_, code)| *code)
}

fn call_kind(name: &str) -> SpanKind {
    let all = [
        ("GraphLaunch", SpanKind::GraphLaunch),
        ("LaunchHostFunc", SpanKind::Other),
        ("Launch", SpanKind::Launch),
        ("Memcpy", SpanKind::Copy),
        ("Memset", SpanKind::Memset),
        ("Synchronize", SpanKind::Wait),
        ("ModuleLoad", SpanKind::Load),
        ("LibraryLoad", SpanKind::Load),
        ("Malloc", SpanKind::Allocate),
        ("Alloc", SpanKind::Allocate),
        ("Free", SpanKind::Free),
    ];
    all.iter().find(|(word, _)| name.contains(word)).map_or(SpanKind::Other, |(_, kind)| *kind)
}

fn geometry(args: &Arguments) -> Option<SpanDetail> {
    let sizes = |sizes: &Value| serde_json::from_value(sizes.clone()).ok();
    Some(SpanDetail::Geometry {
        grid: sizes(&args.grid)?,
        block: sizes(&args.block)?,
        shared_bytes: whole_number(&args.shared_memory)? as u32,
    })
}

impl Reader {
    fn take(&mut self, event: Event, devices: &[String]) -> Result<(), String> {
        let Event { ph, cat, name, pid, tid, ts, dur, args } = event;
        let own_pid = number(&pid).unwrap_or(0) as u32;
        if let (Some(name), "process_name") = (args.name.as_str(), &*name) {
            self.process_names.insert(own_pid, text::label(name.as_bytes()));
        }
        if ph != "X" {
            return Ok(());
        }
        if self.calls.len() + self.work.len() >= MAX_EVENTS {
            return Err(format!("it has over {MAX_EVENTS} CUDA events"));
        }
        let mut span =
            Span { start_ns: nanoseconds(ts), duration_ns: nanoseconds(dur), ..Span::default() };
        let (category, correlation) = (cat.to_lowercase(), whole_number(&args.correlation));
        let covered = if category == "trace" { &mut self.window } else { &mut self.extent };
        *covered = Some(covered.map_or((span.start_ns, span.end_ns()), |(from, to)| {
            (from.min(span.start_ns), to.max(span.end_ns()))
        }));
        let transfer = |direction| SpanDetail::Transfer {
            direction,
            bytes: whole_number(&args.bytes),
            blocks_until_done: false,
            ends: [None; 2],
        };
        let name = text::long_name(name.as_bytes());
        let (kind, label, detail) = match &*category {
            "kernel" => (SpanKind::GpuKernel, &*name, geometry(&args).unwrap_or_default()),
            "gpu_memcpy" | "memcpy" => (
                SpanKind::GpuMemory,
                direction_name(copy_direction(&name)),
                transfer(copy_direction(&name)),
            ),
            "gpu_memset" | "memset" => {
                (SpanKind::GpuMemory, "memset", transfer(direction::UNKNOWN))
            }
            "cuda_runtime" | "cuda_driver" | "runtime" => {
                (span.kind, span.api, span.outcome) =
                    (call_kind(&name), self.names.id(&name), Outcome::Returned);
                (span.pid, span.tid) = (own_pid, (number(&tid).unwrap_or(0) as u32).max(1));
                self.calls.push((span, correlation));
                return Ok(());
            }
            _ => return Ok(()),
        };
        let ordinal = whole_number(&args.device).and_then(|device| u8::try_from(device).ok());
        let uuid = if let [only] = devices {
            Some(only)
        } else {
            ordinal.and_then(|ordinal| devices.get(usize::from(ordinal)))
        };
        span = Span {
            kind,
            name: self.names.id(if label.is_empty() { "unknown" } else { label }),
            outcome: Outcome::Success,
            stream: number(&args.stream).or(number(&tid)).unwrap_or(0),
            gpu_ref: uuid.map_or(GpuRef::Ordinal(ordinal), |uuid| {
                GpuRef::Named(self.names.id(&text::label(uuid.as_bytes())))
            }),
            detail,
            ..span
        };
        let value = |value: &Value, unit: f64, most: f64| {
            Some(value.as_f64()? * unit).filter(|value| (0.0..=most).contains(value))
        };
        let of_kernel =
            |one, unit, most| value(one, unit, most).filter(|_| kind == SpanKind::GpuKernel);
        let values = [
            // The profiler writes 0 where its estimate fails.
            of_kernel(&args.occupancy_percent, 0.01, 1.0).filter(|ratio| *ratio > 0.0),
            of_kernel(&args.registers, 1.0, 1e9),
            of_kernel(&args.shared_memory, 1.0, 1e9),
            value(&args.gigabytes_per_second, 1e9, 1e18),
        ];
        self.work.push((span, correlation, values));
        Ok(())
    }

    /// A call learns what it queued, and the work learns whose it is.
    fn join(&mut self) {
        let by_id: HashMap<_, _> =
            self.work.iter().filter_map(|(span, id, _)| Some(((*id)?, *span))).collect();
        let unknown = self.names.id("unknown");
        for (call, id) in &mut self.calls {
            let work = id.and_then(|id| by_id.get(&id));
            match (call.kind, work) {
                (SpanKind::Launch, Some(work)) => {
                    (call.name, call.detail, call.gpu_ref) = (work.name, work.detail, work.gpu_ref)
                }
                (SpanKind::Launch, None) => call.name = unknown,
                (SpanKind::Copy, Some(work)) => {
                    (call.detail, call.gpu_ref) = (work.detail, work.gpu_ref)
                }
                (SpanKind::Copy, None) => {
                    call.detail = SpanDetail::Transfer {
                        direction: direction::UNKNOWN,
                        bytes: None,
                        blocks_until_done: false,
                        ends: [None; 2],
                    }
                }
                _ => {}
            }
        }
        let pid = self.calls.first().map_or(0, |(call, _)| call.pid);
        self.work.iter_mut().for_each(|(span, ..)| span.pid = pid);
    }
}

impl Imported {
    /// `devices` has the UUID of each of the trace's devices, or one for all.
    pub fn read(file: impl Read, devices: &[String]) -> Result<Self> {
        let mut reader = Reader::default();
        let base_ns = stream::read(file, &mut |event| reader.take(event, devices))?;
        ensure!(
            !reader.work.is_empty(),
            "it has no GPU events; profile on a GPU, with ProfilerActivity.CUDA among the activities"
        );
        reader.join();
        let in_unix_time =
            |span: Span| Span { start_ns: span.start_ns.saturating_add(base_ns), ..span };
        let mut work: Vec<_> =
            reader.work.into_iter().map(|(span, _, values)| (in_unix_time(span), values)).collect();
        let mut weights = HashMap::<StringId, u128>::new();
        work.iter().for_each(|(span, _)| {
            *weights.entry(span.name).or_default() += u128::from(span.duration_ns)
        });
        work.sort_by_key(|(span, _)| (std::cmp::Reverse(weights[&span.name]), span.name));

        let mut capture = Capture { names: reader.names.list, is_over: true, ..Capture::default() };
        capture.spans = reader
            .calls
            .into_iter()
            .map(|(call, _)| in_unix_time(call))
            .chain(work.iter().map(|(span, _)| *span))
            .collect();
        let (start_ns, end_ns) = reader.window.or(reader.extent).unwrap_or_default();
        (capture.info.start_ns, capture.info.end_ns) =
            (start_ns.saturating_add(base_ns), end_ns.saturating_add(base_ns));
        capture
            .info
            .caveats
            .extend(reader.names.has_overflowed.then(|| StringTable::OVERFLOW_CAVEAT.to_owned()));
        for pid in capture.spans.iter().map(|span| span.pid).collect::<BTreeSet<_>>() {
            let comm = reader.process_names.remove(&pid).unwrap_or_else(|| "unknown".to_owned());
            capture.info.processes.insert(
                pid,
                RecordedProcess { comm, has_exited: true, ..RecordedProcess::default() },
            );
        }
        Ok(Self { capture, work })
    }

    /// The last ones are the windows, one for each GPU.
    pub fn records(&self) -> impl Iterator<Item = Value> {
        let work = self.work.iter().map(|(span, values)| {
            let (kind, key) = if span.kind == SpanKind::GpuKernel {
                ("kernel", "name")
            } else {
                ("memory", "operation")
            };
            let metrics: Value = METRICS
                .iter()
                .zip(values)
                .filter_map(|(key, value)| Some((*key, (*value)?)))
                .collect();
            json!({
                "type": kind,
                key: self.capture.name(span.name),
                "device": self.capture.gpu(span),
                "stream": span.stream,
                "start_ns": Some(span.start_ns).filter(|time| *time >= FIRST_UNIX_NS),
                "duration_ns": span.duration_ns,
                "bytes": span.bytes_moved(),
                "source": "profiler",
                "metrics": metrics,
            })
        });
        let gpus: BTreeSet<_> = self.work.iter().map(|(span, _)| self.capture.gpu(span)).collect();
        let duration_ns = self.capture.info.end_ns - self.capture.info.start_ns;
        work.chain(
            gpus.into_iter().map(
                move |gpu| json!({ "type": "window", "device": gpu, "duration_ns": duration_ns }),
            ),
        )
    }
}
