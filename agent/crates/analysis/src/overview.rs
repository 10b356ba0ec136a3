//! Devices and live processes, a row each: what `warpwatch top` and the live page draw. They work
//! out rates from the counters of two overviews.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use warpwatch_model::cuda::{self, MemoryKind};
use warpwatch_model::device::{Device, DeviceCondition, Figure};
use warpwatch_model::host::HostLoad;
use warpwatch_model::ledger::{Counters, ProcessLabels, ProcessSeries};
use warpwatch_model::snapshot::{ProcessGauges, Snapshot};
use warpwatch_model::units::seconds;

use crate::health::{self, HealthVerdict};

const FORMAT_VERSION: u32 = 1;
const MAX_KERNELS: usize = 32;
const WAITING_AFTER: Duration = Duration::from_millis(500);
pub const STUCK_AFTER: Duration = Duration::from_secs(10);
const IDLE_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Overview {
    pub version: u32,
    pub hostname: String,
    pub timestamp_seconds: f64,
    pub verdict: HealthVerdict,
    pub reasons: Vec<String>,
    pub host: HostLoad,
    pub devices: Vec<DeviceRow>,
    pub processes: Vec<ProcessRow>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceRow {
    /// Such as `GPU 0`.
    pub name: String,
    pub uuid: Option<String>,
    pub model: Option<String>,
    pub up: bool,
    pub utilization_ratio: Option<f64>,
    pub memory_used_bytes: Option<f64>,
    pub memory_total_bytes: Option<f64>,
    pub temperature_celsius: Option<f64>,
    pub power_watts: Option<f64>,
}

/// The most worrying first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessState {
    Stuck,
    Waiting,
    Running,
    Idle,
    #[default]
    NotTraced,
}

