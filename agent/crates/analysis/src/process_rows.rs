//! Makes one row of each live process, with its state, from its gauges and counters on all GPUs.

use std::collections::BTreeMap;
use std::time::Duration;

use warpwatch_model::cuda::{self, MemoryKind};
use warpwatch_model::ledger::{Counters, ProcessLabels, ProcessSeries};
use warpwatch_model::overview::{ErrorRow, KernelRow, ProcessRow, ProcessState};
use warpwatch_model::snapshot::{ProcessGauges, Snapshot};
use warpwatch_model::units::seconds;

const MAX_KERNELS: usize = 32;
const WAITING_AFTER: Duration = Duration::from_millis(500);
pub const STUCK_AFTER: Duration = Duration::from_secs(10);
const IDLE_AFTER: Duration = Duration::from_secs(5);

/// A process is live if it has gauges.
pub fn process_rows(snapshot: &Snapshot) -> Vec<ProcessRow> {
    let without_gpu = |labels: &ProcessLabels| ProcessLabels { uuid: None, ..labels.clone() };
    let mut parts = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    for (labels, gauges) in snapshot.gauges.iter().chain(&snapshot.npu_gauges) {
        parts.entry(without_gpu(labels)).or_default().0.push((labels.uuid.as_deref(), gauges));
    }
    for ProcessSeries { labels, counters, .. } in &snapshot.ledger.processes {
        parts.entry(without_gpu(labels)).and_modify(|(_, all)| all.push(counters));
    }
    let names: BTreeMap<_, _> = snapshot
        .devices
        .iter()
        .filter_map(|device| Some((device.identity.uuid.as_deref()?, device.title())))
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
        error: code.map_or("other".to_owned(), |code| cuda::DRIVER.error_name(code)),
        count,
    };
    let kernels = gauges
        .iter()
        .filter_map(|row| row.kernel_launches.as_ref())
        .flat_map(|all| all.top(MAX_KERNELS));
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
