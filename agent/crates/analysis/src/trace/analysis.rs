//! Summarises this host's part of a trace: its GPUs, transfers, ranks and errors.

use std::collections::BTreeMap;

use agent_common::event::direction;
use serde::{Deserialize, Serialize};
use warpwatch_model::capture::{Burst, FinishedTrace, GpuRef, SpanKind};
use warpwatch_model::units::seconds;

use super::spans::total;

const HOST: &str = "host";
const UNKNOWN: &str = "unknown";

/// All bursts of each kind, merged into one.
type TotalsByKind = BTreeMap<SpanKind, Burst>;

/// What the traced processes did on one GPU.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TracedGpu {
    pub uuid: String,
    /// The time from the first call or record on this GPU to the end of the last.
    pub active_seconds: f64,
    /// The launches, copies and waits come from the probes, and are `None` if there are only
    /// records.
    pub launches: Option<u64>,
    pub copies: Option<u64>,
    /// The host-side time in waits, added up over all threads.
    pub wait_seconds: Option<f64>,
    /// The device-side time, which only records can give.
    pub gpu_seconds: Option<f64>,
}

/// The totals of the copies from one source to one destination.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TransferTotals {
    /// Each end is `host`, a GPU's UUID or `unknown`.
    pub from: String,
    pub to: String,
    pub calls: u64,
    pub bytes: u64,
}

/// How one process of the job, which is called a rank, spent its time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankTimes {
    pub pid: u32,
    pub comm: String,
    pub workload: Option<String>,
    pub wait_seconds: Option<f64>,
    /// The time from the first call of any rank to this rank's last, less this rank's waits.
    pub busy_seconds: Option<f64>,
    /// Whether one of the rank's calls had not returned when the trace ended.
    pub is_in_a_call: bool,
}

/// How often one call of one process failed with one error.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TraceErrorCount {
    pub pid: u32,
    /// The name of the call, or of a record.
    pub api: String,
    pub error: String,
    pub count: u64,
}

/// The summary in a trace's document.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TraceAnalysis {
    pub devices: Vec<TracedGpu>,
    pub transfers: Vec<TransferTotals>,
    /// The busiest rank comes first.
    pub ranks: Vec<RankTimes>,
    /// The rank that the others wait for. This needs two ranks or more, all with known busy times.
    pub slowest_rank: Option<RankTimes>,
    pub errors: Vec<TraceErrorCount>,
}

impl TraceAnalysis {
    pub(super) fn of(trace: &FinishedTrace) -> Self {
        let errors = trace.bursts.errors.iter().map(|((pid, api, error), count)| TraceErrorCount {
            pid: *pid,
            api: trace.names[*api as usize].to_string(),
            error: trace.names[*error as usize].to_string(),
            count: *count,
        });
        let ranks = ranks(trace);
        let can_compare = ranks.len() > 1 && ranks.iter().all(|rank| rank.busy_seconds.is_some());
        Self {
            devices: devices(trace),
            transfers: transfers(trace),
            slowest_rank: can_compare.then(|| ranks[0].clone()),
            ranks,
            errors: errors.collect(),
        }
    }
}

fn gpu_uuid(trace: &FinishedTrace, pid: u32, gpu_ref: GpuRef) -> &str {
    trace.info.gpu(pid, gpu_ref, &trace.names).unwrap_or(UNKNOWN)
}

/// Adds up the bursts under the key that `key_of` gives for their pid and GPU.
fn totals_by<K: Ord>(
    trace: &FinishedTrace,
    key_of: impl Fn(u32, GpuRef) -> K,
) -> BTreeMap<K, TotalsByKind> {
    let mut totals = BTreeMap::<K, TotalsByKind>::new();
    for ((pid, gpu_ref, kind), bursts) in &trace.bursts.lanes {
        let by_kind = totals.entry(key_of(*pid, *gpu_ref)).or_default();
        by_kind.entry(*kind).or_default().merge(&total(bursts));
    }
    totals
}

/// Returns the total of one kind of driver call. If there are only records, then the probes saw
/// nothing, and the total is unknown and not zero.
fn probed_total(totals: &TotalsByKind, kind: SpanKind) -> Option<Burst> {
    let is_probed = [SpanKind::Launch, SpanKind::Copy, SpanKind::Wait, SpanKind::Load]
        .iter()
        .any(|kind| totals.contains_key(kind));
    is_probed.then(|| totals.get(&kind).cloned().unwrap_or_default())
}

