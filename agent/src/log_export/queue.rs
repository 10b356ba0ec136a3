//! The bounded queue of log events, between the engine's thread and the one that sends them.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use warpwatch_export::otlp::LogEvent;
use warpwatch_model::losses::Loss;
use warpwatch_model::messages::Output;
use warpwatch_runtime::collector::Mailbox;
use warpwatch_runtime::sys;

#[derive(Default)]
pub(super) struct QueueState {
    pub waiting: VecDeque<LogEvent>,
    /// The events that are waiting or being sent.
    pub unfinished: usize,
    /// The events that found no room, and have not been reported yet.
    pub dropped: u64,
    /// Whether the agent is stopping, so that nothing should wait for its time.
    pub is_flushing: bool,
    last_job_batch: u64,
}

#[derive(Clone)]
pub struct LogQueue {
    shared: Arc<(Mutex<QueueState>, Condvar)>,
    capacity: usize,
}

impl LogQueue {
    pub(super) fn new(capacity: usize) -> Self {
        Self { shared: Arc::default(), capacity }
    }

    pub(super) fn change<T>(&self, change: impl FnOnce(&mut QueueState) -> T) -> T {
        let outcome = change(&mut sys::lock(&self.shared.0));
        self.shared.1.notify_all();
        outcome
    }

    pub(super) fn wait_until(
        &self,
        limit: Duration,
        is_met: impl Fn(&QueueState) -> bool,
    ) -> MutexGuard<'_, QueueState> {
        let (state, changed) = &*self.shared;
        let waited = changed.wait_timeout_while(sys::lock(state), limit, |state| !is_met(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Waits until all up to this batch of jobs has been sent, or the time is up.
    pub fn flush(&self, job_batch: u64, limit: Duration) {
        self.change(|state| state.is_flushing = true);
        let is_done =
            |state: &QueueState| state.last_job_batch >= job_batch && state.unfinished == 0;
        let left = self.wait_until(limit, is_done).unfinished;
        if left > 0 {
            log::warn!("{left} finished jobs and incidents have not been exported as OTLP logs");
        }
    }

    fn add(&self, state: &mut QueueState, event: impl FnOnce() -> LogEvent) {
        if state.waiting.len() < self.capacity {
            state.waiting.push_back(event());
            state.unfinished += 1;
        } else {
            state.dropped += 1;
        }
    }
}

/// A full queue is no loss of the agent's own figures, so it has the exporter's own counter.
impl Mailbox for LogQueue {
    fn offer(&self, output: &Output) -> Result<(), Loss> {
        match output {
            Output::Jobs(batch) => self.change(|state| {
                for job in batch.records.iter().filter(|job| job.is_final) {
                    self.add(state, || LogEvent::JobEnded(Box::new(job.clone())));
                }
                state.last_job_batch = batch.sequence;
            }),
            Output::Incident(update) if update.is_announcement => self.change(|state| {
                self.add(state, || LogEvent::Incident(Box::new(update.incident.clone())));
            }),
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use warpwatch_model::incident::IncidentUpdate;
    use warpwatch_model::jobs::{JobBatch, JobRecord};

    use super::*;

    #[test]
    fn only_final_records_and_announcements_are_queued_and_the_excess_is_counted() {
        let queue = LogQueue::new(3);
        let records =
            [true, false, true].map(|is_final| JobRecord { is_final, ..Default::default() });
        queue
            .offer(&Output::Jobs(JobBatch { records: records.into(), ..Default::default() }))
            .unwrap();
        for is_announcement in [false, true, false, true] {
            let update = IncidentUpdate { incident: Default::default(), is_announcement };
            queue.offer(&Output::Incident(Box::new(update))).unwrap();
        }
        let found = queue.change(|state| (state.waiting.len(), state.unfinished, state.dropped));
        assert_eq!(found, (3, 3, 1));
    }
}
