//! Imports a PyTorch profiler's trace, as a capture to analyse and as records to send to the agent.

mod convert;
mod event;
mod impossible_times;
mod stream;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::io::Read;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use warpwatch_model::capture::{Capture, RecordedProcess, SpanKind, StringId, StringTable};

use self::convert::{Converter, GpuWork};
use self::stream::FileSummary;

/// A time before this one, which is in 2001, counts from a boot and is no Unix time.
const FIRST_UNIX_NS: u64 = 1_000_000_000_000_000_000;

/// A PyTorch profiler's trace that has been read.
pub struct Imported {
    pub capture: Capture,
    /// The kernels with the most GPU time come first, so that the agent gives them series of their
    /// own before it reaches its limit on names.
    work: Vec<GpuWork>,
}

impl Imported {
    /// `devices` has the UUID of each of the trace's devices, or one UUID for all of them.
    pub fn read(file: impl Read, devices: &[String]) -> Result<Self> {
        let mut converter = Converter::default();
        let FileSummary { base_ns, unreadable_events } =
            stream::read_events(file, |event| converter.add(event, devices))?;
        converter.join_calls_and_work();
        let impossible_events =
            impossible_times::remove(&mut converter.work, converter.declared_window_ns.as_ref());
        ensure!(
            !converter.work.is_empty() || unreadable_events + impossible_events == 0,
            "it has no GPU events, apart from any among {unreadable_events} unreadable events \
             and {impossible_events} with impossible times"
        );
        ensure!(
            !converter.work.is_empty(),
            "it has no GPU events; profile on a GPU, with ProfilerActivity.CUDA among the activities"
        );
        let window_ns = converter.window_ns();
        let Converter { names, mut calls, mut work, mut ranges, mut process_names, .. } = converter;
        let call_spans = calls.iter_mut().map(|call| &mut call.span);
        for span in call_spans.chain(work.iter_mut().map(|work| &mut work.span)) {
            span.start_ns = span.start_ns.saturating_add(base_ns);
        }
        for range in &mut ranges {
            range.start_ns = range.start_ns.saturating_add(base_ns);
        }
        sort_by_total_gpu_time(&mut work);

        let call_spans = calls.into_iter().map(|call| call.span);
        let mut capture = Capture {
            names: names.list,
            spans: call_spans.chain(work.iter().map(|work| work.span)).collect(),
            ranges,
            is_over: true,
            has_all_gpu_work: true,
            ..Capture::default()
        };
        capture.info.start_ns = window_ns.start.saturating_add(base_ns);
        capture.info.end_ns = window_ns.end.saturating_add(base_ns);
        if names.has_overflowed {
            capture.info.caveats.insert(StringTable::OVERFLOW_CAVEAT.to_owned());
        }
        for (count, why) in [
            (unreadable_events, "that could not be read"),
            (impossible_events, "with impossible times on the GPU"),
        ] {
            match count {
                0 => continue,
                1 => capture.info.caveats.insert(format!("1 event {why} was skipped")),
                _ => capture.info.caveats.insert(format!("{count} events {why} were skipped")),
            };
        }
        for pid in capture.spans.iter().map(|span| span.pid).collect::<BTreeSet<_>>() {
            let comm = process_names.remove(&pid).unwrap_or_else(|| "unknown".to_owned());
            let process = RecordedProcess { comm, has_exited: true, ..RecordedProcess::default() };
            capture.info.processes.insert(pid, process);
        }
        Ok(Self { capture, work })
    }

    /// Returns one record for each piece of GPU work, and then one `window` record for each GPU.
    pub fn records(&self) -> impl Iterator<Item = Value> {
        let work = self.work.iter().map(|GpuWork { span, metrics, .. }| {
            let (record_type, name_field) = if span.kind == SpanKind::GpuKernel {
                ("kernel", "name")
            } else {
                ("memory", "operation")
            };
            json!({
                "type": record_type,
                name_field: self.capture.name(span.name),
                "device": self.capture.gpu(span),
                "stream": span.stream,
                "start_ns": Some(span.start_ns).filter(|time| *time >= FIRST_UNIX_NS),
                "duration_ns": span.duration_ns,
                "bytes": span.bytes_moved(),
                "source": "profiler",
                "metrics": metrics,
            })
        });
        let gpus: BTreeSet<_> = self.work.iter().map(|work| self.capture.gpu(&work.span)).collect();
        let duration_ns = self.capture.info.end_ns - self.capture.info.start_ns;
        let windows = gpus
            .into_iter()
            .map(move |gpu| json!({ "type": "window", "device": gpu, "duration_ns": duration_ns }));
        work.chain(windows)
    }
}

fn sort_by_total_gpu_time(work: &mut [GpuWork]) {
    let mut total_ns = HashMap::<StringId, u128>::new();
    for GpuWork { span, .. } in work.iter() {
        *total_ns.entry(span.name).or_default() += u128::from(span.duration_ns);
    }
    work.sort_by_key(|work| (std::cmp::Reverse(total_ns[&work.span.name]), work.span.name));
}
