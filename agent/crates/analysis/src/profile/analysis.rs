//! What a capture comes to. Its JSON form is a saved format: see docs/profiles.md.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use warpwatch_model::capture::{
    Capture, Outcome, SampleKind, SampleSubject, Span, SpanDetail, SpanKind,
};
use warpwatch_model::cuda::{Api, Effect, direction_name};
use warpwatch_model::units::seconds;

use super::allocations::Allocations;
use super::series;
use super::time_use::{Shares, TimeUse};
use super::verdict::{Case, ProfileVerdict};

const FORMAT_VERSION: u32 = 1;
const SIZES: [(u64, &str); 5] = [
    (1 << 10, "up to 1 KiB"),
    (64 << 10, "up to 64 KiB"),
    (4 << 20, "up to 4 MiB"),
    (256 << 20, "up to 256 MiB"),
    (u64::MAX, "over 256 MiB"),
];
const GAPS_NS: [(u64, &str); 6] = [
    (10_000, "up to 10 µs"),
    (100_000, "up to 100 µs"),
    (1_000_000, "up to 1 ms"),
    (10_000_000, "up to 10 ms"),
    (100_000_000, "up to 100 ms"),
    (u64::MAX, "over 100 ms"),
];

#[derive(Debug, Serialize)]
pub struct Class {
    pub class: &'static str,
    pub count: u64,
    /// In bytes, or in seconds.
    pub sum: f64,
}

