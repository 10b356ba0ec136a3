//! The stacks of hung jobs. They outlive their processes, because a watchdog usually ends a hang
//! before anyone has looked at it.

use std::collections::BTreeMap;
use std::time::Duration;

use warpwatch_model::host_report::{Activity, HostReport, ProcessReport};
use warpwatch_model::process::ProcfsId;
use warpwatch_model::ranks::RankObservation;
use warpwatch_model::stack::ProcessStack;
use warpwatch_model::workload::Workload;

const MAX_BYTES: usize = 8 << 20;
/// A rank of PyTorch has a hundred threads, and few of them say anything about a hang.
const MAX_THREADS: usize = 8;
const MAX_NATIVE_FRAMES: usize = 32;
/// A watchdog aborts a rank's waits, so the rank seems to go on for a moment before it exits.
const TIME_TO_EXIT: Duration = Duration::from_secs(120);

/// All times are on the monotonic clock.
struct SavedStack {
    /// The process as it was then, with its stack.
    report: ProcessReport,
    bytes: usize,
    taken_at: Duration,
    /// Since when it no longer shows where the living process is.
    outdated_at: Option<Duration>,
    gone_at: Option<Duration>,
}

#[derive(Default)]
pub struct SavedStacks(BTreeMap<ProcfsId, SavedStack>);

pub fn id_of(report: &ProcessReport) -> ProcfsId {
    ProcfsId { pid: report.pid, start_ticks: report.start_ticks }
}

impl SavedStacks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The age of the process's stack, unless that is outdated.
    pub fn age(&self, id: ProcfsId, now: Duration) -> Option<Duration> {
        let saved = self.0.get(&id).filter(|saved| saved.outdated_at.is_none())?;
        Some(now.saturating_sub(saved.taken_at))
    }

    /// The process's stack, unless that is outdated.
    pub fn stack(&self, id: ProcfsId) -> Option<ProcessStack> {
        self.0.get(&id).filter(|saved| saved.outdated_at.is_none())?.report.stack.clone()
    }

    /// Returns how many stacks had to make room.
    pub fn insert(&mut self, mut report: ProcessReport, stack: ProcessStack, now: Duration) -> u64 {
        let id = id_of(&report);
        // A read that has failed, as during an exit, must not replace one that has not.
        if stack.threads.is_empty()
            && let Some(saved) = self.0.get_mut(&id).filter(|saved| saved.outdated_at.is_none())
        {
            saved.taken_at = now;
            return 0;
        }
        // Once a watchdog has aborted the communicators, only the earlier stack shows the hang.
        let has_open =
            |report: &ProcessReport| report.communicators.iter().any(|calls| !calls.is_closed);
        if !has_open(&report) && self.0.get(&id).is_some_and(|saved| has_open(&saved.report)) {
            return 0;
        }
        report.stack = Some(shortened(stack));
        let bytes = serde_json::to_vec(&report).map_or(0, |json| json.len());
        self.0.insert(
            id,
            SavedStack { report, bytes, taken_at: now, outdated_at: None, gone_at: None },
        );
        let mut dropped = 0;
        while let Some(id) = self.one_too_many() {
            self.0.remove(&id);
            dropped += 1;
        }
        dropped
    }

    /// If there is too much, returns the oldest stack of the workload that has most.
    fn one_too_many(&self) -> Option<ProcfsId> {
        let mut shares = BTreeMap::<&Workload, usize>::new();
        for saved in self.0.values() {
            *shares.entry(&saved.report.workload).or_default() += saved.bytes;
        }
        let is_full = shares.values().sum::<usize>() > MAX_BYTES;
        let (largest, _) =
            shares.into_iter().max_by_key(|(_, bytes)| *bytes).filter(|_| is_full)?;
        let its_own = self.0.iter().filter(|(_, saved)| saved.report.workload == *largest);
        its_own.min_by_key(|(_, saved)| saved.taken_at).map(|(id, _)| *id)
    }

    /// `max_ages` has each process that is still part of a hang, with the age that its stack may have.
    pub fn update(
        &mut self,
        is_alive: impl Fn(ProcfsId) -> bool,
        max_ages: &BTreeMap<ProcfsId, Duration>,
        now: Duration,
    ) {
        let age = |at| now.saturating_sub(at);
        self.0.retain(|id, saved| {
            if !is_alive(*id) {
                return age(*saved.gone_at.get_or_insert(now)) < RankObservation::SHOWN_AFTER_EXIT;
            }
            if max_ages.get(id).is_none_or(|max_age| age(saved.taken_at) > *max_age) {
                saved.outdated_at.get_or_insert(now);
            }
            saved.outdated_at.is_none_or(|at| age(at) < TIME_TO_EXIT)
        });
    }

    /// Gives each living process its stack, and shows each that has gone as it was then.
    pub fn add_to(&self, report: &mut HostReport, now: Duration) {
        let mut processes: BTreeMap<_, _> =
            report.processes.drain(..).map(|process| (id_of(&process), process)).collect();
        for (id, saved) in &self.0 {
            match (saved.gone_at, processes.get_mut(id)) {
                (None, Some(living)) if saved.outdated_at.is_none() => {
                    living.stack.clone_from(&saved.report.stack);
                }
                (None, _) => {}
                (Some(gone_at), known) => {
                    let as_it_was = ProcessReport {
                        activity: Activity::Exited,
                        activity_before_exit: Some(saved.report.activity),
                        exited_seconds_ago: known
                            .and_then(|known| known.exited_seconds_ago)
                            .or(Some(now.saturating_sub(gone_at).as_secs_f64())),
                        ..saved.report.clone()
                    };
                    processes.insert(*id, as_it_was);
                }
            }
        }
        report.processes.extend(processes.into_values());
    }
}

