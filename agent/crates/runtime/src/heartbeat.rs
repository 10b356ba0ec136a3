//! Notices a collector that is stuck. Its last status would otherwise stay "healthy" for ever.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use warpwatch_model::source::{Source, SourceStatus, reason};

use crate::spec::CollectorSpec;
use crate::sys;

/// A collector has to be overdue at two looks this far apart. After the whole agent was stopped
/// with SIGSTOP, every heartbeat is overdue for a moment.
const CONFIRM_AFTER: Duration = Duration::from_secs(1);

/// What one collector's thread shares with the monitor.
pub struct Heartbeat {
    name: String,
    limit: Duration,
    /// When the next beat is due. It is `None` while the collector waits for something to do.
    due_at: Mutex<Option<Instant>>,
    /// The last status that the collector has reported for each of its sources.
    statuses: Mutex<Vec<(Source, SourceStatus)>>,
}

impl Heartbeat {
    pub(crate) fn new(spec: &CollectorSpec) -> Self {
        let statuses = spec.sources.iter().map(|source| (source.clone(), SourceStatus::starting()));
        Self {
            name: spec.name.clone(),
            limit: spec.heartbeat_limit,
            due_at: Mutex::new(None),
            statuses: Mutex::new(statuses.collect()),
        }
    }

    pub(crate) fn beat(&self) {
        *sys::lock(&self.due_at) = Some(Instant::now() + self.limit);
    }

    pub(crate) fn suspend(&self) {
        *sys::lock(&self.due_at) = None;
    }

    pub(crate) fn statuses(&self) -> MutexGuard<'_, Vec<(Source, SourceStatus)>> {
        sys::lock(&self.statuses)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Responsiveness {
    InTime,
    OverdueSince(Instant),
    Unresponsive,
}

/// The engine's thread asks this in each turn, so it needs no thread or timer of its own.
pub struct HeartbeatMonitor(Vec<(Arc<Heartbeat>, Responsiveness)>);

impl HeartbeatMonitor {
    pub(crate) fn new(heartbeats: impl Iterator<Item = Arc<Heartbeat>>) -> Self {
        Self(heartbeats.map(|heartbeat| (heartbeat, Responsiveness::InTime)).collect())
    }

    /// The statuses of the sources that have become unresponsive since the last call, or recovered.
    pub fn changes(&mut self, now: Instant) -> Vec<(Source, SourceStatus)> {
        let mut changes = Vec::new();
        for (heartbeat, state) in &mut self.0 {
            let is_overdue = sys::lock(&heartbeat.due_at).is_some_and(|due_at| now > due_at);
            match (*state, is_overdue) {
                (Responsiveness::InTime, true) => *state = Responsiveness::OverdueSince(now),
                (Responsiveness::OverdueSince(since), true) if now >= since + CONFIRM_AFTER => {
                    *state = Responsiveness::Unresponsive;
                    let detail = format!(
                        "the thread {} has made no progress for over {:?}, so its data may be stale",
                        heartbeat.name, heartbeat.limit
                    );
                    log::warn!("{detail}");
                    let status = SourceStatus::failed(reason::UNRESPONSIVE, detail);
                    let statuses = heartbeat.statuses();
                    changes.extend(
                        statuses.iter().map(|(source, _)| (source.clone(), status.clone())),
                    );
                }
                (_, true) => {}
                (Responsiveness::Unresponsive, false) => {
                    *state = Responsiveness::InTime;
                    log::info!("the thread {} is making progress again", heartbeat.name);
                    changes.extend(heartbeat.statuses().iter().cloned());
                }
                (_, false) => *state = Responsiveness::InTime,
            }
        }
        changes
    }
}
