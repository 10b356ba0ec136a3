//! The thread that takes stacks unasked. It sleeps until a diagnosis finds a process that may hang,
//! so that it costs a healthy host nothing.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use warpwatch_analysis::stack_subjects;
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
}

impl StackTrigger {
    pub fn note_diagnosis(&self, snapshot: &Snapshot) {
        let may_hang = || {
            snapshot.judgements.values().any(|judgement| judgement.needs_stack)
                || !stack_subjects(snapshot).is_empty()
        };
        if self.keeper.may_have_saved_stacks() || (self.mode == StackMode::Auto && may_hang()) {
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
        let trigger = StackTrigger { wake_ups: sender, keeper: keeper.clone(), mode };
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
            StackMode::Auto => {
                SourceStatus::healthy("taken on request, and after a minute of a hang")
            }
            StackMode::OnRequest => SourceStatus::healthy("taken on request"),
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
            }
            context.sleep(PASS_INTERVAL);
        }
    }

    fn release(&mut self, context: &CollectorContext) -> bool {
        context.send(Input::DriverStays(Vec::new()));
        true
    }
}
