//! Takes the stacks of the processes in a hang, for the timer and for requests, and saves them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use warpwatch_analysis::{StackSubject, host_report, stack_subjects};
use warpwatch_model::host_report::HostReport;
use warpwatch_model::losses::Loss;
use warpwatch_model::messages::Input;
use warpwatch_model::process::ProcfsId;
use warpwatch_model::snapshot::Snapshot;
use warpwatch_model::stack::ProcessStack;
use warpwatch_runtime::sink::Sink;
use warpwatch_runtime::sys::{self, lock};
use warpwatch_stacks::{StackReader, StackTarget};

use super::saved::{SavedStacks, id_of};

/// PyTorch's watchdog ends a hang after ten minutes by default, and some jobs set it to two.
const TAKEN_AFTER: Duration = Duration::from_secs(60);
/// Requests that come this close together share their stacks.
const FRESH_FOR: Duration = Duration::from_secs(5);
/// An answer has to reach `why` well within its --peer-timeout.
const REQUEST_LIMIT: Duration = Duration::from_secs(3);
pub(super) const TIMER_LIMIT: Duration = Duration::from_secs(10);
/// The rest wait for the next pass.
pub(super) const MAX_AT_ONCE: usize = 32;

pub struct StackKeeper {
    pub(super) reader: StackReader,
    saved: Mutex<SavedStacks>,
    /// One request reads at a time, and those that waited for it then find fresh stacks.
    request_turn: Mutex<()>,
    sink: Sink,
}

impl StackKeeper {
    pub fn new(reader: StackReader, sink: Sink) -> Self {
        Self { reader, saved: Mutex::default(), request_turn: Mutex::default(), sink }
    }

    /// Returns the host's report with fresh stacks. This blocks for some seconds.
    pub fn report_with_stacks(&self, snapshot: &Snapshot) -> HostReport {
        let subjects = self.update(snapshot);
        let turn = lock(&self.request_turn);
        let waited = sys::monotonic_now().saturating_sub(snapshot.monotonic_time);
        if let Some(limit) = REQUEST_LIMIT.checked_sub(waited) {
            self.take(snapshot, subjects, limit, |_, age| age.is_none_or(|age| age >= FRESH_FOR));
        }
        drop(turn);
        let mut report = host_report(snapshot);
        lock(&self.saved).add_to(&mut report, snapshot.monotonic_time);
        report
    }

    /// Takes the stacks of each hang that has lasted a minute, once.
    pub(super) fn take_due(&self, snapshot: &Snapshot, subjects: Vec<StackSubject>) {
        self.take(snapshot, subjects, TIMER_LIMIT, |subject, age| {
            subject.hang_age >= TAKEN_AFTER && age.is_none()
        });
    }

    pub(super) fn saved_stack(&self, id: ProcfsId) -> Option<ProcessStack> {
        lock(&self.saved).stack(id)
    }

    /// This never waits, since the engine's thread calls it.
    pub(super) fn may_have_saved_stacks(&self) -> bool {
        !self.saved.try_lock().is_ok_and(|saved| saved.is_empty())
    }

    /// Notes which saved stacks still hold, and returns the processes that are part of a hang.
    pub(super) fn update<'a>(&self, snapshot: &'a Snapshot) -> Vec<StackSubject<'a>> {
        let subjects = stack_subjects(snapshot);
        let mut saved = lock(&self.saved);
        if !saved.is_empty() {
            // A snapshot lacks living processes too, as after a pause. But /proc still has a zombie.
            let exited = snapshot.ranks.iter().filter(|rank| rank.exited_at.is_some());
            let exited: BTreeSet<_> = exited.map(|rank| rank.id).collect();
            let is_alive = |id| !exited.contains(&id) && warpwatch_host::user_of(id).is_some();
            let max_ages = subjects.iter().map(|one| (one.process.id, one.max_stack_age)).collect();
            saved.update(is_alive, &max_ages, snapshot.monotonic_time);
        }
        subjects
    }

    /// `is_due` gets each subject with the age of its saved stack.
    fn take(
        &self,
        snapshot: &Snapshot,
        mut subjects: Vec<StackSubject>,
        limit: Duration,
        is_due: impl Fn(&StackSubject, Option<Duration>) -> bool,
    ) {
        let saved = lock(&self.saved);
        let now = sys::monotonic_now();
        subjects.retain(|subject| is_due(subject, saved.age(subject.process.id, now)));
        drop(saved);
        if subjects.is_empty() {
            return;
        }
        // Jobs take turns, so that one with many processes cannot keep another's from being read.
        let mut turns = BTreeMap::<_, usize>::new();
        subjects.sort_by_cached_key(|subject| {
            let turn = turns.entry(&subject.process.labels.workload).or_default();
            *turn += 1;
            *turn
        });
        subjects.truncate(MAX_AT_ONCE);
        let targets: Vec<_> = subjects.iter().map(|one| StackTarget::of(one.process)).collect();
        let stacks = self.reader.read(&targets, limit);

        let reports = host_report(snapshot).processes.into_iter();
        let mut reports: BTreeMap<_, _> = reports.map(|report| (id_of(&report), report)).collect();
        let mut dropped = 0;
        for (subject, stack) in subjects.iter().zip(stacks) {
            if let Some(report) = reports.remove(&subject.process.id) {
                dropped += lock(&self.saved).insert(report, stack, now);
            }
        }
        if dropped > 0 {
            self.sink.send(Input::Lost(Loss::StackTableFull, dropped));
        }
    }
}
