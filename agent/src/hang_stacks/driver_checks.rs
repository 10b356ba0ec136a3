//! Looks whether a silent process has a thread inside libcuda. That shows a hang where NVML has no
//! figure for a single process, as under MIG and MPS.

use std::collections::BTreeMap;
use std::time::Duration;

use warpwatch_model::process::ProcfsId;
use warpwatch_model::snapshot::{DriverStay, ProcessObservation, Snapshot};
use warpwatch_model::stack::ProcessStack;
use warpwatch_runtime::sys;
use warpwatch_stacks::{StackReader, StackTarget};

use super::keeper::{MAX_AT_ONCE, TIMER_LIMIT};

/// One look may catch a short call, such as a watchdog's query, so it takes a second one this much later.
const CONFIRMED_AFTER: Duration = Duration::from_millis(500);
const RECHECK_INTERVAL: Duration = Duration::from_secs(30);
/// An idle server must not be read after each of its requests, nor all day.
const SHORTEST_PAUSE: Duration = Duration::from_secs(60);

/// Its times are on the monotonic clock.
struct DriverCheck {
    stay: Option<DriverStay>,
    checked_at: Duration,
}

#[derive(Default)]
pub struct DriverChecks(BTreeMap<ProcfsId, DriverCheck>);

impl DriverChecks {
    /// Checks the processes that are due. Returns all the stays if any has changed.
    pub fn run(
        &mut self,
        snapshot: &Snapshot,
        reader: &StackReader,
    ) -> Option<Vec<(ProcfsId, DriverStay)>> {
        let (before, now) = (self.stays(), snapshot.monotonic_time);
        let in_doubt = snapshot.observations.iter().filter_map(|process| {
            let judgement = snapshot.judgements.get(&process.id.pid)?;
            Some((process.id, (process, judgement.silent_for.filter(|_| judgement.needs_stack)?)))
        });
        let in_doubt: BTreeMap<_, _> = in_doubt.collect();
        self.0.retain(|id, check| match (in_doubt.get(id), &check.stay) {
            (Some((_, silence)), Some(stay)) => now.saturating_sub(stay.first_seen) <= *silence,
            (Some(_), None) => true,
            (None, stay) => stay.is_none() && now.saturating_sub(check.checked_at) < SHORTEST_PAUSE,
        });
        let due = in_doubt
            .into_values()
            .filter(|(process, silence)| self.is_due(process.id, *silence, now));
        let due: Vec<_> = due.map(|(process, _)| process).take(MAX_AT_ONCE).collect();

        let mut suspects = Vec::new();
        for (process, stack) in due.iter().zip(read(reader, &due)) {
            let seen = stays_in(&stack, now);
            let known = self.0.get(&process.id).and_then(|check| check.stay.clone());
            // A read that has failed shows nothing either way.
            let stay = known.filter(|known| {
                stack.threads.is_empty() || seen.iter().any(|stay| stay.is_same_as(known))
            });
            if stay.is_none() && !seen.is_empty() {
                suspects.push((*process, seen));
            }
            self.0.insert(process.id, DriverCheck { stay, checked_at: now });
        }
        self.confirm(suspects, reader);
        Some(self.stays()).filter(|stays| *stays != before)
    }

    fn is_due(&self, id: ProcfsId, silence: Duration, now: Duration) -> bool {
        self.0.get(&id).is_none_or(|check| {
            let pause = if check.stay.is_some() {
                RECHECK_INTERVAL
            } else {
                SHORTEST_PAUSE.max(silence / 2)
            };
            now.saturating_sub(check.checked_at) >= pause
        })
    }

    fn confirm(
        &mut self,
        suspects: Vec<(&ProcessObservation, Vec<DriverStay>)>,
        reader: &StackReader,
    ) {
        if suspects.is_empty() {
            return;
        }
        std::thread::sleep(CONFIRMED_AFTER);
        let (processes, first_looks): (Vec<_>, Vec<_>) = suspects.into_iter().unzip();
        for ((process, first), stack) in
            processes.iter().zip(first_looks).zip(read(reader, &processes))
        {
            let checked_at = sys::monotonic_now();
            let second = stays_in(&stack, checked_at);
            let stay =
                first.into_iter().find(|stay| second.iter().any(|again| again.is_same_as(stay)));
            self.0.insert(process.id, DriverCheck { stay, checked_at });
        }
    }

    fn stays(&self) -> Vec<(ProcfsId, DriverStay)> {
        self.0.iter().filter_map(|(id, check)| Some((*id, check.stay.clone()?))).collect()
    }
}

fn read(reader: &StackReader, processes: &[&ProcessObservation]) -> Vec<ProcessStack> {
    let targets: Vec<_> = processes.iter().map(|process| StackTarget::of(process)).collect();
    reader.read(&targets, TIMER_LIMIT)
}

fn stays_in(stack: &ProcessStack, first_seen: Duration) -> Vec<DriverStay> {
    let threads = stack.threads.iter().filter(|thread| thread.in_driver);
    threads
        .map(|thread| DriverStay { tid: thread.tid, call: thread.in_call.clone(), first_seen })
        .collect()
}
