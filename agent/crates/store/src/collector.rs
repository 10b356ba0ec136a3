//! The history's thread. It holds no driver, so it goes on during a pause.

use std::time::Duration;

use warpwatch_model::messages::Input;
use warpwatch_model::source::Source;
use warpwatch_runtime::check::CheckReport;
use warpwatch_runtime::collector::{Collector, CollectorSpec, Mailbox};
use warpwatch_runtime::context::CollectorContext;

use crate::doctor;
use crate::handle::{HistoryHandle, SharedState};
use crate::writer::HistoryWriter;

const SOURCE: Source = Source::new("history");
/// Each write waits for the disk, so what comes within this time is written together.
const GATHERING_TIME: Duration = Duration::from_millis(250);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// Each try compresses the backlog again, so a long one is tried less often.
const RETRY_DELAY_PER_ENTRY: Duration = Duration::from_micros(500);
/// With nothing to write, expired entries are looked for this often.
const IDLE_INTERVAL: Duration = Duration::from_secs(5);
/// A disk that takes a job's checkpoint can make a write wait long.
const HEARTBEAT_LIMIT: Duration = Duration::from_secs(120);

pub struct HistoryCollector {
    handle: HistoryHandle,
    writer: HistoryWriter,
}

impl HistoryCollector {
    pub fn new(handle: HistoryHandle) -> Self {
        Self { writer: HistoryWriter::new(handle.clone()), handle }
    }

    fn wait_for_work(&self) {
        let is_urgent = |state: &SharedState| {
            state.should_close || state.damage.is_some() || (state.is_awaited() && state.has_news)
        };
        if self.handle.state().failure.is_some() {
            let backlog = self.handle.state().backlog.len() as u32;
            self.handle.wait_until(RETRY_INTERVAL + RETRY_DELAY_PER_ENTRY * backlog, is_urgent);
        } else if !self.writer.has_more_to_prune {
            self.handle.wait_until(IDLE_INTERVAL, |state| state.has_news || is_urgent(state));
            self.handle.wait_until(GATHERING_TIME, is_urgent);
        }
    }
}

impl Collector for HistoryCollector {
    fn spec(&self) -> CollectorSpec {
        CollectorSpec {
            heartbeat_limit: HEARTBEAT_LIMIT,
            ..CollectorSpec::new("history", [SOURCE])
        }
    }

    fn run(&mut self, context: &CollectorContext) {
        let mut last_statistics = None;
        while !self.handle.state().is_closed {
            let is_last_turn = self.handle.state().should_close;
            let status = self.writer.turn(&mut |input| context.send(input));
            if is_last_turn {
                return self.writer.close();
            }
            let statistics = self.writer.statistics();
            if last_statistics.replace(statistics) != Some(statistics) {
                context.send(Input::History(statistics));
            }
            context.report(&SOURCE, status);
            context.idle(|| self.wait_for_work());
        }
    }

    fn mailbox(&mut self) -> Option<Box<dyn Mailbox>> {
        Some(Box::new(self.handle.clone()))
    }

    fn check(&mut self) -> CheckReport {
        CheckReport { checks: vec![doctor::check(self.handle.config())], ..CheckReport::default() }
    }
}
