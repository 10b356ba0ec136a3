//! Keeps a record for each job. About once a second a round gathers what each job's processes have
//! done, divides each GPU among the jobs that have held it, and hands out the records that are due.
//! docs/concepts/jobs.md has the rules.

mod claims;
mod ending;
mod energy;
mod gather;
mod gpu_meter;
mod held_gpu;
mod job;
mod member;
mod member_identity;
mod record;
mod sharing;
mod span;
mod table;
mod time_use;
mod user_names;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use warpwatch_model::device::{Device, PollScope};
use warpwatch_model::jobs::{HostJobs, JobBatch, JobRecord};
use warpwatch_model::messages::Output;
use warpwatch_model::overview::{ProcessJudgement, ProcessState};
use warpwatch_model::units;

use self::gpu_meter::GpuMeter;
use self::held_gpu::HeldGpu;
use self::job::Job;
use self::span::TimeSpan;
use self::table::JobTable;
use self::user_names::UserNameCache;
use crate::clock::Clock;
use crate::shared::SharedState;

pub use self::gather::RoundInputs;

/// A crash loses this much of a running job's record, and the time until the engine's next turn.
const SAVE_INTERVAL: Duration = Duration::from_secs(4);
/// A poll brings a round forward, but rounds are at least this far apart.
const SHORTEST_ROUND: Duration = Duration::from_millis(100);
/// A job's start or end asks for a poll of its own if the last one is this old.
const EXTRA_POLL_AFTER: Duration = Duration::from_secs(1);
pub struct JobAccountant {
    table: JobTable,
    meters: BTreeMap<Arc<str>, GpuMeter>,
    pub user_names: UserNameCache,
    started_at: f64,
    round_at: Duration,
    /// The time up to which the rounds have counted.
    counted_until: f64,
    has_new_poll: bool,
    saved_at: Duration,
    /// The records that the turn hands out.
    outgoing: Vec<JobRecord>,
    sequence: u64,
    is_batch_owed: bool,
    continues_history: bool,
}

impl JobAccountant {
    pub fn new(hostname: Arc<str>, now: Duration) -> Self {
        Self {
            table: JobTable::new(hostname),
            meters: BTreeMap::new(),
            user_names: UserNameCache::default(),
            started_at: now.as_secs_f64(),
            round_at: now,
            counted_until: now.as_secs_f64(),
            has_new_poll: false,
            saved_at: now,
            outgoing: Vec::new(),
            sequence: 0,
            is_batch_owed: false,
            continues_history: false,
        }
    }

    pub fn note_poll(&mut self) {
        self.has_new_poll = true;
    }

    pub fn is_round_due(&self, clock: Clock) -> bool {
        self.has_new_poll && clock.since(self.round_at) >= SHORTEST_ROUND
    }

    pub fn take_host_jobs(&mut self, found: HostJobs, clock: Clock) {
        self.table.take_host_jobs(found, clock);
    }

    pub fn continue_stored(&mut self, records: Vec<JobRecord>, clock: Clock) {
        self.continues_history = true;
        // A record from before this moment may be about to give way to a stored one.
        self.outgoing.retain(|record| record.is_final);
        self.table.continue_stored(records, self.started_at, clock);
    }

    pub fn note_judgements(&mut self, judgements: &BTreeMap<u32, ProcessJudgement>, clock: Clock) {
        for member in self.table.members().filter(|member| member.ending.is_none()) {
            // A process that has just exited has no judgement, and keeps its last.
            if let Some(judgement) = judgements.get(&member.identity.id.pid) {
                let since = clock.now.saturating_sub(judgement.silent_for.unwrap_or_default());
                member.stuck_since =
                    (judgement.state == ProcessState::Stuck).then_some(since.as_secs_f64());
            }
        }
    }

    /// Calls and exits go unseen from now on.
    pub fn lose_sight(&mut self) {
        self.table.watching_since = None;
        self.table.remove_members(|_| true);
        self.table.iter_mut().for_each(Job::lose_sight);
    }

