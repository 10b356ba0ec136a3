//! What a trace comes to on this host.

use std::collections::BTreeMap;

use agent_common::event::direction;
use serde::{Deserialize, Serialize};
use warpwatch_model::capture::{Burst, FinishedTrace, GpuRef, SpanKind};
use warpwatch_model::units::seconds;

use super::spans::total;

const UNKNOWN: &str = "unknown";

type Kinds = BTreeMap<SpanKind, Burst>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceTime {
    pub uuid: String,
    /// From its first call to the end of its last.
    pub active_seconds: f64,
    /// These three are the probes'. The time is host-side, and threads add up.
    pub launches: Option<u64>,
    pub copies: Option<u64>,
    pub wait_seconds: Option<f64>,
    /// Device-side, and so only with records.
    pub gpu_seconds: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Transfer {
    /// `host`, a GPU's UUID or `unknown`.
    pub from: String,
    pub to: String,
    pub calls: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rank {
    pub pid: u32,
    pub comm: String,
    pub workload: Option<String>,
    pub wait_seconds: Option<f64>,
    /// From the first rank's first call to this one's last, without its waits.
    pub busy_seconds: Option<f64>,
    pub is_in_a_call: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TraceError {
    pub pid: u32,
    /// The call, or a record's name.
    pub api: String,
    pub error: String,
    pub count: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TraceAnalysis {
    pub devices: Vec<DeviceTime>,
    pub transfers: Vec<Transfer>,
    /// The busiest first.
    pub ranks: Vec<Rank>,
    /// The one that the others wait for. It takes two to have one.
    pub slowest_rank: Option<Rank>,
    pub errors: Vec<TraceError>,
}

/// The sums of each kind of burst, by the key that `group` gives.
fn sums<K: Ord>(end: &FinishedTrace, group: impl Fn(u32, GpuRef) -> K) -> BTreeMap<K, Kinds> {
    let mut all = BTreeMap::<K, Kinds>::new();
    for ((pid, gpu_ref, kind), lane) in &end.bursts.lanes {
        all.entry(group(*pid, *gpu_ref))
            .or_default()
            .entry(*kind)
            .or_default()
            .absorb(&total(lane));
    }
    all
}

/// `None` if there are only records.
fn calls(kinds: &Kinds, kind: SpanKind) -> Option<Burst> {
    let is_probed = [SpanKind::Launch, SpanKind::Copy, SpanKind::Wait, SpanKind::Load]
        .iter()
        .any(|kind| kinds.contains_key(kind));
    is_probed.then(|| kinds.get(&kind).cloned().unwrap_or_default())
}

fn waited_ns(kinds: &Kinds) -> Option<u64> {
    calls(kinds, SpanKind::Wait)
        .filter(|waits| waits.timed == waits.count)
        .map(|waits| waits.busy_ns)
}

impl TraceAnalysis {
    pub(super) fn of(end: &FinishedTrace) -> Self {
        let gpu = |pid, gpu_ref| end.info.gpu(pid, gpu_ref, &end.names).unwrap_or(UNKNOWN);
        let devices = sums(end, gpu).into_iter().map(|(uuid, kinds)| {
            let (all, count) =
                (total(kinds.values()), |kind| calls(&kinds, kind).map(|sum| sum.count));
            let on_device =
                total(kinds.iter().filter(|(kind, _)| kind.is_on_device()).map(|(_, sum)| sum));
            DeviceTime {
                uuid: uuid.to_owned(),
                active_seconds: seconds(all.end_ns - all.start_ns),
                launches: count(SpanKind::Launch),
                copies: count(SpanKind::Copy),
                wait_seconds: waited_ns(&kinds).map(seconds),
                gpu_seconds: (on_device.count > 0).then(|| seconds(on_device.busy_ns)),
            }
        });

        let mut transfers = BTreeMap::<_, (u64, u64)>::new();
        for (route, (calls, bytes)) in &end.bursts.copies {
            let own = gpu(route.pid, route.gpu_ref);
            let end = |ordinal: Option<u8>| {
                ordinal.map_or(UNKNOWN, |_| gpu(route.pid, GpuRef::Ordinal(ordinal)))
            };
            let sum = transfers
                .entry(match route.direction {
                    direction::HOST_TO_DEVICE => ["host", own],
                    direction::DEVICE_TO_HOST => [own, "host"],
                    direction::DEVICE_TO_DEVICE => [own, own],
                    direction::HOST_TO_HOST => ["host", "host"],
                    _ => route.ends.map(end),
                })
                .or_default();
            *sum = (sum.0 + calls, sum.1.saturating_add(*bytes));
        }
        let transfers = transfers.into_iter().map(|([from, to], (calls, bytes))| Transfer {
            from: from.into(),
            to: to.into(),
            calls,
            bytes,
        });

        let errors = end.bursts.errors.iter().map(|((pid, api, error), count)| TraceError {
            pid: *pid,
            api: end.names[*api as usize].to_string(),
            error: end.names[*error as usize].to_string(),
            count: *count,
        });
        let ranks = ranks(end);
        Self {
            devices: devices.collect(),
            transfers: transfers.collect(),
            slowest_rank: ranks
                .first()
                .filter(|_| ranks.len() > 1 && ranks.iter().all(|rank| rank.busy_seconds.is_some()))
                .cloned(),
            ranks,
            errors: errors.collect(),
        }
    }
}

/// Threads wait at the same time, and one that only waits holds nothing up.
fn longest_wait_ns(end: &FinishedTrace, pid: u32) -> u64 {
    let threads = end
        .bursts
        .threads
        .range((pid, 0)..=(pid, u32::MAX))
        .map(|(_, thread)| (thread.submits, thread.wait_ns));
    threads.max().unwrap_or_default().1
}

/// A process that was active only briefly is no rank of the job.
fn ranks(end: &FinishedTrace) -> Vec<Rank> {
    let mut processes = sums(end, |pid, _| pid);
    let active_ns = |kinds: &Kinds| total(kinds.values()).end_ns - total(kinds.values()).start_ns;
    let longest_ns = processes.values().map(active_ns).max().unwrap_or(0);
    processes.retain(|_, kinds| active_ns(kinds) >= longest_ns / 4);
    let start_ns = total(processes.values().flat_map(BTreeMap::values)).start_ns;
    let rank = |(pid, kinds): (u32, Kinds)| {
        let (process, all) =
            (end.info.processes.get(&pid).cloned().unwrap_or_default(), total(kinds.values()));
        let wait_ns = waited_ns(&kinds).map(|_| longest_wait_ns(end, pid));
        Rank {
            pid,
            workload: process.workload.title(),
            comm: process.comm,
            wait_seconds: wait_ns.map(seconds),
            busy_seconds: wait_ns
                .map(|wait_ns| seconds((all.end_ns - start_ns).saturating_sub(wait_ns))),
            is_in_a_call: all.is_unfinished,
        }
    };
    let mut ranks: Vec<_> = processes.into_iter().map(rank).collect();
    ranks.sort_by(|a, b| b.busy_seconds.unwrap_or(-1.0).total_cmp(&a.busy_seconds.unwrap_or(-1.0)));
    ranks
}
