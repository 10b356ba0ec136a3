//! The metric store: the counters of processes and workloads, and the limits on their series.

pub mod counting;
mod kernel_slots;
mod label_values;
pub mod process_series;
mod records;
mod retention;
pub mod workload;
pub mod workload_table;

use warpwatch_model::ledger::{Counters, Ledger, ProcessLabels, ProcessSeries};

use self::process_series::ProcessSeriesTable;
use self::workload_table::WorkloadTable;
use crate::config::Limits;

pub struct MetricStore {
    pub limits: Limits,
    pub processes: ProcessSeriesTable,
    pub workloads: WorkloadTable,
}

impl MetricStore {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            processes: ProcessSeriesTable::default(),
            workloads: WorkloadTable::new(limits),
        }
    }

    /// A copy of every counter. Processes without series of their own get one for each workload
    /// and GPU, which is exported as `pid="other"`.
    pub fn ledger(&self) -> Ledger {
        let mut workloads: Vec<_> = self.workloads.totals().cloned().collect();
        workloads.sort_by(|a, b| a.labels.cmp(&b.labels));
        let mut processes: Vec<_> = self.processes.iter().cloned().collect();
        for totals in &workloads {
            for on_gpu in &totals.by_gpu {
                let Some(counters) = &on_gpu.without_process_series else { continue };
                processes.push(ProcessSeries {
                    labels: ProcessLabels::overflow(totals.labels.clone(), on_gpu.uuid.clone()),
                    created_at: on_gpu.created_at,
                    counters: Counters::clone(counters),
                });
            }
        }
        processes.sort_by(|a, b| a.labels.cmp(&b.labels));
        Ledger { processes, workloads }
    }
}
