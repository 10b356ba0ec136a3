//! What a trace comes to on this host.

use std::collections::BTreeMap;

use agent_common::event::direction;
use serde::{Deserialize, Serialize};

use super::spans::total;
use crate::capture::{Kind, Place};
use crate::engine::recorder::{Burst, TraceEnd};
use crate::units::seconds;

const UNKNOWN: &str = "unknown";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceTime {
    pub uuid: String,
    /// From its first call to the end of its last.
    pub active_seconds: f64,
    pub launches: u64,
    pub copies: u64,
    /// Host-side.
    pub wait_seconds: f64,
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
    pub wait_seconds: f64,
    /// From the first rank's first call to this one's last, without its waits.
    pub busy_seconds: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub pid: u32,
    /// The call, or a record's name.
    pub api: String,
    pub error: String,
    pub count: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Analysis {
    pub devices: Vec<DeviceTime>,
    pub transfers: Vec<Transfer>,
    /// The busiest first.
    pub ranks: Vec<Rank>,
    /// The one that the others wait for. It takes two to have one.
    pub slowest_rank: Option<Rank>,
    pub errors: Vec<Failure>,
}

/// The sums of each kind of burst, by the key that `group` gives.
fn sums<K: Ord>(
    end: &TraceEnd,
    group: impl Fn(u32, Place) -> K,
) -> BTreeMap<K, BTreeMap<Kind, Burst>> {
    let mut all = BTreeMap::<K, BTreeMap<Kind, Burst>>::new();
    for ((pid, place, kind), lane) in &end.bursts.lanes {
        all.entry(group(*pid, *place)).or_default().entry(*kind).or_default().absorb(&total(lane));
    }
    all
}

fn waited_ns(kinds: &BTreeMap<Kind, Burst>) -> u64 {
    kinds.get(&Kind::Wait).map_or(0, |waits| waits.busy_ns)
}

impl Analysis {
    pub(super) fn of(end: &TraceEnd) -> Self {
        let gpu = |pid, place| end.setting.gpu(pid, place, &end.names).unwrap_or(UNKNOWN);
        let devices = sums(end, gpu).into_iter().map(|(uuid, kinds)| {
            let (all, count) =
                (total(kinds.values()), |kind| kinds.get(&kind).map_or(0, |sum| sum.count));
            let on_device =
                total(kinds.iter().filter(|(kind, _)| kind.is_on_device()).map(|(_, sum)| sum));
            DeviceTime {
                uuid: uuid.to_owned(),
                active_seconds: seconds(all.end_ns - all.start_ns),
                launches: count(Kind::Launch),
                copies: count(Kind::Copy),
                wait_seconds: seconds(waited_ns(&kinds)),
                gpu_seconds: (on_device.count > 0).then(|| seconds(on_device.busy_ns)),
            }
        });

        let mut transfers = BTreeMap::<_, (u64, u64)>::new();
        for (trade, (calls, bytes)) in &end.bursts.trades {
            let own = gpu(trade.pid, trade.place);
            let end = |ordinal: Option<u8>| {
                ordinal.map_or(UNKNOWN, |_| gpu(trade.pid, Place::Ordinal(ordinal)))
            };
            let sum = transfers
                .entry(match trade.direction {
                    direction::HOST_TO_DEVICE => ["host", own],
                    direction::DEVICE_TO_HOST => [own, "host"],
                    direction::DEVICE_TO_DEVICE => [own, own],
                    direction::HOST_TO_HOST => ["host", "host"],
                    _ => trade.ends.map(end),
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

        let errors = end.bursts.errors.iter().map(|((pid, api, error), count)| Failure {
            pid: *pid,
            api: end.names[*api as usize].to_string(),
            error: end.names[*error as usize].to_string(),
            count: *count,
        });
        let ranks = ranks(end);
        Self {
            devices: devices.collect(),
            transfers: transfers.collect(),
            slowest_rank: ranks.first().filter(|_| ranks.len() > 1).cloned(),
            ranks,
            errors: errors.collect(),
        }
    }
}

fn ranks(end: &TraceEnd) -> Vec<Rank> {
    let mut processes = sums(end, |pid, _| pid);
    processes.retain(|_, kinds| {
        kinds.contains_key(&Kind::Launch) || kinds.contains_key(&Kind::GpuKernel)
    });
    let start_ns = total(processes.values().flat_map(BTreeMap::values)).start_ns;
    let rank = |(pid, kinds): (u32, BTreeMap<Kind, Burst>)| {
        let process = end.setting.processes.get(&pid).cloned().unwrap_or_default();
        let elapsed_ns = total(kinds.values()).end_ns - start_ns;
        Rank {
            pid,
            workload: process.workload.title(),
            comm: process.comm,
            wait_seconds: seconds(waited_ns(&kinds)),
            busy_seconds: seconds(elapsed_ns.saturating_sub(waited_ns(&kinds))),
        }
    };
    let mut ranks: Vec<_> = processes.into_iter().map(rank).collect();
    ranks.sort_by(|a, b| b.busy_seconds.total_cmp(&a.busy_seconds));
    ranks
}
