//! A state machine from events and a clock to snapshots. It does no I/O, so it is tested by
//! replay, without root. What it needs looked up, it asks for with a [`Request`].

mod counters;
mod devices;
mod input;
mod losses;
mod process;
mod series;
mod snapshot;
mod sources;
#[cfg(test)]
mod tests;
mod tracker;
mod workloads;

use std::sync::Arc;
use std::time::Duration;

use agent_common::event::Event;
pub use counters::{Counters, Histogram};
pub use input::{Input, ProcessId, Request};
pub use losses::Loss;
pub use series::ProcessLabels;
pub use snapshot::Snapshot;

use self::devices::Devices;
use self::process::Work;
use self::sources::Sources;
use self::tracker::Tracker;
use crate::source::Source;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub processes: usize,
    pub workloads: usize,
    pub process_retention: Duration,
    pub device_interval: Duration,
}

pub struct Engine {
    hostname: Arc<str>,
    now: Duration,
    tracker: Tracker,
    devices: Devices,
    sources: Sources,
    agent: snapshot::Agent,
}

impl Engine {
    pub fn new(hostname: String, limits: Limits, now: Duration) -> Self {
        Self {
            hostname: hostname.into(),
            now,
            tracker: Tracker::new(limits),
            devices: Devices::new(limits),
            sources: Sources::new(now),
            agent: snapshot::Agent::default(),
        }
    }

    /// Sets the time at which the next inputs arrive, on the probes' clock.
    pub fn set_time(&mut self, now: Duration) {
        self.now = now;
    }

    /// Takes one event from the ring.
    #[inline]
    pub fn observe(&mut self, event: Event) {
        self.agent.events += 1;
        match event {
            Event::Call(call) => self.tracker.call(call, self.now, &self.devices),
            Event::Start(start) => self.charge(start.origin.into(), Work::Start(start.comm)),
            Event::Exec(exec) => self.charge(exec.origin.into(), Work::Exec(exec.comm)),
            Event::Exit(exit) => self.tracker.exit(exit.origin.into(), self.now),
        }
    }

    fn charge(&mut self, process: ProcessId, work: Work) {
        self.tracker.charge(process, work, self.now, &self.devices);
    }

    pub fn apply(&mut self, input: Input) {
        match input {
            Input::Status(source, status) => {
                if source == Source::Nvml {
                    self.devices.set_answering(status.state.is_up());
                }
                self.sources.set(source, status, self.now);
            }
            Input::Spill(key, totals) => {
                self.agent.spilled += totals.calls;
                self.charge(key.process.into(), Work::Spill(key, totals));
            }
            Input::Lost(loss, count) => self.tracker.losses().add(loss, count),
            Input::Census(live) => self.tracker.reconcile(&live, self.now, &self.devices),
            Input::Identified(process, found) => self.tracker.identify(process, found, self.now),
            Input::Gpus(gpus) => self.devices.set_readings(gpus, self.now),
            Input::Placements { polled_at, placements } => {
                self.devices.set_placements(placements, polled_at);
                self.tracker.place(&self.devices);
            }
            Input::Attachments(attachments) => self.agent.attachments = Some(attachments),
        }
    }

    /// Does what has become due.
    pub fn tick(&mut self) {
        self.devices.expire(self.now);
        self.tracker.tick(self.now, &self.devices);
    }

    pub fn take_requests(&mut self) -> Vec<Request> {
        self.tracker.take_requests()
    }

    pub fn is_ready(&mut self) -> bool {
        self.sources.all_tried(self.now)
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot {
            hostname: self.hostname.clone(),
            sources: self.sources.statuses(),
            agent: self.agent.clone(),
            ..Snapshot::default()
        };
        self.tracker.describe(&mut snapshot);
        self.devices.describe(&mut snapshot, &self.tracker.by_listed_id());
        snapshot
    }
}
