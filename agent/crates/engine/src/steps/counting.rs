//! Adds a process's steps to its series and its workload's.

use super::process_ranges::StepChange;
use crate::processes::open_series::SeriesKey;
use crate::processes::process::TracedProcess;
use crate::shared::SharedState;

impl TracedProcess {
    pub fn count_steps(&mut self, change: StepChange, shared: &mut SharedState) {
        let first_device = self.activity.last_submissions.first().and_then(|(device, _)| *device);
        let first_gpu = self.gpu(first_device);
        let choice = self.ranges.as_mut().map(|ranges| *ranges.series_gpu.get_or_insert(first_gpu));
        let key = SeriesKey { comm: self.identity.comm, gpu: choice.unwrap_or(first_gpu) };
        let series = self.series.find(key).or_else(|| self.open_series(key, shared));

        let SharedState { store, gpus, clock, .. } = shared;
        let workload = store.workloads.get(self.series.workload);
        workload.active_at = clock.now;
        if let StepChange::Stepped(Some(duration)) = change {
            workload.totals.step_durations.record(1, duration.as_nanos() as u64);
        }
        let own = series.and_then(|id| store.processes.counters(id));
        let has_own_series = own.is_some();
        let counters = own.unwrap_or_else(|| {
            let index = workload.index_of_gpu(key.gpu, gpus, *clock);
            workload.totals.by_gpu[index].without_process_series.get_or_insert_default()
        });
        let counters = &mut counters.steps;
        match change {
            StepChange::Stepped(_) => counters.steps += 1,
            StepChange::Waited(time) => {
                *counters.data_wait_ns.get_or_insert(0) += time.as_nanos() as u64
            }
            StepChange::Unseen { time, is_withdrawn } => {
                counters.unseen_ns += time.as_nanos() as u64;
                counters.is_withdrawn = is_withdrawn && has_own_series;
            }
        }
    }
}