    pub fn round(&mut self, inputs: &RoundInputs, shared: &mut SharedState) {
        let clock = shared.clock;
        let now = clock.now.as_secs_f64();
        self.round_at = clock.now;
        self.has_new_poll = false;
        let is_watching = inputs.processes.tracing_since_ns != u64::MAX
            || !inputs.processes.is_empty()
            || (!inputs.awaits_probes && inputs.gpus.iter().any(|gpu| gpu.processes.is_some()));
        if is_watching {
            let attached_at =
                Some(units::seconds(inputs.processes.tracing_since_ns)).filter(|at| *at <= now);
            let began_at = attached_at.unwrap_or(0.0).max(self.counted_until);
            let start = *self.table.watching_since.get_or_insert(began_at);
            self.counted_until =
                gather::gather(&mut self.table, inputs, shared).max(self.counted_until);
            self.count(TimeSpan { start, end: self.counted_until }, inputs.gpus, shared);
        } else {
            self.lose_sight();
            self.meters.clear();
            self.counted_until = now;
        }

        let has_old_reading =
            inputs.gpus.iter().all(|gpu| clock.since(gpu.read_at) >= EXTRA_POLL_AFTER);
        let needs_poll = |job: &mut Job| {
            job.awaits_poll || job.gpus.0.iter().any(|gpu| gpu.needs_poll(!job.is_active))
        };
        if has_old_reading && self.table.iter_mut().any(needs_poll) {
            shared.outputs.push(Output::PollDevices(PollScope::Everything));
        }
        let questions = self.table.take_questions(now, inputs.assignments.is_none());
        if !questions.is_empty() {
            shared.outputs.push(Output::FindJobs(questions));
        }
        for mut job in self.table.take_finished(now) {
            self.user_names.name(&mut job.record.owner, shared);
            self.outgoing.extend(job.final_record(clock));
        }
        if clock.since(self.saved_at) >= SAVE_INTERVAL {
            self.save(shared);
        }
    }

    fn count(&mut self, watched: TimeSpan, gpus: &[&Device], shared: &mut SharedState) {
        let mut holders = BTreeMap::<Arc<str>, Vec<&mut HeldGpu>>::new();
        // A GPU that nobody holds is read too, for its idle power.
        holders.extend(
            gpus.iter().filter_map(|gpu| Some((gpu.identity.uuid.as_deref()?.into(), Vec::new()))),
        );
        for job in self.table.iter_mut() {
            job.claim(watched, gpus, shared);
            for gpu in &mut job.gpus.0 {
                match gpu.part.uuid.clone() {
                    Some(uuid) => holders.entry(uuid).or_default().push(gpu),
                    None => gpu_meter::settle_unknown(gpu),
                }
            }
        }
        self.meters.retain(|uuid, _| holders.contains_key(uuid));
        for (uuid, mut holders) in holders {
            let reading = gpus.iter().find(|gpu| gpu.identity.uuid.as_deref() == Some(&uuid));
            self.meters.entry(uuid).or_default().settle(reading.copied(), &mut holders);
        }

        for job in self.table.iter_mut() {
            self.user_names.name(&mut job.record.owner, shared);
            for gpu in &mut job.gpus.0 {
                gpu.end_round();
                if gpu.has_uncredited_use() {
                    let (workloads, clock) = (&mut shared.store.workloads, shared.clock);
                    gpu.credit(workloads.usage(
                        &gpu.workload,
                        &gpu.part.uuid,
                        &job.record.owner,
                        clock,
                    ));
                    job.is_unsaved = true;
                }
            }
        }
        self.table
            .remove_members(|member| !member.is_present && member.ended_at() <= Some(watched.end));
    }

    /// Has the turn hand out every record that has changed.
    fn save(&mut self, shared: &mut SharedState) {
        self.saved_at = shared.clock.now;
        for job in self.table.iter_mut().filter(|job| job.is_unsaved) {
            self.user_names.name(&mut job.record.owner, shared);
            self.outgoing.extend(job.current_record(shared.clock));
        }
    }

    /// As [`Self::save`]. Returns the number of the batch, which is handed out even if it is empty.
    pub fn save_for_query(&mut self, shared: &mut SharedState) -> u64 {
        self.save(shared);
        self.is_batch_owed = true;
        self.sequence + 1
    }

    pub fn end_turn(&mut self) -> Option<Output> {
        if !std::mem::take(&mut self.is_batch_owed) && self.outgoing.is_empty() {
            return None;
        }
        self.sequence += 1;
        Some(Output::Jobs(JobBatch {
            sequence: self.sequence,
            continues_history: self.continues_history,
            records: std::mem::take(&mut self.outgoing),
        }))
    }
}
