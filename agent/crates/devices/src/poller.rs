//! The collector that polls one reader on a timer, and names the processes that it finds.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd as _;
use std::sync::Arc;
use std::time::{Duration, Instant};

use warpwatch_host::Tenants;
use warpwatch_model::device::{Device, PollScope, ProcessPlacement, Vendor};
use warpwatch_model::losses::Loss;
use warpwatch_model::messages::{Input, Output};
use warpwatch_model::process::ProcessInfo;
use warpwatch_runtime::check::CheckReport;
use warpwatch_runtime::collector::{Collector, CollectorSpec, Mailbox};
use warpwatch_runtime::context::CollectorContext;
use warpwatch_runtime::sys::{self, Waker};

use crate::reader::{DeviceReader, summarize};

/// Listing processes takes a lock that workloads need too. So polls ahead of the timer, for new
/// processes, are limited to a burst of this many and then one in each period.
const LISTING_BURST: u32 = 8;
const LISTING_PERIOD: Duration = Duration::from_secs(1);
/// NVML can be slow to start, so a poll that failed is tried again within this time.
const LONGEST_WAIT_TO_RETRY: Duration = Duration::from_secs(5);

/// The engine's requests for a poll ahead of the timer. Requests that wait together make one poll.
struct PollRequests {
    processes: Waker,
    everything: Waker,
}

struct PollMailbox(Arc<PollRequests>);

impl Mailbox for PollMailbox {
    fn offer(&self, output: &Output) -> Result<(), Loss> {
        match output {
            Output::PollDevices(PollScope::Processes) => self.0.processes.wake(),
            Output::PollDevices(PollScope::Everything) => self.0.everything.wake(),
            _ => {}
        }
        Ok(())
    }
}

pub struct DevicePoller<R> {
    reader: R,
    interval: Duration,
    tenants: Arc<Tenants>,
    requests: Arc<PollRequests>,
    is_answering: bool,
    budget_spent_until: Instant,
}

impl<R: DeviceReader> DevicePoller<R> {
    pub fn new(reader: R, interval: Duration, tenants: Arc<Tenants>) -> io::Result<Self> {
        Ok(Self {
            reader,
            interval,
            tenants,
            requests: Arc::new(PollRequests {
                processes: Waker::new()?,
                everything: Waker::new()?,
            }),
            is_answering: false,
            budget_spent_until: Instant::now(),
        })
    }

    /// Makes one full poll, and serves the engine's requests until the next is due.
    fn round(&mut self, context: &CollectorContext) {
        let began = Instant::now();
        self.poll(PollScope::Everything, context);
        // After a slow poll the driver gets some rest before the next.
        let rested_at = Instant::now() + began.elapsed();
        let interval = if self.is_answering {
            self.interval
        } else {
            self.interval.min(LONGEST_WAIT_TO_RETRY)
        };
        let mut next_poll = (began + interval).max(Instant::now() + interval / 2);
        let requests = self.requests.clone();
        while let Some(wait) = next_poll.checked_duration_since(Instant::now()) {
            context.wait_readable([requests.processes.as_fd(), requests.everything.as_fd()], wait);
            if !context.should_run() {
                return;
            }
            if requests.everything.was_woken() && self.is_answering {
                next_poll = next_poll.min(rested_at);
            }
            let now = Instant::now();
            let has_budget = self.budget_spent_until < now + LISTING_PERIOD * LISTING_BURST;
            if requests.processes.was_woken() && self.is_answering && has_budget {
                self.budget_spent_until = self.budget_spent_until.max(now) + LISTING_PERIOD;
                self.poll(PollScope::Processes, context);
            }
        }
    }

    fn poll(&mut self, scope: PollScope, context: &CollectorContext) {
        let polled_at = sys::monotonic_now();
        let outcome = self.reader.read(scope);
        let poll_time = sys::monotonic_now() - polled_at;
        self.is_answering = outcome.is_ok();
        let mut devices = match outcome {
            Ok(devices) => devices,
            Err(status) => {
                context.send(Input::Devices { source: R::SOURCE, devices: Vec::new(), poll_time });
                context.report(&R::SOURCE, status);
                return;
            }
        };
        devices.iter_mut().for_each(|device| device.kind = R::KIND);
        let placements = self.identify_processes(&mut devices);
        let unlisted = devices.iter().filter(|device| device.processes.is_none());
        let unlisted = unlisted.filter_map(|device| device.identity.uuid.clone()).collect();
        let mut status = None;
        if scope == PollScope::Everything {
            status = summarize(R::KIND.class, &devices);
            context.send(Input::Devices { source: R::SOURCE, devices, poll_time });
        }
        if Self::SERVES_TRACED_PROCESSES {
            context.send(Input::Placements { polled_at, placements, unlisted });
        }
        if let Some(status) = status {
            context.report(&R::SOURCE, status);
        }
    }

