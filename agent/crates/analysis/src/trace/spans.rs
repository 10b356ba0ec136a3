//! Nests a trace's bursts under the operation, their process and their GPU.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use warpwatch_model::capture::{Burst, FinishedTrace, SpanKind, TraceStatus};
use warpwatch_model::units::seconds;

use super::{TraceSpan, ids};

type Attributes = BTreeMap<String, Value>;

struct Tree<'a> {
    end: &'a FinishedTrace,
    spans: Vec<TraceSpan>,
}

impl Tree<'_> {
    /// Returns its id. A call that began before the trace did is cut at its start.
    fn add(&mut self, parent: &str, name: String, sum: &Burst, attributes: Attributes) -> String {
        let span_id = ids::child_id(&self.end.header.id, self.spans.len());
        let within = |time: u64| time.clamp(self.end.info.start_ns, self.end.info.end_ns);
        self.spans.push(TraceSpan {
            span_id: span_id.clone(),
            parent_span_id: Some(parent.to_owned()),
            name,
            start_unix_ns: within(sum.start_ns),
            end_unix_ns: within(sum.end_ns),
            error: (sum.errors > 0).then(|| format!("{} of {} failed", sum.errors, sum.count)),
            attributes,
        });
        span_id
    }

    fn add_burst(&mut self, parent: &str, kind: SpanKind, burst: &Burst) {
        let name = match kind {
            SpanKind::Launch => "launches",
            SpanKind::Copy => "copies",
            SpanKind::Wait => "waits",
            SpanKind::Load => "loads",
            SpanKind::Compile => "compilations",
            SpanKind::GpuKernel => "gpu kernels",
            _ => "gpu memory operations",
        };
        let names: Vec<_> = burst.names.iter().map(|id| &self.end.names[*id as usize]).collect();
        let time =
            if kind.is_on_device() { "warpwatch.gpu_seconds" } else { "warpwatch.host_seconds" };
        let attributes = [
            ("warpwatch.count", Some(json!(burst.count))),
            ("warpwatch.names", Some(json!(names))),
            ("warpwatch.results_seen", Some(json!(burst.timed))),
            ("warpwatch.errors", (burst.timed > 0).then(|| json!(burst.errors))),
            (time, (burst.timed == burst.count).then(|| json!(seconds(burst.busy_ns)))),
            (
                "warpwatch.bytes",
                matches!(kind, SpanKind::Copy | SpanKind::GpuMemory).then(|| json!(burst.bytes)),
            ),
            ("warpwatch.unfinished", burst.is_unfinished.then_some(json!(true))),
        ];
        let known =
            attributes.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
        self.add(parent, name.to_owned(), burst, known.collect());
    }
}

pub(super) fn total<'a>(bursts: impl IntoIterator<Item = &'a Burst>) -> Burst {
    let mut sum = Burst::default();
    bursts.into_iter().for_each(|burst| sum.absorb(burst));
    sum
}

pub(super) fn build(end: &FinishedTrace, status: TraceStatus) -> Vec<TraceSpan> {
    let FinishedTrace { header, info, names, bursts } = end;
    let tags = header.tags.iter().map(|(key, value)| (key.clone(), json!(value)));
    let own =
        [("warpwatch.correlation_id", &*info.correlation_id), ("warpwatch.status", status.name())];
    let root = TraceSpan {
        span_id: header.id.clone(),
        parent_span_id: header.parent_span_id.clone(),
        name: header.name.clone(),
        start_unix_ns: info.start_ns,
        end_unix_ns: info.end_ns,
        error: matches!(status, TraceStatus::Error | TraceStatus::Expired)
            .then(|| status.name().to_owned()),
        attributes: tags.chain(own.map(|(key, value)| (key.to_owned(), json!(value)))).collect(),
    };

    let mut processes = BTreeMap::<u32, BTreeMap<Option<&str>, Vec<(SpanKind, &Burst)>>>::new();
    for ((pid, gpu_ref, kind), lane) in &bursts.lanes {
        let on_gpu = processes.entry(*pid).or_default().entry(info.gpu(*pid, *gpu_ref, names));
        on_gpu.or_default().extend(lane.iter().map(|burst| (*kind, burst)));
    }
    let mut tree = Tree { end, spans: vec![root] };
    for (pid, gpus) in processes {
        let process = info.processes.get(&pid).cloned().unwrap_or_default();
        let mut attributes: Attributes = (process.workload.labels())
            .map(|(label, value)| (attribute_of(label).to_owned(), json!(value)))
            .collect();
        attributes.extend([
            ("process.pid".into(), json!(pid)),
            ("process.executable.name".into(), json!(process.comm)),
        ]);
        let sum = total(gpus.values().flatten().map(|(_, burst)| *burst));
        let parent = tree.add(&header.id, format!("process {}", process.comm), &sum, attributes);
        for (uuid, mut all) in gpus {
            let attributes = uuid
                .map(|uuid| ("warpwatch.gpu.uuid".to_owned(), json!(uuid)))
                .into_iter()
                .collect();
            let sum = total(all.iter().map(|(_, burst)| *burst));
            let parent =
                tree.add(&parent, format!("gpu {}", uuid.unwrap_or("unknown")), &sum, attributes);
            all.sort_by_key(|(_, burst)| burst.start_ns);
            all.into_iter().for_each(|(kind, burst)| tree.add_burst(&parent, kind, burst));
        }
    }
    tree.spans
}

/// OpenTelemetry's name for a workload's label, where it has one.
fn attribute_of(label: &str) -> &'static str {
    match label {
        "namespace" => "k8s.namespace.name",
        "pod" => "k8s.pod.name",
        "container" => "container.name",
        "slurm_job" => "slurm.job.id",
        _ => "systemd.unit",
    }
}
