//! Makes a job's record from its GPUs and its processes.

use std::collections::BTreeMap;

use warpwatch_model::jobs::{EndingKind, JobEnding, JobRecord, KernelCount};
use warpwatch_model::process::ProcfsId;

use super::ending::{self, ProcessEnding};
use super::job::{Job, most_steps};
use super::member::MemberProcess;
use crate::clock::Clock;

const TOP_KERNELS: usize = 10;
/// More are kept than are shown, so that a kernel of many short processes can still rise to the top.
const KEPT_KERNELS: usize = 64;

impl Job {
    /// Moves the counts of the processes that `is_over` accepts into the record, and returns their ids.
    pub fn remove_members(&mut self, is_over: impl Fn(&MemberProcess) -> bool) -> Vec<ProcfsId> {
        let mut over: Vec<_> = self.members.extract_if(|_, member| is_over(member)).collect();
        over.sort_by(|a, b| a.1.claimed_until.total_cmp(&b.1.claimed_until));
        add_members(&mut self.record, over.iter().map(|(_, member)| member), KEPT_KERNELS);
        self.ending = last_word(self.ending.take(), over.iter().map(|(_, member)| member));
        over.into_iter().map(|(id, _)| id).collect()
    }

    fn ending(&self) -> JobEnding {
        if self.is_active {
            return ending::of_kind(
                EndingKind::Unknown,
                "it ended while the agent was not watching",
            );
        }
        let mut members: Vec<_> = self.members.values().collect();
        members.sort_by(|a, b| a.claimed_until.total_cmp(&b.claimed_until));
        match last_word(self.ending.clone(), members.into_iter()) {
            Some(last) => last.with_fault(self.fault.as_ref()),
            None if self.record.processes == 0 => {
                ending::of_kind(EndingKind::Released, "none of its processes was seen on a GPU")
            }
            None => {
                ending::of_kind(EndingKind::Unknown, "the exits of its processes were not seen")
            }
        }
    }

    /// The record as it stands. It is `None` for a job that has only been heard of.
    pub fn current_record(&mut self, clock: Clock) -> Option<JobRecord> {
        self.is_unsaved = false;
        let last_at = self.active_until? + clock.unix_offset.as_secs_f64();
        let has_ended = self.record.is_final || !self.is_active;
        let updated_at = if has_ended { clock.unix_now().as_secs_f64() } else { last_at };
        let record = &mut self.record;
        record.updated_timestamp_seconds = record.updated_timestamp_seconds.max(updated_at);

        let mut record = self.record.clone();
        add_members(&mut record, self.members.values(), TOP_KERNELS);
        let held = self.gpus.0.iter().filter(|gpu| gpu.figures.held_seconds > 0.0);
        record.gpus = held.map(|gpu| gpu.record(!self.is_active)).collect();
        record.gpus.sort_by_cached_key(|gpu| (gpu.uuid.clone(), gpu.gpu_instance));
        record.end_timestamp_seconds =
            has_ended.then_some(last_at.max(record.start_timestamp_seconds));
        record.ending = has_ended.then(|| self.ending());
        Some(record)
    }

    pub fn final_record(mut self, clock: Clock) -> Option<JobRecord> {
        self.record.is_final = true;
        self.current_record(clock)
    }
}

/// The members are in the order of their ends.
fn last_word<'a>(
    so_far: Option<ProcessEnding>,
    members: impl Iterator<Item = &'a MemberProcess>,
) -> Option<ProcessEnding> {
    let endings = members.filter_map(|member| member.ending.clone());
    so_far
        .into_iter()
        .chain(endings)
        .reduce(|earlier, later| if later.outranks(&earlier) { later } else { earlier })
}

fn add_members<'a>(
    record: &mut JobRecord,
    members: impl Iterator<Item = &'a MemberProcess>,
    kernel_limit: usize,
) {
    let mut members = members.peekable();
    if members.peek().is_some() {
        let kernels = record.top_kernels.drain(..).map(|kernel| (kernel.name, kernel.launches));
        let mut kernels: BTreeMap<_, _> = kernels.collect();
        for member in members {
            if let Some(launches) = member.launches() {
                *record.launches.get_or_insert(0) += launches;
            }
            record.steps = most_steps(record.steps.into_iter().chain(member.job_steps()));
            for (name, launches) in member.kernels(KEPT_KERNELS) {
                *kernels.entry(name.to_owned()).or_default() += launches;
            }
        }
        record
            .top_kernels
            .extend(kernels.into_iter().map(|(name, launches)| KernelCount { name, launches }));
        record.top_kernels.sort_by_key(|kernel| std::cmp::Reverse(kernel.launches));
    }
    record.top_kernels.truncate(kernel_limit);
}
