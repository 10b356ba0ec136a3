//! Makes a row of the table of jobs from a job or from one of its processes.

use warpwatch_model::overview::{FindingMark, HoldUp, LiveJobRow, ProcessRow, ProcessState};

use super::colours;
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

/// Which of a job's sums lack the share of a process, and so are only lower bounds.
#[derive(Default)]
pub struct PartialSums {
    pub memory: bool,
    pub errors: bool,
    pub launches: bool,
    pub copies: bool,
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
    pub device_finding: Option<&'a FindingMark>,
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
    pub partial: PartialSums,
}

impl<'a> TableRow<'a> {
    pub fn of_job(job: &'a LiveJobRow, monitor: &'a OverviewMonitor, is_open: bool) -> Self {
        let members: Vec<_> = monitor.processes_of(job).collect();
        let rates = || members.iter().map(|process| monitor.rates(process));
        let sum = |pick: fn(&ProcessRates) -> _| rates().filter_map(pick).reduce(|a: f64, b| a + b);
        let waits = rates().filter(|rates| rates.wait_ratio.is_some()).count();
        let known_memory = members.iter().filter_map(|process| process.memory_bytes());
        let partial = PartialSums {
            memory: job.memory_bytes.is_none(),
            errors: members.iter().any(|process| process.error_count.is_none()),
            launches: rates().any(|rates| rates.launches_per_second.is_none()),
            copies: rates().any(|rates| rates.copied_bytes_per_second.is_none()),
        };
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
            device_finding: job.device_finding.as_ref(),
            holds_up: process.and_then(|process| process.holds_up),
            step_seconds: job.step_seconds,
            data_wait_ratio: job.data_wait_ratio,
            memory_bytes: job.memory_bytes.or(known_memory.reduce(u64::saturating_add)),
            memory_growth: job.memory_growth_bytes_per_second,
            error_count: job.error_count,
            launches_per_second: sum(|rates| rates.launches_per_second),
            copied_bytes_per_second: sum(|rates| rates.copied_bytes_per_second),
            wait_ratio: sum(|rates| rates.wait_ratio).map(|sum| sum / waits as f64),
            rates_are_estimates: rates().any(|rates| rates.are_estimates),
            partial,
        }
    }

    pub fn of_member(
        job: &'a LiveJobRow,
        process: &'a ProcessRow,
        monitor: &'a OverviewMonitor,
    ) -> Self {
        let rates = monitor.rates(process);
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
            device_finding: monitor.device_finding(process),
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
            partial: PartialSums::default(),
        }
    }

    /// The worse of its own finding and its device's.
    pub fn worst_finding(&self) -> Option<&'a FindingMark> {
        colours::worse(self.finding, self.device_finding)
    }
}
