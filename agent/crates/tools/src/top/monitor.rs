//! Keeps the agent's latest overview, and works out rates and histories from successive ones.

use std::collections::{HashMap, VecDeque};

use serde::Serialize;
use serde_json::Value;
use warpwatch_model::finding::Severity;
use warpwatch_model::overview::{FindingMark, FindingRow, LiveJobRow, Overview, ProcessRow};

const HISTORY_LENGTH: usize = 300;

/// One value for each overview, the oldest first. `None` is a value that was not known.
pub type ValueHistory = VecDeque<Option<f64>>;

/// One process's rates between the last two overviews.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ProcessRates {
    pub launches_per_second: Option<f64>,
    pub copied_bytes_per_second: Option<f64>,
    pub wait_ratio: Option<f64>,
    /// Whether `--overhead-budget` made the launches and copies estimates.
    #[serde(skip)]
    pub are_estimates: bool,
    /// Launches a second, by the kernel's name.
    #[serde(skip)]
    pub kernels: HashMap<String, f64>,
    /// The history of `launches_per_second`.
    #[serde(skip)]
    pub history: ValueHistory,
}

/// Both histories hold ratios from 0 to 1.
#[derive(Default)]
pub struct DeviceHistory {
    pub utilization: ValueHistory,
    pub memory: ValueHistory,
}

#[derive(Serialize)]
struct OverviewWithRates<'a> {
    #[serde(flatten)]
    overview: &'a Overview,
    /// In a `Value`, this replaces the overview's own list, since the later key wins.
    processes: Vec<ProcessWithRates<'a>>,
}

#[derive(Serialize)]
struct ProcessWithRates<'a> {
    #[serde(flatten)]
    process: &'a ProcessRow,
    rates: &'a ProcessRates,
}

#[derive(Default)]
pub struct OverviewMonitor {
    pub overview: Overview,
    /// The index of each process's row, by its pid.
    process_indexes: HashMap<u32, usize>,
    /// The key is the pid.
    rates: HashMap<u32, ProcessRates>,
    /// These empty rates stand in for a process that has been seen only once.
    no_rates: ProcessRates,
    /// The key is the device's name.
    pub devices: HashMap<String, DeviceHistory>,
    /// Why the overview is out of date, if it is.
    pub failure: Option<String>,
}

fn push_value(history: &mut ValueHistory, value: Option<f64>) {
    history.drain(..history.len().saturating_sub(HISTORY_LENGTH - 1));
    history.push_back(value);
}

impl OverviewMonitor {
    pub fn update(&mut self, now: Overview) {
        let seconds = now.timestamp_seconds - self.overview.timestamp_seconds;
        // A counter that fell belongs to an agent that has restarted.
        let rate = |before: Option<f64>, now: Option<f64>| {
            Some((now? - before?) / seconds).filter(|rate| *rate >= 0.0 && rate.is_finite())
        };
        let earlier: HashMap<_, _> =
            self.overview.processes.iter().map(|row| ((row.pid, &row.comm), row)).collect();
        let mut old_rates = std::mem::take(&mut self.rates);
        for process in &now.processes {
            let Some(before) = earlier.get(&(process.pid, &process.comm)) else { continue };
            let launches = |row: &ProcessRow| row.launches.map(|count| count as f64);
            let kernels = process.kernels.iter().filter_map(|kernel| {
                let before = before.kernels.iter().find(|before| before.name == kernel.name)?;
                Some((
                    kernel.name.clone(),
                    rate(Some(before.launches as f64), Some(kernel.launches as f64))?,
                ))
            });
            let mut rates = ProcessRates {
                launches_per_second: rate(launches(before), launches(process)),
                copied_bytes_per_second: rate(before.copied_bytes, process.copied_bytes),
                wait_ratio: rate(before.wait_seconds, process.wait_seconds)
                    .map(|ratio| ratio.min(1.0)),
                are_estimates: process.sampled_seconds > before.sampled_seconds,
                kernels: kernels.collect(),
                history: old_rates.remove(&process.pid).unwrap_or_default().history,
            };
            push_value(&mut rates.history, rates.launches_per_second);
            self.rates.insert(process.pid, rates);
        }
        self.devices.retain(|name, _| now.devices.iter().any(|device| device.name == *name));
        for device in &now.devices {
            let DeviceHistory { utilization, memory } =
                self.devices.entry(device.name.clone()).or_default();
            push_value(utilization, device.utilization_ratio);
            push_value(
                memory,
                device
                    .memory_used_bytes
                    .zip(device.memory_total_bytes)
                    .map(|(used, total)| used / total),
            );
        }
        self.process_indexes = now.processes.iter().map(|row| row.pid).zip(0..).collect();
        self.overview = now;
    }

    pub fn finding(&self, key: &str) -> Option<&FindingRow> {
        self.overview.findings.iter().find(|row| row.key == key)
    }

    pub fn process(&self, pid: u32) -> Option<&ProcessRow> {
        self.process_indexes.get(&pid).map(|index| &self.overview.processes[*index])
    }

    pub fn processes_of(&self, job: &LiveJobRow) -> impl Iterator<Item = &ProcessRow> {
        job.pids.iter().filter_map(|pid| self.process(*pid))
    }

    /// The worst warning or critical finding about one of the process's devices.
    pub fn device_finding(&self, process: &ProcessRow) -> Option<&FindingMark> {
        let devices =
            self.overview.devices.iter().filter(|row| process.devices.contains(&row.name));
        let marks = devices.filter_map(|row| row.worst_finding.as_ref());
        marks.filter(|mark| mark.severity >= Severity::Warning).max_by_key(|mark| mark.severity)
    }

    pub fn rates(&self, process: &ProcessRow) -> &ProcessRates {
        self.rates.get(&process.pid).unwrap_or(&self.no_rates)
    }

    pub fn to_json(&self) -> serde_json::Result<Value> {
        let with_rates = |process| ProcessWithRates { process, rates: self.rates(process) };
        let processes = self.overview.processes.iter().map(with_rates).collect();
        serde_json::to_value(OverviewWithRates { overview: &self.overview, processes })
    }
}