/// Spans that have a name in common.
#[derive(Debug, Serialize)]
pub struct Group {
    pub name: String,
    /// For copies: their name is their direction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<&'static str>,
    pub count: u64,
    pub failures: u64,
    pub bytes: Option<u64>,
    /// At most one of these two, and neither unless every span was timed.
    pub host_seconds: Option<f64>,
    pub gpu_seconds: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Process {
    pub pid: u32,
    pub comm: String,
    pub workload: Option<String>,
    pub gpus: BTreeSet<String>,
    pub verdict: ProfileVerdict,
    pub evidence: Vec<String>,
    pub events: usize,
    pub launches: u64,
    pub active_seconds: f64,
    pub time_ratios: Option<Shares<f64>>,
}

#[derive(Debug, Serialize)]
pub struct Usage {
    pub subject: String,
    pub reading: &'static str,
    pub average: f64,
    pub peak: f64,
    #[serde(skip)]
    pub kind: SampleKind,
}

#[derive(Debug, Serialize)]
pub struct Gaps {
    pub median_seconds: f64,
    pub p99_seconds: f64,
    pub longest_seconds: f64,
    pub lengths: Vec<Class>,
}

#[derive(Debug, Serialize)]
pub struct Failure {
    pub api: String,
    pub error: String,
    pub count: u64,
}

#[derive(Debug, Serialize)]
pub struct ProfileAnalysis {
    pub version: u32,
    pub correlation_id: String,
    pub hostname: String,
    pub start_timestamp_seconds: f64,
    pub duration_seconds: f64,
    pub events: usize,
    pub cut_short: Option<String>,
    pub caveats: Vec<String>,
    pub verdict: ProfileVerdict,
    pub evidence: Vec<String>,
    pub processes: Vec<Process>,
    pub kernels: Vec<Group>,
    pub gpu_kernels: Vec<Group>,
    pub copies: Vec<Group>,
    pub gpu_memory_operations: Vec<Group>,
    pub compilations: Vec<Group>,
    pub usage: Vec<Usage>,
    pub allocations: Option<Allocations>,
    pub gaps: Option<Gaps>,
    pub errors: Vec<Failure>,
}

fn class_of(bounds: &[(u64, &'static str)], value: u64) -> usize {
    bounds.iter().take_while(|(bound, _)| value > *bound).count()
}

fn classes(bounds: &[(u64, &'static str)], values: &[u64], unit: f64) -> Vec<Class> {
    let mut all: Vec<_> =
        bounds.iter().map(|(_, class)| Class { class, count: 0, sum: 0.0 }).collect();
    for value in values {
        let class = &mut all[class_of(bounds, *value)];
        (class.count, class.sum) = (class.count + 1, class.sum + *value as f64 / unit);
    }
    all.into_iter().filter(|class| class.count > 0).collect()
}

pub(super) fn size_classes(sizes: &[u64]) -> Vec<Class> {
    classes(&SIZES, sizes, 1.0)
}

/// `key` gives a name and a size class, or `None` to leave the span out.
fn groups<'a>(
    capture: &'a Capture,
    key: impl Fn(&'a Span) -> Option<(&'a str, Option<usize>)>,
) -> Vec<Group> {
    let mut members = BTreeMap::<_, Vec<&Span>>::new();
    for (span, key) in capture.spans.iter().filter_map(|span| Some((span, key(span)?))) {
        members.entry(key).or_default().push(span);
    }
    let group = |((name, size), spans): ((&str, Option<usize>), Vec<&Span>)| {
        let is_timed = spans.iter().all(|span| span.outcome != Outcome::Unseen);
        let time = is_timed.then(|| {
            seconds(spans.iter().map(|span| span.duration_ns).fold(0, u64::saturating_add))
        });
        let is_on_device = spans.iter().all(|span| span.kind.is_on_device());
        Group {
            name: name.to_owned(),
            size: size.map(|class| SIZES[class].1),
            count: spans.len() as u64,
            failures: spans.iter().filter(|span| span.error().is_some()).count() as u64,
            bytes: spans.iter().filter_map(|span| span.bytes_moved()).reduce(u64::saturating_add),
            host_seconds: time.filter(|_| !is_on_device),
            gpu_seconds: time.filter(|_| is_on_device),
        }
    };
    members.into_iter().map(group).collect()
}

fn by_name(capture: &Capture, kinds: &[SpanKind], weight: fn(&Group) -> Option<f64>) -> Vec<Group> {
    let name = |span: &Span| capture.name(if span.name == 0 { span.api } else { span.name });
    let mut all = groups(capture, |span| kinds.contains(&span.kind).then(|| (name(span), None)));
    all.sort_by(|a, b| weight(b).unwrap_or(0.0).total_cmp(&weight(a).unwrap_or(0.0)));
    all
}

fn gaps(mut lengths_ns: Vec<u64>) -> Option<Gaps> {
    lengths_ns.sort_unstable();
    let at = |percent: usize| {
        Some(seconds(lengths_ns[lengths_ns.len().checked_sub(1)? * percent / 100]))
    };
    Some(Gaps {
        median_seconds: at(50)?,
        p99_seconds: at(99)?,
        longest_seconds: at(100)?,
        lengths: classes(&GAPS_NS, &lengths_ns, 1e9),
    })
}

fn errors(capture: &Capture) -> Vec<Failure> {
    let mut counts = BTreeMap::<_, u64>::new();
    for (span, error) in capture.spans.iter().filter_map(|span| Some((span, span.error()?))) {
        let what = if span.api == 0 || span.kind == SpanKind::Ioctl { span.name } else { span.api };
        *counts.entry((capture.name(what), capture.name(error))).or_default() += 1;
    }
    let mut all: Vec<_> = counts
        .into_iter()
        .map(|((api, error), count)| Failure { api: api.into(), error: error.into(), count })
        .collect();
    all.sort_by_key(|failure| std::cmp::Reverse(failure.count));
    all
}

fn caveats(capture: &Capture) -> Vec<String> {
    let takes_no_return = |name: &str| {
        (0..=u8::MAX).filter_map(Api::get).any(|api| {
            api.name() == name && matches!(api.effect, Effect::RecordEvent | Effect::WaitForEvent)
        })
    };
    let unseen = groups(capture, |span| {
        (span.outcome == Outcome::Unseen).then(|| (capture.name(span.api), None))
    });
    let unseen: u64 =
        unseen.iter().filter(|group| !takes_no_return(&group.name)).map(|group| group.count).sum();
    let has_unknown = capture
        .spans
        .iter()
        .any(|span| span.kind == SpanKind::Launch && capture.name(span.name) == "unknown");
    let own = [
        (unseen > 0).then(|| format!("{unseen} calls have no result and no duration")),
        has_unknown.then(|| "some kernels are `unknown`: their names were looked up unseen, as before the agent started".to_owned()),
    ];
    capture.info.caveats.iter().cloned().chain(own.into_iter().flatten()).collect()
}

/// With all the gaps between their submissions.
fn processes(capture: &Capture, usage: &[Usage]) -> (Vec<Process>, Vec<u64>) {
    let mut by_pid: BTreeMap<_, Vec<&Span>> =
        capture.info.processes.keys().map(|pid| (*pid, Vec::new())).collect();
    capture.spans.iter().for_each(|span| by_pid.entry(span.pid).or_default().push(span));
    let mut gaps_ns = Vec::new();
    let process = |(pid, spans): (u32, Vec<&Span>)| {
        let about = capture.info.processes.get(&pid).cloned().unwrap_or_default();
        let time = TimeUse::of(&spans, (capture.info.start_ns, capture.info.end_ns));
        let gpus: BTreeSet<_> = spans.iter().filter_map(|span| capture.gpu(span)).collect();
        let own = usage
            .iter()
            .filter(|row| row.kind == SampleKind::Utilization && gpus.contains(&*row.subject));
        let utilization = own.map(|row| row.average).reduce(f64::max);
        let (verdict, evidence) =
            Case { capture, spans: &spans, time: &time, has_exited: about.has_exited, utilization }
                .judge();
        gaps_ns.extend(&time.gaps_ns);
        Process {
            pid,
            workload: about.workload.title(),
            comm: about.comm,
            gpus: gpus.into_iter().map(str::to_owned).collect(),
            verdict,
            evidence,
            events: spans.len(),
            launches: time.launches,
            active_seconds: seconds(time.active_ns()),
            time_ratios: time.shares(),
        }
    };
    (by_pid.into_iter().map(process).collect(), gaps_ns)
}

/// Ranks wait for their slowest, so a cause on the host comes before waiting. A process that was
/// active only briefly does not speak for the job.
fn leading(processes: &[Process]) -> Option<&Process> {
    let longest = processes.iter().map(|one| one.active_seconds).fold(0.0, f64::max);
    let counts = |one: &&Process| {
        one.verdict == ProfileVerdict::Stuck || one.active_seconds * 2.0 >= longest
    };
    processes.iter().filter(counts).min_by_key(|one| (one.verdict, std::cmp::Reverse(one.events)))
}

impl ProfileAnalysis {
    /// The capture has been prepared.
    pub fn of(capture: &Capture) -> Self {
        let info = &capture.info;
        let usage =
            |((kind, subject), points): ((SampleKind, SampleSubject), series::Points)| Usage {
                subject: series::subject_name(&subject),
                reading: series::presentation(kind).key,
                average: series::average(kind, &points, info.end_ns),
                peak: points.iter().map(|(_, value)| *value).fold(f64::MIN, f64::max),
                kind,
            };
        let usage: Vec<_> = series::all(capture).into_iter().map(usage).collect();
        let (processes, gaps_ns) = processes(capture, &usage);
        let (verdict, evidence) = match leading(&processes) {
            None => (
                ProfileVerdict::Unclear,
                vec!["no process that matches called the driver".to_owned()],
            ),
            Some(only) if processes.len() == 1 => (only.verdict, only.evidence.clone()),
            Some(one) => (
                one.verdict,
                one.evidence.iter().map(|line| format!("process {}: {line}", one.pid)).collect(),
            ),
        };
        let copy_class = |span: &Span| match (span.kind, span.detail) {
            (SpanKind::Copy, SpanDetail::Transfer { direction, bytes, .. }) => {
                Some((direction_name(direction), bytes.map(|bytes| class_of(&SIZES, bytes))))
            }
            _ => None,
        };
        Self {
            version: FORMAT_VERSION,
            correlation_id: info.correlation_id.clone(),
            hostname: info.hostname.clone(),
            start_timestamp_seconds: seconds(info.start_ns),
            duration_seconds: seconds(info.end_ns - info.start_ns),
            events: capture.spans.len(),
            cut_short: capture.cut_short.clone(),
            caveats: caveats(capture),
            verdict,
            evidence,
            processes,
            kernels: by_name(capture, &[SpanKind::Launch, SpanKind::GraphLaunch], |group| {
                Some(group.count as f64)
            }),
            gpu_kernels: by_name(capture, &[SpanKind::GpuKernel], |group| group.gpu_seconds),
            copies: groups(capture, copy_class),
            gpu_memory_operations: by_name(capture, &[SpanKind::GpuMemory], |group| {
                group.gpu_seconds
            }),
            compilations: by_name(capture, &[SpanKind::Compile, SpanKind::Load], |group| {
                group.host_seconds
            }),
            usage,
            allocations: capture.has_allocations.then(|| Allocations::of(capture)),
            gaps: gaps(gaps_ns),
            errors: errors(capture),
        }
    }
}