/// Returns `None` unless every wait was timed.
fn waited_ns(totals: &TotalsByKind) -> Option<u64> {
    probed_total(totals, SpanKind::Wait)
        .filter(|waits| waits.timed == waits.count)
        .map(|waits| waits.busy_ns)
}

/// Returns the time from the start of the first span to the end of the last.
fn active_ns(totals: &TotalsByKind) -> u64 {
    let sum = total(totals.values());
    sum.end_ns - sum.start_ns
}

fn devices(trace: &FinishedTrace) -> Vec<TracedGpu> {
    let by_gpu = totals_by(trace, |pid, gpu_ref| gpu_uuid(trace, pid, gpu_ref));
    let devices = by_gpu.into_iter().map(|(uuid, totals)| {
        let count = |kind| probed_total(&totals, kind).map(|sum| sum.count);
        let on_device =
            total(totals.iter().filter(|(kind, _)| kind.is_on_device()).map(|(_, sum)| sum));
        TracedGpu {
            uuid: uuid.to_owned(),
            active_seconds: seconds(active_ns(&totals)),
            launches: count(SpanKind::Launch),
            copies: count(SpanKind::Copy),
            wait_seconds: waited_ns(&totals).map(seconds),
            gpu_seconds: (on_device.count > 0).then(|| seconds(on_device.busy_ns)),
        }
    });
    devices.collect()
}

fn transfers(trace: &FinishedTrace) -> Vec<TransferTotals> {
    let mut transfers = BTreeMap::new();
    for (route, (calls, bytes)) in &trace.bursts.copies {
        let own_gpu = gpu_uuid(trace, route.pid, route.gpu_ref);
        let peer = |ordinal: Option<u8>| {
            ordinal.map_or(UNKNOWN, |_| gpu_uuid(trace, route.pid, GpuRef::Ordinal(ordinal)))
        };
        let [from, to] = match route.direction {
            direction::HOST_TO_DEVICE => [HOST, own_gpu],
            direction::DEVICE_TO_HOST => [own_gpu, HOST],
            direction::DEVICE_TO_DEVICE => [own_gpu, own_gpu],
            direction::HOST_TO_HOST => [HOST, HOST],
            _ => route.ends.map(peer),
        };
        let empty = || TransferTotals { from: from.into(), to: to.into(), calls: 0, bytes: 0 };
        let totals = transfers.entry([from, to]).or_insert_with(empty);
        totals.calls += calls;
        totals.bytes = totals.bytes.saturating_add(*bytes);
    }
    transfers.into_values().collect()
}

/// Threads wait at the same time, so a process's wait is that of the thread that waited longest.
/// A thread that only waits delays nothing, so it counts only if no thread submits work.
fn longest_wait_ns(trace: &FinishedTrace, pid: u32) -> u64 {
    let threads = trace.bursts.threads.range((pid, 0)..=(pid, u32::MAX)).map(|(_, thread)| thread);
    threads.max_by_key(|thread| (thread.submits, thread.wait_ns)).map_or(0, |thread| thread.wait_ns)
}

/// A process that was active only briefly is not counted as a rank of the job.
fn ranks(trace: &FinishedTrace) -> Vec<RankTimes> {
    let mut processes = totals_by(trace, |pid, _| pid);
    let longest_ns = processes.values().map(active_ns).max().unwrap_or(0);
    processes.retain(|_, totals| active_ns(totals) >= longest_ns / 4);
    let start_ns = total(processes.values().flat_map(BTreeMap::values)).start_ns;
    let rank = |(pid, totals): (u32, TotalsByKind)| {
        let process = trace.info.processes.get(&pid).cloned().unwrap_or_default();
        let sum = total(totals.values());
        let wait_ns = waited_ns(&totals).is_some().then(|| longest_wait_ns(trace, pid));
        RankTimes {
            pid,
            workload: process.workload.title(),
            comm: process.comm,
            wait_seconds: wait_ns.map(seconds),
            busy_seconds: wait_ns
                .map(|wait_ns| seconds((sum.end_ns - start_ns).saturating_sub(wait_ns))),
            is_in_a_call: sum.is_unfinished,
        }
    };
    let mut ranks: Vec<_> = processes.into_iter().map(rank).collect();
    ranks.sort_by(|a, b| b.busy_seconds.unwrap_or(-1.0).total_cmp(&a.busy_seconds.unwrap_or(-1.0)));
    ranks
}
