//! Makes the overview's row for each live process, from its gauges and counters on all devices.

use std::collections::BTreeMap;
use std::time::Duration;

use warpwatch_model::cuda::{self, MemoryKind};
use warpwatch_model::ledger::{Counters, ProcessLabels, ProcessSeries};
use warpwatch_model::overview::{ErrorRow, KernelRow, ProcessRow, ProcessState};
use warpwatch_model::snapshot::{ProcessGauges, Snapshot};
use warpwatch_model::units::seconds;

use super::caveats;

const MAX_KERNELS_LISTED: usize = 32;

/// What a snapshot has about one process, across its devices.
#[derive(Default)]
struct ProcessData<'a> {
    device_uuids: Vec<&'a str>,
    gauges: Vec<&'a ProcessGauges>,
    series: Vec<&'a ProcessSeries>,
}

impl<'a> ProcessData<'a> {
    /// Its counters under its present labels, and under those that it had before.
    fn counters(&self) -> Vec<&'a Counters> {
        // A process that is not counted now must not seem to stand still at its earlier counts.
        if self.series.is_empty() && self.may_lack_counts() {
            return Vec::new();
        }
        let earlier = self.gauges.iter().flat_map(|row| &row.earlier_series).map(|kept| &**kept);
        let earlier =
            earlier.filter(|kept| !self.series.iter().any(|own| own.is_same_series(kept)));
        self.series.iter().copied().chain(earlier).map(|series| &series.counters).collect()
    }

    fn may_lack_counts(&self) -> bool {
        self.gauges.iter().any(|row| row.may_lack_counts)
    }
}

/// Only live processes have gauges, so a process that has only counters gets no row.
pub fn process_rows(snapshot: &Snapshot) -> Vec<ProcessRow> {
    let without_gpu = |labels: &ProcessLabels| ProcessLabels { uuid: None, ..labels.clone() };
    let mut processes = BTreeMap::<_, ProcessData>::new();
    for (labels, gauges) in snapshot.gauges.iter().chain(&snapshot.npu_gauges) {
        let process = processes.entry(without_gpu(labels)).or_default();
        process.device_uuids.extend(labels.uuid.as_deref());
        process.gauges.push(gauges);
    }
    for series in &snapshot.ledger.processes {
        if let Some(process) = processes.get_mut(&without_gpu(&series.labels)) {
            process.series.push(series);
        }
    }
    let device_titles: BTreeMap<_, _> = snapshot
        .devices
        .iter()
        .filter_map(|device| Some((device.identity.uuid.as_deref()?, device.title())))
        .collect();
    let rows = processes.into_iter().filter_map(|(labels, process)| {
        let (counters, may_lack_counts) = (process.counters(), process.may_lack_counts());
        let ProcessData { device_uuids, gauges, .. } = process;
        let pid = labels.pid?;
        let judgement = snapshot.judgements.get(&pid).copied().unwrap_or_default();
        let has_age = matches!(
            judgement.state,
            ProcessState::Stuck | ProcessState::Waiting | ProcessState::Idle
        );
        let row = ProcessRow {
            pid,
            state: judgement.state,
            state_caveat: judgement.caveat.map(str::to_owned),
            state_seconds: judgement.silent_for.filter(|_| has_age).map(|age| age.as_secs_f64()),
            step_seconds: judgement.step_pace.map(|pace| pace.step_seconds),
            data_wait_ratio: judgement.step_pace.and_then(|pace| pace.data_wait_ratio()),
            memory_growth_bytes_per_second: judgement.memory_growth,
            workload: labels.workload.title(),
            labels: labels
                .workload
                .labels()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            comm: labels.comm,
            devices: device_uuids
                .iter()
                .filter_map(|uuid| device_titles.get(uuid).cloned())
                .collect(),
            ..measurements(&gauges, &counters, snapshot.taken_at)
        };
        Some(with_caveats(row, &counters, may_lack_counts, snapshot))
    });
    rows.collect()
}

/// Says how much of its errors and its kernels is known.
fn with_caveats(
    row: ProcessRow,
    counters: &[&Counters],
    may_lack_counts: bool,
    snapshot: &Snapshot,
) -> ProcessRow {
    let errors = row.errors.iter().map(|error| error.count).sum();
    let uncounted = may_lack_counts.then_some(caveats::UNCOUNTED_CALLS);
    let why_unknown = caveats::of_unknown_errors(&row, snapshot).or(uncounted);
    let lacks_results = counters.iter().any(|row| row.hits.results_seen < row.hits.calls);
    let errors_caveat = why_unknown.or(lacks_results.then_some(caveats::UNSEEN_RESULTS));
    ProcessRow {
        error_count: (errors > 0 || why_unknown.is_none()).then_some(errors),
        errors_caveat: errors_caveat.map(str::to_owned),
        kernels_caveat: caveats::of_kernels(&row).or(uncounted).map(str::to_owned),
        ..row
    }
}

/// Returns a row that has everything but the process's identity and state.
fn measurements(gauges: &[&ProcessGauges], counters: &[&Counters], now: Duration) -> ProcessRow {
    let (blocked, blocked_in) =
        gauges.iter().map(|row| (row.blocked, row.blocked_in)).max().unwrap_or_default();
    let idle =
        gauges.iter().filter_map(|row| row.last_submission).max().map(|at| now.saturating_sub(at));
    // When the table of series is full, a process can have submissions and no counters of its own.
    // Its counts are then unknown, and not zero.
    let has_counts = if idle.is_some() { !counters.is_empty() } else { blocked.is_some() };
    let waited_ns = counters.iter().map(|row| row.waits.duration_ns).fold(0, u64::saturating_add);
    let sampled_ns: u64 = counters.iter().map(|row| row.sampled_ns).sum();
    let waiting: Duration = gauges.iter().map(|row| row.waiting).sum();
    let allocated = gauges.iter().flat_map(|row| {
        [MemoryKind::Device, MemoryKind::Managed].map(|kind| row.allocated[kind as usize])
    });

    let mut errors = BTreeMap::<_, u64>::new();
    for error in counters.iter().flat_map(|row| &row.errors) {
        *errors.entry((&*error.api, error.code)).or_default() += error.count;
    }
    let error_row = |((api, code), count): ((&str, Option<i32>), u64)| ErrorRow {
        api: api.to_owned(),
        error: code.map_or("other".to_owned(), |code| cuda::DRIVER.error_name(code)),
        count,
    };
    let kernels = gauges
        .iter()
        .filter_map(|row| row.kernel_launches.as_ref())
        .flat_map(|launches| launches.top(MAX_KERNELS_LISTED));
    ProcessRow {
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
        graph_launches: has_counts.then(|| counters.iter().map(|row| row.graph_launches).sum()),
        sampled_seconds: (sampled_ns > 0).then(|| seconds(sampled_ns)),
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
        errors: errors.into_iter().map(error_row).collect(),
        ..ProcessRow::default()
    }
}
