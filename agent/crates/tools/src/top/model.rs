//! The latest overview, with rates and history.

use std::collections::{HashMap, VecDeque};

use serde::Serialize;
use serde_json::Value;
use warpwatch_model::overview::{Overview, ProcessRow};

const HISTORY: usize = 300;

pub type History = VecDeque<Option<f64>>;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Rates {
    pub launches_per_second: Option<f64>,
    pub copied_bytes_per_second: Option<f64>,
    pub wait_ratio: Option<f64>,
    /// By kernel.
    #[serde(skip)]
    pub kernels: HashMap<String, f64>,
    /// Of launches a second.
    #[serde(skip)]
    pub history: History,
}

#[derive(Default)]
pub struct Model {
    pub overview: Overview,
    rates: HashMap<u32, Rates>,
    no_rates: Rates,
    /// Utilization and memory, by the device's name.
    pub devices: HashMap<String, [History; 2]>,
    /// Why the overview is not the latest.
    pub failure: Option<String>,
}

fn remember(history: &mut History, value: Option<f64>) {
    history.drain(..history.len().saturating_sub(HISTORY - 1));
    history.push_back(value);
}

impl Model {
    pub fn update(&mut self, now: Overview) {
        let seconds = now.timestamp_seconds - self.overview.timestamp_seconds;
        // A counter that fell belongs to an agent that has restarted.
        let rate = |before: Option<f64>, now: Option<f64>| {
            Some((now? - before?) / seconds).filter(|rate| *rate >= 0.0 && rate.is_finite())
        };
        let earlier: HashMap<_, _> =
            self.overview.processes.iter().map(|one| ((one.pid, &one.comm), one)).collect();
        let mut old_rates = std::mem::take(&mut self.rates);
        for process in &now.processes {
            let Some(before) = earlier.get(&(process.pid, &process.comm)) else { continue };
            let launches = |one: &ProcessRow| one.launches.map(|count| count as f64);
            let kernels = process.kernels.iter().filter_map(|kernel| {
                let before = before.kernels.iter().find(|before| before.name == kernel.name)?;
                Some((
                    kernel.name.clone(),
                    rate(Some(before.launches as f64), Some(kernel.launches as f64))?,
                ))
            });
            let mut rates = Rates {
                launches_per_second: rate(launches(before), launches(process)),
                copied_bytes_per_second: rate(before.copied_bytes, process.copied_bytes),
                wait_ratio: rate(before.wait_seconds, process.wait_seconds)
                    .map(|ratio| ratio.min(1.0)),
                kernels: kernels.collect(),
                history: old_rates.remove(&process.pid).unwrap_or_default().history,
            };
            remember(&mut rates.history, rates.launches_per_second);
            self.rates.insert(process.pid, rates);
        }
        self.devices.retain(|name, _| now.devices.iter().any(|device| device.name == *name));
        for device in &now.devices {
            let [utilization, memory] = self.devices.entry(device.name.clone()).or_default();
            remember(utilization, device.utilization_ratio);
            remember(
                memory,
                device
                    .memory_used_bytes
                    .zip(device.memory_total_bytes)
                    .map(|(used, total)| used / total),
            );
        }
        self.overview = now;
    }

    pub fn rates(&self, process: &ProcessRow) -> &Rates {
        self.rates.get(&process.pid).unwrap_or(&self.no_rates)
    }

    pub fn to_json(&self) -> serde_json::Result<Value> {
        let mut json = serde_json::to_value(&self.overview)?;
        for (index, process) in self.overview.processes.iter().enumerate() {
            json["processes"][index]["rates"] = serde_json::to_value(self.rates(process))?;
        }
        Ok(json)
    }
}
