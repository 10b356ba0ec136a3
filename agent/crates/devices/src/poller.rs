//! The collector that polls one reader on a timer, and names the processes that it finds.

use std::collections::HashMap;
use std::io;
use std::num::NonZeroU32;
use std::os::fd::AsFd as _;
use std::sync::Arc;
use std::time::{Duration, Instant};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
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

/// Listing processes takes a driver lock that workloads need too. So the extra polls for new
/// processes are limited to a burst of eight, and then one a second.
const PROCESS_POLL_QUOTA: Quota =
    Quota::per_second(NonZeroU32::MIN).allow_burst(NonZeroU32::new(8).unwrap());
/// NVML can be slow to start, so a poll that failed is tried again within this time.
const LONGEST_WAIT_TO_RETRY: Duration = Duration::from_secs(5);

/// The engine's requests for a poll ahead of the timer. Requests that wait together make one poll.
struct PollRequests {
    processes: Waker,
    everything: Waker,
}

/// Turns the engine's outputs into wake-ups of the polling thread.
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
    /// Whether the last poll succeeded. The engine's requests are ignored while polls fail.
    is_answering: bool,
    process_poll_limiter: DefaultDirectRateLimiter,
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
            process_poll_limiter: RateLimiter::direct(PROCESS_POLL_QUOTA),
        })
    }

    /// Makes one full poll, and serves the engine's requests until the next is due.
    fn run_one_interval(&mut self, context: &CollectorContext) {
        let began = Instant::now();
        self.poll(PollScope::Everything, context);
        // After a slow poll, the driver is left alone for at least as long as that poll took.
        let earliest_full_poll = Instant::now() + began.elapsed();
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
                next_poll = next_poll.min(earliest_full_poll);
            }
            if requests.processes.was_woken()
                && self.is_answering
                && self.process_poll_limiter.check().is_ok()
            {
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
        for device in &mut devices {
            device.kind = R::KIND;
        }
        let placements = self.identify_processes(&mut devices);
        // The engine must not conclude that a process has left a device whose list is unknown.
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

    /// Looks each listed process up in /proc, and returns which of them is on which device.
    fn identify_processes(&self, devices: &mut [Device]) -> Vec<ProcessPlacement> {
        let mut info_by_pid = HashMap::new();
        let mut placements = Vec::new();
        for device in devices {
            for listed in device.processes.iter_mut().flatten() {
                let info = info_by_pid
                    .entry(listed.pid)
                    .or_insert_with(|| warpwatch_host::read_process(listed.pid, &self.tenants));
                // If the agent is in a pid namespace, a pid of the host may name another process.
                let is_same_process = |info: &ProcessInfo| {
                    listed.is_translated
                        || self.tenants.sees_host_pids()
                        || listed.name.as_ref().is_some_and(|name| info.has_program_name(name))
                };
                listed.info = info.clone().filter(is_same_process);
                if let Some(info) = &listed.info {
                    let uuid = device.identity.uuid.clone();
                    let instance = listed.instance.and_then(|index| device.instances.get(index));
                    let gpu_instance = instance.and_then(|instance| instance.gpu_instance);
                    placements.push(ProcessPlacement { process: info.id, uuid, gpu_instance });
                }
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
            self.run_one_interval(context);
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
    struct PanickingReader {
        has_answered: bool,
    }

    impl DeviceReader for PanickingReader {
        const SOURCE: Source = Source::npu_reader("fragile");
        const KIND: DeviceKind = DeviceKind { class: DeviceClass::Npu, vendor: Vendor::Rebellions };

        fn read(&mut self, _: PollScope) -> Result<Vec<Device>, SourceStatus> {
            assert!(!self.has_answered, "a bug in a reader");
            self.has_answered = true;
            Ok(vec![Device::without_readings(Default::default(), DeviceCondition::Up)])
        }

        fn release(&mut self) -> bool {
            true
        }
    }

    #[test]
    fn a_panic_in_a_reader_is_reported_and_takes_its_readings_away() -> anyhow::Result<()> {
        let tenants = Arc::new(Tenants::new("/nonexistent".into()));
        let poller = DevicePoller::new(
            PanickingReader { has_answered: false },
            Duration::from_millis(10),
            tenants,
        )?;
        let (sink, inputs) = Sink::new(Arc::new(Waker::new()?));
        let supervisor = Supervisor::start(vec![Box::new(poller)], &sink)?;

        let seen = inputs.iter().take(4).map(|input| match input {
            Input::Devices { devices, .. } => {
                format!("{:?}", Vec::from_iter(devices.iter().map(|device| device.kind.class)))
            }
            Input::SourceStatus(_, status) => format!("{} {}", status.state.name(), status.reason),
            other => format!("{other:?}"),
        });
        assert_eq!(Vec::from_iter(seen), ["[Npu]", "healthy ", "failed panic", "[]"]);
        supervisor.stop(Duration::from_secs(30));
        Ok(())
    }
}
