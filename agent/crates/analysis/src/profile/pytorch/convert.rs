//! Converts the events of a PyTorch profiler's trace to spans: CUDA calls on the host, and the work
//! that they queued on the GPU.

use std::collections::HashMap;
use std::ops::Range;

use agent_common::event::direction;
use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::Value;
use warpwatch_model::capture::{
    GpuRef, Outcome, RangeSpan, Span, SpanDetail, SpanKind, StringTable,
};
use warpwatch_model::cuda::direction_name;
use warpwatch_model::records::whole_number;
use warpwatch_model::text;

use super::event::Event;

const MAX_EVENTS: usize = 10_000_000;
const MAX_PROCESS_NAMES: usize = 4096;

/// A call of the CUDA runtime or driver.
pub(super) struct HostCall {
    pub span: Span,
    /// The profiler gives the same id to a call and to the work that it queued.
    correlation: Option<u64>,
}

/// A kernel, copy or memset that ran on the GPU.
pub(super) struct GpuWork {
    pub span: Span,
    pub correlation: Option<u64>,
    /// The trace's own number for the GPU.
    pub device: Option<u64>,
    pub has_negative_duration: bool,
    pub metrics: WorkMetrics,
}

/// What the profiler measured about some work. The field names are the keys in a record's `metrics`.
#[derive(Default, Serialize)]
pub(super) struct WorkMetrics {
    #[serde(skip_serializing_if = "Option::is_none")]
    occupancy: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    registers_per_thread: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shared_memory_bytes: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory_bandwidth: Option<f64>,
}

impl WorkMetrics {
    /// Implausible values are left out.
    fn of(kind: SpanKind, args: &Value) -> Self {
        let scaled = |value: &Value, unit: f64, max: f64| {
            Some(value.as_f64()? * unit).filter(|value| (0.0..=max).contains(value))
        };
        let memory_bandwidth = scaled(&args["memory bandwidth (GB/s)"], 1e9, 1e18);
        if kind != SpanKind::GpuKernel {
            return Self { memory_bandwidth, ..Self::default() };
        }
        Self {
            // The profiler writes 0 where its estimate fails.
            occupancy: scaled(&args["est. achieved occupancy %"], 0.01, 1.0)
                .filter(|ratio| *ratio > 0.0),
            registers_per_thread: scaled(&args["registers per thread"], 1.0, 1e9),
            shared_memory_bytes: scaled(&args["shared memory"], 1.0, 1e9),
            memory_bandwidth,
        }
    }
}

/// Collects the spans of one trace. Their times still count from the trace's own base time.
#[derive(Default)]
pub(super) struct Converter {
    pub names: StringTable,
    pub calls: Vec<HostCall>,
    pub work: Vec<GpuWork>,
    pub ranges: Vec<RangeSpan>,
    pub process_names: HashMap<u32, String>,
    /// The time that the profiler says it covered.
    pub declared_window_ns: Option<Range<u64>>,
    /// The time from the start of the first event to the end of the last, without the GPU's work.
    event_extent_ns: Option<Range<u64>>,
}

impl Converter {
    /// `devices` has the UUID of each of the trace's devices, or one UUID for all of them.
    pub fn add(&mut self, event: Event, devices: &[String]) -> Result<()> {
        let args = &event.args;
        let pid = numeric_id(&event.pid).unwrap_or(0) as u32;
        if event.name == "process_name"
            && self.process_names.len() < MAX_PROCESS_NAMES
            && let Some(name) = args["name"].as_str()
        {
            self.process_names.insert(pid, text::label(name.as_bytes()));
        }
        let Some(Range { start: start_ns, end: end_ns }) = event.time_ns else { return Ok(()) };
        ensure!(
            self.calls.len() + self.work.len() < MAX_EVENTS,
            "it has over {MAX_EVENTS} CUDA events"
        );
        let timed = Span { start_ns, duration_ns: end_ns - start_ns, ..Span::default() };
        let correlation = whole_number(&args["correlation"]);
        let bytes = whole_number(&args["bytes"]);
        let name = text::long_name(event.name.as_bytes());
        let (kind, label, detail) = match &*event.category {
            "kernel" => (SpanKind::GpuKernel, &*name, geometry(args).unwrap_or_default()),
            "gpu_memcpy" | "memcpy" => {
                let direction = copy_direction(&name);
                (SpanKind::GpuMemory, direction_name(direction), transfer(direction, bytes))
            }
            "gpu_memset" | "memset" => {
                (SpanKind::GpuMemory, "memset", transfer(direction::UNKNOWN, bytes))
            }
            "cuda_runtime" | "cuda_driver" | "runtime" => {
                let span = Span {
                    kind: call_kind(&name),
                    api: self.names.id(&name),
                    outcome: Outcome::Returned,
                    pid,
                    // A thread id of 0 would mark the span as a record.
                    tid: (numeric_id(&event.tid).unwrap_or(0) as u32).max(1),
                    ..timed
                };
                self.calls.push(HostCall { span, correlation });
                widen(&mut self.event_extent_ns, &timed);
                return Ok(());
            }
            "user_annotation" => {
                ensure!(self.ranges.len() < MAX_EVENTS, "it has over {MAX_EVENTS} annotations");
                // Each of the profiler's own steps has its number in its name.
                let name = name.strip_prefix("ProfilerStep#").map_or(&*name, |_| "ProfilerStep");
                self.ranges.push(RangeSpan {
                    pid,
                    tid: (numeric_id(&event.tid).unwrap_or(0) as u32).max(1),
                    name: self.names.id(name),
                    start_ns,
                    duration_ns: timed.duration_ns,
                    is_unfinished: false,
                });
                widen(&mut self.event_extent_ns, &timed);
                return Ok(());
            }
            "trace" => {
                widen(&mut self.declared_window_ns, &timed);
                return Ok(());
            }
            // These are drawn over the GPU's work, and so share its impossible times.
            "gpu_user_annotation" | "cuda_sync" => return Ok(()),
            _ => {
                widen(&mut self.event_extent_ns, &timed);
                return Ok(());
            }
        };
        let device = whole_number(&args["device"]);
        let span = Span {
            kind,
            name: self.names.id(if label.is_empty() { "unknown" } else { label }),
            outcome: Outcome::Success,
            stream: numeric_id(&args["stream"]).or(numeric_id(&event.tid)).unwrap_or(0),
            gpu_ref: self.gpu_ref(device, devices),
            detail,
            ..timed
        };
        self.work.push(GpuWork {
            span,
            correlation,
            device,
            has_negative_duration: event.has_negative_duration,
            metrics: WorkMetrics::of(kind, args),
        });
        Ok(())
    }