/// Keeps the main thread, those in the driver, and those that run Python.
fn shortened(mut stack: ProcessStack) -> ProcessStack {
    let (pid, all) = (stack.pid, stack.threads.len());
    stack
        .threads
        .retain(|thread| thread.tid == pid || thread.in_driver || !thread.python.is_empty());
    stack.threads.sort_by_key(|thread| (thread.tid != pid, !thread.in_driver));
    stack.threads.truncate(MAX_THREADS);
    let is_cut = stack.threads.len() < all
        || stack.threads.iter().any(|thread| thread.native.len() > MAX_NATIVE_FRAMES);
    stack.threads.iter_mut().for_each(|thread| thread.native.truncate(MAX_NATIVE_FRAMES));
    if is_cut {
        stack.caveats.push(
            "some threads or native frames are left out; `warpwatch stack` shows them all".into(),
        );
    }
    stack
}

#[cfg(test)]
mod tests {
    use warpwatch_model::ranks::Communicator;
    use warpwatch_model::stack::ThreadStack;

    use super::*;

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn process(pid: u32, job: &str) -> ProcessReport {
        let workload = Workload { slurm_job: Some(job.into()), ..Workload::default() };
        ProcessReport { pid, workload, activity: Activity::OffGpu, ..ProcessReport::default() }
    }

    fn stack(pid: u32, name: &str) -> ProcessStack {
        let main = ThreadStack { tid: pid, name: name.into(), ..ThreadStack::default() };
        ProcessStack { pid, threads: vec![main], ..ProcessStack::default() }
    }

    /// Plays one pass in which process 1 is as given, and returns what a report then has of it.
    fn pass(
        saved: &mut SavedStacks,
        is_alive: bool,
        max_age: Option<u64>,
        now: u64,
    ) -> Option<ProcessReport> {
        let living = is_alive.then(|| process(1, "a"));
        let id = id_of(&process(1, "a"));
        let max_ages = max_age.map(|age| (id, at(age))).into_iter().collect();
        saved.update(|_| is_alive, &max_ages, at(now));
        let mut report = HostReport { processes: Vec::from_iter(living), ..HostReport::default() };
        saved.add_to(&mut report, at(now));
        report.processes.pop().filter(|process| process.stack.is_some())
    }

    fn with_one_stack() -> SavedStacks {
        let mut saved = SavedStacks::default();
        saved.insert(process(1, "a"), stack(1, "main"), at(100));
        saved
    }

    #[test]
    fn a_stack_outlives_a_rank_that_a_watchdog_has_woken_and_killed() {
        let mut saved = with_one_stack();
        saved.insert(process(1, "a"), ProcessStack::default(), at(150));
        assert_eq!(pass(&mut saved, true, Some(160), 200).unwrap().stack.unwrap().threads.len(), 1);
        assert!(pass(&mut saved, true, None, 205).is_none());
        let dead = pass(&mut saved, false, None, 210).unwrap();
        assert_eq!(
            (dead.activity, dead.activity_before_exit),
            (Activity::Exited, Some(Activity::OffGpu))
        );
        assert!(pass(&mut saved, false, None, 1200).is_none() && saved.is_empty());
    }

    #[test]
    fn a_stack_from_after_an_abort_does_not_replace_that_of_the_hang() {
        let mut saved = SavedStacks::default();
        for (is_closed, name) in [(false, "hung"), (true, "aborted")] {
            let communicators = vec![Communicator { is_closed, ..Communicator::default() }];
            saved.insert(
                ProcessReport { communicators, ..process(1, "a") },
                stack(1, name),
                at(100),
            );
        }
        assert_eq!(
            pass(&mut saved, false, None, 110).unwrap().stack.unwrap().threads[0].name,
            "hung"
        );
    }

    #[test]
    fn a_stack_from_before_a_process_went_on_is_never_shown() {
        assert!(pass(&mut with_one_stack(), true, Some(20), 200).is_none());
        let mut saved = with_one_stack();
        pass(&mut saved, true, None, 110);
        pass(&mut saved, true, None, 250);
        assert!(pass(&mut saved, false, None, 255).is_none());
    }

    #[test]
    fn a_job_with_huge_stacks_pushes_out_only_its_own() {
        let mut saved = with_one_stack();
        let name = "x".repeat(MAX_BYTES / 4);
        let dropped: u64 =
            (2..8).map(|pid| saved.insert(process(pid, "b"), stack(pid, &name), at(200))).sum();
        assert_eq!(dropped, 3);
        assert!(pass(&mut saved, true, Some(200), 210).is_some());
    }
}