impl ProcessState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stuck => "stuck",
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Idle => "idle",
            Self::NotTraced => "not traced",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProcessRow {
    pub pid: u32,
    pub comm: String,
    /// Its pod, job, container or unit.
    pub workload: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// As in [`DeviceRow::name`].
    pub devices: Vec<String>,
    pub state: ProcessState,
    pub blocked_seconds: Option<f64>,
    pub blocked_in: Option<String>,
    pub idle_seconds: Option<f64>,
    pub memory_used_bytes: Option<u64>,
    pub allocated_bytes: Option<u64>,
    /// Of kernels and graphs.
    pub launches: Option<u64>,
    pub copied_bytes: Option<f64>,
    /// With the waits that have not returned.
    pub wait_seconds: Option<f64>,
    pub kernels: Vec<KernelRow>,
    pub errors: Vec<ErrorRow>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelRow {
    pub name: String,
    pub launches: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ErrorRow {
    pub api: String,
    pub error: String,
    pub count: u64,
}

pub fn overview(snapshot: &Snapshot) -> Overview {
    let processes = processes(snapshot);
    let (verdict, reasons) = health::judge(snapshot, &processes);
    let device = |(name, device): (String, &Device)| DeviceRow {
        name,
        uuid: device.identity.uuid.clone(),
        model: device.identity.model.clone(),
        up: device.condition == DeviceCondition::Up,
        utilization_ratio: device.figures.get(Figure::Utilization),
        memory_used_bytes: device.figures.get(Figure::MemoryUsed),
        memory_total_bytes: device.figures.get(Figure::MemoryTotal),
        temperature_celsius: device.figures.get(Figure::Temperature),
        power_watts: device.figures.get(Figure::Power),
    };
    Overview {
        version: FORMAT_VERSION,
        hostname: snapshot.hostname.to_string(),
        timestamp_seconds: snapshot.taken_at.as_secs_f64(),
        verdict,
        reasons,
        host: snapshot.host,
        devices: named_devices(snapshot).map(device).collect(),
        processes,
    }
}

fn named_devices(snapshot: &Snapshot) -> impl Iterator<Item = (String, &Device)> {
    snapshot.devices.iter().map(|device| (device.title(), device))
}

/// A process is live if it has gauges.
pub fn processes(snapshot: &Snapshot) -> Vec<ProcessRow> {
    let without_gpu = |labels: &ProcessLabels| ProcessLabels { uuid: None, ..labels.clone() };
    let mut parts = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    for (labels, gauges) in snapshot.gauges.iter().chain(&snapshot.npu_gauges) {
        parts.entry(without_gpu(labels)).or_default().0.push((labels.uuid.as_deref(), gauges));
    }
    for ProcessSeries { labels, counters, .. } in &snapshot.ledger.processes {
        parts.entry(without_gpu(labels)).and_modify(|(_, all)| all.push(counters));
    }
    let names: BTreeMap<_, _> = named_devices(snapshot)
        .filter_map(|(name, one)| Some((one.identity.uuid.as_deref()?, name)))
        .collect();
    let rows = parts.into_iter().filter_map(|(labels, (gauges, counters))| {
        let (uuids, gauges): (Vec<_>, Vec<_>) = gauges.into_iter().unzip();
        Some(ProcessRow {
            pid: labels.pid?,
            workload: labels.workload.title(),
            labels: labels
                .workload
                .labels()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            comm: labels.comm,
            devices: uuids.iter().filter_map(|uuid| names.get((*uuid)?).cloned()).collect(),
            ..figures(&gauges, &counters, snapshot.taken_at)
        })
    });
    rows.collect()
}

fn figures(gauges: &[&ProcessGauges], counters: &[&Counters], now: Duration) -> ProcessRow {
    let (blocked, blocked_in) =
        gauges.iter().map(|row| (row.blocked, row.blocked_in)).max().unwrap_or_default();
    let idle =
        gauges.iter().filter_map(|row| row.last_submission).max().map(|at| now.saturating_sub(at));
    let state = match (blocked, idle) {
        (None, None) => ProcessState::NotTraced,
        (Some(blocked), _)
            if blocked >= STUCK_AFTER && idle.is_none_or(|idle| idle >= STUCK_AFTER) =>
        {
            ProcessState::Stuck
        }
        (Some(blocked), _)
            if blocked >= WAITING_AFTER && idle.is_none_or(|idle| idle >= WAITING_AFTER) =>
        {
            ProcessState::Waiting
        }
        (_, Some(idle)) if idle < IDLE_AFTER => ProcessState::Running,
        _ => ProcessState::Idle,
    };
    // A process that found the series table full has submissions and no counters of its own.
    let has_counts = state != ProcessState::NotTraced && (idle.is_none() || !counters.is_empty());
    let waited_ns = counters.iter().map(|row| row.waits.duration_ns).fold(0, u64::saturating_add);
    let waiting: Duration = gauges.iter().map(|row| row.waiting).sum();
    let allocated = gauges.iter().flat_map(|row| {
        [MemoryKind::Device, MemoryKind::Managed].map(|kind| row.allocated[kind as usize])
    });

    let mut errors = BTreeMap::<_, u64>::new();
    for kind in counters.iter().flat_map(|row| &row.errors) {
        *errors.entry((&*kind.api, kind.code)).or_default() += kind.count;
    }
    let failure = |((api, code), count): ((&str, Option<i32>), u64)| ErrorRow {
        api: api.to_owned(),
        error: code.map_or("other".to_owned(), cuda::error_name),
        count,
    };
    let kernels =
        gauges.iter().filter_map(|row| row.launched.as_ref()).flat_map(|all| all.top(MAX_KERNELS));
    ProcessRow {
        state,
        blocked_seconds: blocked.map(|age| age.as_secs_f64()),
        blocked_in: blocked_in.map(str::to_owned),
        idle_seconds: idle.map(|age| age.as_secs_f64()),
        memory_used_bytes: gauges
            .iter()
            .flat_map(|row| row.memory_used_bytes.values().copied())
            .reduce(u64::saturating_add),
        allocated_bytes: allocated
            .flatten()
            .map(|kind| kind.live_bytes)
            .reduce(u64::saturating_add),
        launches: has_counts
            .then(|| counters.iter().map(|row| row.launches + row.graph_launches).sum()),
        copied_bytes: has_counts.then(|| {
            counters.iter().flat_map(|row| &row.copies).map(|copies| copies.bytes).sum::<u128>()
                as f64
        }),
        wait_seconds: blocked
            .filter(|_| has_counts)
            .map(|_| seconds(waited_ns) + waiting.as_secs_f64()),
        kernels: kernels
            .map(|(name, launches)| KernelRow { name: name.to_owned(), launches })
            .collect(),
        errors: errors.into_iter().map(failure).collect(),
        ..ProcessRow::default()
    }
}