    fn gpu_ref(&mut self, device: Option<u64>, devices: &[String]) -> GpuRef {
        let ordinal = device.and_then(|device| u8::try_from(device).ok());
        let uuid = match devices {
            [only] => Some(only),
            _ => ordinal.and_then(|ordinal| devices.get(usize::from(ordinal))),
        };
        uuid.map_or(GpuRef::Ordinal(ordinal), |uuid| {
            GpuRef::Uuid(self.names.id(&text::label(uuid.as_bytes())))
        })
    }

    /// Gives each call the kernel name, sizes and GPU of the work that it queued, and gives all
    /// work the pid of the first call, or else of the first range.
    pub fn join_calls_and_work(&mut self) {
        let work_by_correlation: HashMap<_, _> =
            self.work.iter().filter_map(|work| Some((work.correlation?, work.span))).collect();
        let unknown = self.names.id("unknown");
        for HostCall { span: call, correlation } in &mut self.calls {
            match (call.kind, correlation.and_then(|id| work_by_correlation.get(&id))) {
                (SpanKind::Launch, Some(work)) => {
                    call.name = work.name;
                    call.detail = work.detail;
                    call.gpu_ref = work.gpu_ref;
                }
                (SpanKind::Launch, None) => call.name = unknown,
                (SpanKind::Copy, Some(work)) => {
                    call.detail = work.detail;
                    call.gpu_ref = work.gpu_ref;
                }
                (SpanKind::Copy, None) => call.detail = transfer(direction::UNKNOWN, None),
                _ => {}
            }
        }
        let first_call = self.calls.first().map(|call| call.span.pid);
        let pid = first_call.or(self.ranges.first().map(|range| range.pid)).unwrap_or(0);
        for work in &mut self.work {
            work.span.pid = pid;
        }
    }

    /// Returns the time that the trace covers.
    pub fn window_ns(&self) -> Range<u64> {
        let mut extent_ns = self.event_extent_ns.clone();
        self.work.iter().for_each(|work| widen(&mut extent_ns, &work.span));
        self.declared_window_ns.clone().or(extent_ns).unwrap_or_default()
    }
}

fn widen(range_ns: &mut Option<Range<u64>>, span: &Span) {
    let range_ns = range_ns.get_or_insert(span.start_ns..span.end_ns());
    range_ns.start = range_ns.start.min(span.start_ns);
    range_ns.end = range_ns.end.max(span.end_ns());
}

/// An id is a number, which may be negative, or a text that ends in one, such as `stream 7`.
fn numeric_id(id: &Value) -> Option<u64> {
    id.as_i64().map(i64::unsigned_abs).or_else(|| id.as_str()?.rsplit(' ').next()?.parse().ok())
}

/// Reads a name such as `Memcpy HtoD (Pinned -> Device)`. `A` is an array, which is device memory.
fn copy_direction(name: &str) -> u8 {
    match &*name.split(' ').nth(1).unwrap_or_default().replace('A', "D") {
        "HtoD" => direction::HOST_TO_DEVICE,
        "DtoH" => direction::DEVICE_TO_HOST,
        "DtoD" => direction::DEVICE_TO_DEVICE,
        "HtoH" => direction::HOST_TO_HOST,
        "PtoP" => direction::PEER,
        _ => direction::UNKNOWN,
    }
}

/// The first word in the list that the call's name contains decides its kind.
fn call_kind(name: &str) -> SpanKind {
    let words = [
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
    words.iter().find(|(word, _)| name.contains(word)).map_or(SpanKind::Other, |(_, kind)| *kind)
}

fn geometry(args: &Value) -> Option<SpanDetail> {
    let dimensions = |list: &Value| serde_json::from_value(list.clone()).ok();
    Some(SpanDetail::Geometry {
        grid: dimensions(&args["grid"])?,
        block: dimensions(&args["block"])?,
        shared_bytes: whole_number(&args["shared memory"])? as u32,
    })
}

fn transfer(direction: u8, bytes: Option<u64>) -> SpanDetail {
    SpanDetail::Transfer { direction, bytes, blocks_until_done: false, ends: [None; 2] }
}