    /// The probes trace CUDA, so only NVIDIA's GPUs matter to the engine's traced processes.
    const SERVES_TRACED_PROCESSES: bool = matches!(R::KIND.vendor, Vendor::Nvidia);

    fn identify_processes(&self, devices: &mut [Device]) -> Vec<ProcessPlacement> {
        let mut known = HashMap::new();
        let mut placements = Vec::new();
        for device in devices {
            for listed in device.processes.iter_mut().flatten() {
                let found = known.entry(listed.pid);
                let found = found
                    .or_insert_with(|| warpwatch_host::read_process(listed.pid, &self.tenants));
                // In a pid namespace, a host's pid may be a bystander's.
                let is_it = |info: &ProcessInfo| {
                    listed.is_translated
                        || self.tenants.sees_host_pids()
                        || listed.name.as_ref().is_some_and(|name| info.is_called(name))
                };
                listed.info = found.clone().filter(is_it);
                placements.extend(listed.info.as_ref().map(|info| ProcessPlacement {
                    process: info.id,
                    uuid: device.identity.uuid.clone(),
                }));
            }
        }
        placements
    }
}

impl<R: DeviceReader> Collector for DevicePoller<R> {
    fn spec(&self) -> CollectorSpec {
        CollectorSpec {
            holds_driver: true,
            ..CollectorSpec::new(R::SOURCE.to_string(), [R::SOURCE])
        }
    }

    fn mailbox(&mut self) -> Option<Box<dyn Mailbox>> {
        Self::SERVES_TRACED_PROCESSES.then(|| Box::new(PollMailbox(self.requests.clone())) as _)
    }

    fn run(&mut self, context: &CollectorContext) {
        self.reader.connect(context.sink());
        while context.should_run() {
            self.round(context);
        }
    }

    fn release(&mut self, context: &CollectorContext) -> bool {
        context.send(Input::Devices {
            source: R::SOURCE,
            devices: Vec::new(),
            poll_time: Duration::ZERO,
        });
        self.reader.release()
    }

    fn check(&mut self) -> CheckReport {
        self.reader.check()
    }
}

#[cfg(test)]
mod tests {
    use warpwatch_model::device::{DeviceClass, DeviceCondition, DeviceKind};
    use warpwatch_model::source::{Source, SourceStatus};
    use warpwatch_runtime::sink::Sink;
    use warpwatch_runtime::supervisor::Supervisor;

    use super::*;

    /// It answers once, and then panics at every poll.
    struct Fragile {
        has_answered: bool,
    }

    impl DeviceReader for Fragile {
        const SOURCE: Source = Source::npu_reader("fragile");
        const KIND: DeviceKind = DeviceKind { class: DeviceClass::Npu, vendor: Vendor::Rebellions };

        fn read(&mut self, _: PollScope) -> Result<Vec<Device>, SourceStatus> {
            assert!(!std::mem::replace(&mut self.has_answered, true), "a bug in a reader");
            Ok(vec![Device::without_readings(Default::default(), DeviceCondition::Up)])
        }

        fn release(&mut self) -> bool {
            true
        }
    }

    #[test]
    fn a_panic_in_a_reader_is_reported_and_takes_its_readings_away() -> anyhow::Result<()> {
        let tenants = Arc::new(Tenants::new("/nonexistent".into()));
        let poller =
            DevicePoller::new(Fragile { has_answered: false }, Duration::from_millis(10), tenants)?;
        let (sink, inputs) = Sink::new(Arc::new(Waker::new()?));
        let supervisor = Supervisor::start(vec![Box::new(poller)], &sink)?;

        let seen = inputs.iter().take(4).map(|input| match input {
            Input::Devices { devices, .. } => {
                format!("{:?}", Vec::from_iter(devices.iter().map(|one| one.kind.class)))
            }
            Input::SourceStatus(_, status) => format!("{} {}", status.state.name(), status.reason),
            other => format!("{other:?}"),
        });
        assert_eq!(Vec::from_iter(seen), ["[Npu]", "healthy ", "failed panic", "[]"]);
        supervisor.stop(Duration::from_secs(30));
        Ok(())
    }
}
