//! Answers the servers' queries.

use warpwatch_model::capture::{ProfileEnding, RecordingError};
use warpwatch_model::messages::{Answer, Query};

use crate::in_flight::NO_CALLS;
use crate::incidents::Handout;
use crate::recorder::Closing;
use crate::{Engine, record_gpus};

impl Engine {
    /// Whether this turn has to know the calls in flight, for these queries or for a recording
    /// that expires. A scan is costly, so most turns go without.
    pub fn needs_map_scan<'a>(&self, mut queries: impl Iterator<Item = &'a Query>) -> bool {
        let now = self.shared.clock.now;
        self.recorder.has_abandoned(now)
            || queries.any(|query| match query {
                Query::Snapshot | Query::FinishTrace { .. } => true,
                Query::ReadProfile { id, ending } => {
                    *ending == ProfileEnding::Now || self.recorder.is_profile_over(id, now)
                }
                _ => false,
            })
    }

    pub fn answer(&mut self, query: Query) -> Answer {
        if matches!(query, Query::SaveJobsAtStop) {
            self.tracker.failed_calls.lose_sight();
        }
        if matches!(query, Query::SaveJobs | Query::SaveJobsAtStop) {
            self.advance_incidents(Handout::All);
        }
        self.try_answer(query).unwrap_or_else(Answer::Refused)
    }

    fn try_answer(&mut self, query: Query) -> Result<Answer, RecordingError> {
        let Self { tracker, shared, recorder, statistics, .. } = self;
        let (processes, clock) = (&tracker.table, shared.clock);
        let closing = self.in_flight.as_ref().map(|in_flight| Closing {
            processes,
            in_flight,
            now: clock.now,
        });
        Ok(match query {
            Query::Snapshot => Answer::Snapshot(Box::new(self.snapshot())),
            Query::AddRecords { sender, mut records } => {
                record_gpus::resolve_gpus(&mut records, &sender, processes, &shared.gpus);
                tracker.table.note_records(sender.id, &records);
                recorder
                    .recordings()
                    .for_each(|recording| recording.add_records(&sender, &records, clock));
                statistics.records.accepted += records.len() as u64;
                statistics.records.values_left_out +=
                    shared.store.workloads.add_records(&sender, &records, clock);
                Answer::Done
            }
            Query::CountRefusedRecords(count) => {
                statistics.records.refused += count;
                Answer::Done
            }
            Query::OpenRecording(request) => {
                recorder.open(*request, &self.hostname, clock)?;
                recorder.tick(processes, shared);
                let devices = self.devices.devices();
                recorder.recordings().for_each(|recording| recording.members.add_listed(&devices));
                Answer::Done
            }
            Query::RecordingStart { id } => Answer::RecordingStart(recorder.info_once_begun(&id)?),
            Query::ReadProfile { id, ending } => {
                recorder.read_profile(&id, ending, closing, clock.now)?
            }
            Query::FinishTrace { id } => {
                let closing =
                    closing.unwrap_or(Closing { processes, in_flight: &NO_CALLS, now: clock.now });
                Answer::FinishedTrace(Box::new(recorder.finish_trace(&id, closing)?))
            }
            Query::ListTraces => Answer::OpenTraces(recorder.open_traces()),
            Query::SaveJobs | Query::SaveJobsAtStop => {
                self.count_jobs();
                Answer::JobsSaved(self.jobs.save_for_query(&mut self.shared))
            }
        })
    }
}
