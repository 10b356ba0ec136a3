//! The thread that takes stacks unasked, and describes hangs for their incidents. It sleeps until a
//! diagnosis finds a process that may hang, so that it costs a healthy host nothing.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use warpwatch_analysis::{hang_reports, stack_subjects};
use warpwatch_model::messages::Input;
use warpwatch_model::snapshot::Snapshot;
use warpwatch_model::source::{Source, SourceStatus};
use warpwatch_model::stack::StackMode;
use warpwatch_runtime::collector::{Collector, CollectorSpec};
use warpwatch_runtime::context::CollectorContext;

use super::driver_checks::DriverChecks;
use super::keeper::{StackKeeper, TIMER_LIMIT};
use crate::engine_handle::EngineHandle;

const SOURCE: Source = Source::new("stacks");
/// This is under the diagnosis's own interval, so that each pass's snapshot stands in for that one.
const PASS_INTERVAL: Duration = Duration::from_secs(4);

/// Wakes the collector from the engine's thread, which it never makes wait.
pub struct StackTrigger {
    wake_ups: SyncSender<()>,
    keeper: Arc<StackKeeper>,
    mode: StackMode,
    /// Whether the last diagnosis found a hang, whose end the engine then has to hear of.
    had_hang: bool,
}

impl StackTrigger {
    pub fn note_diagnosis(&mut self, snapshot: &Snapshot) {
        let has_hang = snapshot.findings.iter().any(|finding| finding.kind.is_hang());
        let had_hang = std::mem::replace(&mut self.had_hang, has_hang);
        let may_hang = || {
            snapshot.judgements.values().any(|judgement| judgement.needs_stack)
                || !stack_subjects(snapshot).is_empty()
        };
        if has_hang
            || had_hang
            || self.keeper.may_have_saved_stacks()
            || (self.mode == StackMode::Auto && may_hang())
        {
            // A full queue means that a wake-up is waiting already.
            let _ = self.wake_ups.try_send(());
        }
    }
}

pub struct StackCollector {
    keeper: Arc<StackKeeper>,
    engine: EngineHandle,
    mode: StackMode,
    wake_ups: Receiver<()>,
}

impl StackCollector {
    pub fn new(
        keeper: Arc<StackKeeper>,
        engine: EngineHandle,
        mode: StackMode,
    ) -> (Self, StackTrigger) {
        let (sender, wake_ups) = sync_channel(1);
        let trigger =
            StackTrigger { wake_ups: sender, keeper: keeper.clone(), mode, had_hang: false };
        (Self { keeper, engine, mode, wake_ups }, trigger)
    }
}

impl Collector for StackCollector {
    fn spec(&self) -> CollectorSpec {
        // One pass reads three times at most.
        CollectorSpec {
            heartbeat_limit: TIMER_LIMIT * 4,
            ..CollectorSpec::new("hang-stacks", [SOURCE])
        }
    }

    fn run(&mut self, context: &CollectorContext) {
        let status = match self.mode {
            StackMode::Auto => SourceStatus::healthy(
                "stacks are read on request, and when a job has hung for a minute",
            ),
            StackMode::OnRequest => SourceStatus::healthy("stacks are read on request"),
            StackMode::Off => SourceStatus::disabled("turned_off", "--stacks is off"),
        };
        context.report(&SOURCE, status);
        let mut driver_checks = DriverChecks::default();
        while context.should_run() {
            let next_snapshot =
                || self.wake_ups.recv().ok().and_then(|()| self.engine.blocking_snapshot());
            if let Some(snapshot) = context.idle(next_snapshot) {
                let subjects = self.keeper.update(&snapshot);
                if self.mode == StackMode::Auto {
                    if let Some(stays) = driver_checks.run(&snapshot, &self.keeper.reader) {
                        context.send(Input::DriverStays(stays));
                    }
                    self.keeper.take_due(&snapshot, subjects);
                }
                // Stacks that were taken on request were not asked to be kept in the history.
                let stack_of =
                    |id| self.keeper.saved_stack(id).filter(|_| self.mode == StackMode::Auto);
                let hangs = hang_reports(&snapshot, stack_of);
                context.send(Input::Hangs { seen_at: snapshot.monotonic_time, hangs });
            }
            context.sleep(PASS_INTERVAL);
        }
    }

    fn release(&mut self, context: &CollectorContext) -> bool {
        context.send(Input::DriverStays(Vec::new()));
        true
    }
}
