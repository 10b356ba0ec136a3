//! Makes a row of the table of jobs from a job or from one of its processes.

use warpwatch_model::overview::{FindingMark, HoldUp, LiveJobRow, ProcessRow, ProcessState};

use super::monitor::{OverviewMonitor, ProcessRates};

#[derive(Clone, Copy, PartialEq)]
pub enum RowKind {
    /// A job of one process, which has nothing to open into.
    SoleProcess,
    ClosedJob,
    OpenJob,
    /// One process of the open job above it.
    Member,
}

/// A figure is `None` if it is not known.
pub struct TableRow<'a> {
    pub kind: RowKind,
    pub job: &'a LiveJobRow,
    /// This is `None` in the row of a job that has several.
    pub process: Option<&'a ProcessRow>,
    pub name: String,
    pub user: Option<&'a str>,
    pub devices: &'a [String],
    pub state: ProcessState,
    pub state_seconds: Option<f64>,
    pub finding: Option<&'a FindingMark>,
    pub holds_up: Option<HoldUp>,
    pub step_seconds: Option<f64>,
    pub data_wait_ratio: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub memory_growth: Option<f64>,
    pub error_count: Option<u64>,
    pub launches_per_second: Option<f64>,
    pub copied_bytes_per_second: Option<f64>,
    pub wait_ratio: Option<f64>,
    pub rates_are_estimates: bool,
}

impl<'a> TableRow<'a> {
    pub fn of_job(job: &'a LiveJobRow, monitor: &'a OverviewMonitor, is_open: bool) -> Self {
        let members: Vec<_> = monitor.processes_of(job).collect();
        let rates = || members.iter().map(|process| monitor.rates(process));
        let sum = |pick: fn(&ProcessRates) -> _| rates().filter_map(pick).reduce(|a: f64, b| a + b);
        let waits = rates().filter(|rates| rates.wait_ratio.is_some()).count();
        let (kind, process) = match members[..] {
            [only] => (RowKind::SoleProcess, Some(only)),
            _ if is_open => (RowKind::OpenJob, None),
            _ => (RowKind::ClosedJob, None),
        };
        Self {
            kind,
            job,
            process,
            name: match process.and_then(|process| process.rank) {
                Some(rank) => format!("{} rank {rank}", job.name),
                None => job.name.clone(),
            },
            user: job.user.as_deref(),
            devices: &job.devices,
            state: job.state,
            state_seconds: job.state_seconds,
            finding: job.worst_finding.as_ref(),
            holds_up: process.and_then(|process| process.holds_up),
            step_seconds: job.step_seconds,
            data_wait_ratio: job.data_wait_ratio,
            memory_bytes: job.memory_bytes,
            memory_growth: job.memory_growth_bytes_per_second,
            error_count: job.error_count,
            launches_per_second: sum(|rates| rates.launches_per_second),
            copied_bytes_per_second: sum(|rates| rates.copied_bytes_per_second),
            wait_ratio: sum(|rates| rates.wait_ratio).map(|sum| sum / waits as f64),
            rates_are_estimates: rates().any(|rates| rates.are_estimates),
        }
    }

    pub fn of_member(job: &'a LiveJobRow, process: &'a ProcessRow, rates: &ProcessRates) -> Self {
        Self {
            kind: RowKind::Member,
            job,
            process: Some(process),
            name: match process.rank {
                Some(rank) => format!("rank {rank}"),
                None => format!("{} {}", process.comm, process.pid),
            },
            user: process.user.as_deref(),
            devices: &process.devices,
            state: process.state,
            state_seconds: process.state_seconds,
            finding: process.worst_finding.as_ref(),
            holds_up: process.holds_up,
            step_seconds: process.step_seconds,
            data_wait_ratio: process.data_wait_ratio,
            memory_bytes: process.memory_bytes(),
            memory_growth: process.memory_growth_bytes_per_second,
            error_count: process.error_count,
            launches_per_second: rates.launches_per_second,
            copied_bytes_per_second: rates.copied_bytes_per_second,
            wait_ratio: rates.wait_ratio,
            rates_are_estimates: rates.are_estimates,
        }
    }

    /// `filter` is in lower case.
    pub fn matches(&self, filter: &str) -> bool {
        let has = |text: &str| text.to_lowercase().contains(filter);
        let is_in_process = |process: &ProcessRow| {
            has(&process.pid.to_string())
                || has(&process.comm)
                || process.labels.values().any(|value| has(value))
        };
        filter.is_empty()
            || has(&self.name)
            || has(self.state.name())
            || self.user.is_some_and(has)
            || self.devices.iter().any(|device| has(device))
            || self.process.is_some_and(is_in_process)
    }
}
