//! The agent's reader of NVIDIA's GPUs. It sends each poll to the poller process, and replaces that
//! process when it or its GPUs stop answering.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use warpwatch_model::device::{
    Device, DeviceClass, DeviceCondition, DeviceKind, PciGpus, PollScope, Vendor,
};
use warpwatch_model::messages::Input;
use warpwatch_model::source::{Source, SourceStatus, reason};
use warpwatch_runtime::check::{Check, CheckReport, CheckResult};
use warpwatch_runtime::killed_children::KilledChildren;
use warpwatch_runtime::sink::Sink;

use super::backoff::RestartBackoff;
use super::crashes::CrashPrecautions;
use super::known_gpus::KnownGpus;
use super::pci_bus::PciScanner;
use super::poller_handle::PollerHandle;
use super::protocol::PollRequest;
use crate::config::DeviceConfig;
use crate::reader::{DeviceReader, stall_limit, summarize};

/// How long a GPU may take depends on the interval. `doctor` polls once, and always uses the default.
const DOCTOR_INTERVAL: Duration = Duration::from_secs(5);
const POLLER_FAILED: &str = "poller_failed";
const LIBRARY: &str = "libnvidia-ml.so.1";
/// The agent waits for the poller this much longer than the poller waits for the GPUs.
const REPLY_MARGIN: Duration = Duration::from_secs(1);

pub struct NvmlReader {
    /// The library that `--nvml` names. Without it, the host's is searched for.
    library: Option<PathBuf>,
    host_root: PathBuf,
    interval: Duration,
    /// Xids are sent here as they come. It is `None` under `doctor`, which has no engine.
    sink: Option<Sink>,
    poller: Option<PollerHandle>,
    /// A second poller, on trial while some GPUs do not answer the first, which serves the others.
    candidate: Option<PollerHandle>,
    killed: KilledChildren,
    known_gpus: KnownGpus,
    backoff: RestartBackoff,
    precautions: CrashPrecautions,
    pci_scanner: PciScanner,
    pci_gpus: PciGpus,
}

impl NvmlReader {
    pub fn new(config: &DeviceConfig) -> Self {
        Self {
            library: config.nvml.clone(),
            host_root: config.host_root.clone(),
            interval: config.interval,
            sink: None,
            poller: None,
            candidate: None,
            killed: KilledChildren::default(),
            known_gpus: KnownGpus::default(),
            backoff: RestartBackoff::new(),
            precautions: CrashPrecautions::default(),
            pci_scanner: PciScanner::new(&config.host_root),
            pci_gpus: PciGpus::default(),
        }
    }

    fn request(&self, scope: PollScope) -> PollRequest {
        let stalled_after = stall_limit(self.interval);
        let precautions = self.precautions.clone();
        // The next GPU must not be announced while a slow one can still crash.
        let late_after = if precautions.reads_one_at_a_time {
            stalled_after
        } else {
            self.interval.min(stalled_after)
        };
        PollRequest { scope, late_after, stalled_after, precautions }
    }

    /// Works like [`Self::poll`], but replaces a poller that dies, for as long as each death tells
    /// more about its cause and there is time.
    fn poll_despite_crashes(
        &mut self,
        scope: PollScope,
    ) -> Result<Option<Vec<Device>>, SourceStatus> {
        let deadline = Instant::now() + stall_limit(self.interval);
        loop {
            let status = match self.poll(&self.request(scope)) {
                Err(status) if status.reason == POLLER_FAILED => status,
                Ok(Some(gpus)) if self.precautions.covers_all(gpus.len()) => {
                    self.precautions = CrashPrecautions::default();
                    return Err(poller_failed(io::Error::other(
                        "it crashes on every GPU that it reads",
                    )));
                }
                outcome => return outcome,
            };
            let announced = self.poller.as_ref().and_then(PollerHandle::announced_gpu);
            self.kill_pollers();
            if !self.precautions.note_death(announced) || Instant::now() >= deadline {
                return Err(status);
            }
        }
    }

    fn scan_pci_bus(&mut self) {
        let Some(sink) = &self.sink else { return };
        let pci_gpus = self.pci_scanner.scan();
        if pci_gpus != self.pci_gpus {
            sink.send(Input::PciGpus(pci_gpus.clone()));
            self.pci_gpus = pci_gpus;
        }
    }

    /// Starts the poller if there is none. Returns `None` if it has not replied in time, or if too
    /// many earlier pollers are stuck to start another.
    fn poll(&mut self, request: &PollRequest) -> Result<Option<Vec<Device>>, SourceStatus> {
        let poller = match &mut self.poller {
            Some(poller) => poller,
            None if self.killed.has_too_many_stuck() => return Ok(None),
            None => {
                let poller = PollerHandle::spawn(&self.find_library()?).map_err(poller_failed)?;
                poller.forward_xids_to(self.sink.as_ref());
                self.poller.insert(poller)
            }
        };
        loop {
            let is_fresh = poller.send_unless_pending(request).map_err(poller_failed)?;
            let limit = request.stalled_after + REPLY_MARGIN;
            let Some(reply) = poller.receive(limit).map_err(poller_failed)? else {
                return Ok(None);
            };
            // The readings for an earlier request may be of any age, so the loop asks again.
            if is_fresh || reply.is_err() {
                return reply.map(Some);
            }
        }
    }

    fn kill_pollers(&mut self) {
        for poller in [self.poller.take(), self.candidate.take()].into_iter().flatten() {
            self.killed.kill(poller.into_process());
        }
    }

    /// A new process loads the library again, which recovers from a replaced or reloaded driver.
    fn replace_poller_if_needed(&mut self, gpus: &[Device]) {
        let lost = gpus.iter().filter(|gpu| gpu.condition == DeviceCondition::Lost).count();
        let answering = count_answering(gpus);
        // NVML may count the GPUs only when it starts, so only a new poller finds one that is back.
        if answering == gpus.len() && self.pci_gpus.unlisted(gpus).is_empty() {
            self.backoff = RestartBackoff::new();
        } else if lost == gpus.len() || (answering == 0 && self.backoff.record_failure()) {
            self.kill_pollers();
            self.precautions = CrashPrecautions::default();
        } else if answering > 0 && self.backoff.record_failure() {
            self.start_candidate();
        }
        self.promote_candidate_if_better(answering);
    }

    /// Once the candidate has replied, it takes over if more GPUs answer it, and is killed if not.
    fn promote_candidate_if_better(&mut self, answering_now: usize) {
        let Some(mut candidate) = self.candidate.take() else { return };
        match candidate.receive(Duration::from_millis(1)) {
            Ok(None) => self.candidate = Some(candidate),
            Ok(Some(Ok(gpus))) if count_answering(&gpus) > answering_now => {
                self.kill_pollers();
                candidate.forward_xids_to(self.sink.as_ref());
                self.poller = Some(candidate);
                self.precautions = CrashPrecautions::default();
            }
            _ => self.killed.kill(candidate.into_process()),
        }
    }

    /// If the previous candidate has still not replied, this only kills that one.
    fn start_candidate(&mut self) {
        if let Some(unresponsive) = self.candidate.take() {
            self.killed.kill(unresponsive.into_process());
        } else if self.killed.have_all_exited() {
            let mut request = self.request(PollScope::Everything);
            request.late_after = request.stalled_after;
            request.precautions = CrashPrecautions::default();
            self.candidate =
                self.find_library().ok().and_then(|path| PollerHandle::spawn(&path).ok());
            if let Some(candidate) = &mut self.candidate {
                // A failure to send shows when the reply is read.
                let _ = candidate.send_unless_pending(&request);
            }
        }
    }

    fn find_library(&self) -> Result<PathBuf, SourceStatus> {
        let not_found = |detail| SourceStatus::failed("library_not_found", detail);
        match &self.library {
            Some(path) if path.exists() => Ok(path.clone()),
            Some(path) => {
                Err(not_found(format!("{} does not exist", path.display())).waiting_for("it"))
            }
            None => warpwatch_host::find_library(&self.host_root, LIBRARY)
                .into_iter()
                .next()
                .ok_or_else(|| {
                    not_found(format!("there is no {LIBRARY} under {}", self.host_root.display()))
                        .waiting_for("it. If the driver is elsewhere, set --nvml or --host-root")
                }),
        }
    }
}

impl DeviceReader for NvmlReader {
    const SOURCE: Source = Source::NVML;
    const KIND: DeviceKind = DeviceKind { class: DeviceClass::Gpu, vendor: Vendor::Nvidia };

    fn connect(&mut self, sink: &Sink) {
        self.sink = Some(sink.clone());
    }

    fn check(&mut self) -> CheckReport {
        self.interval = DOCTOR_INTERVAL;
        let status = match self.read(PollScope::Everything) {
            Ok(gpus) => summarize(DeviceClass::Gpu, &gpus)
                .unwrap_or_else(|| SourceStatus::degraded("slow", "the GPUs answer slowly")),
            Err(status) => status,
        };
        self.release();
        let fix = "install and load the NVIDIA driver, or set --nvml or --host-root";
        CheckReport {
            checks: vec![Check::of_status(
                "driver",
                &status,
                CheckResult::FailUnlessAnythingIsWatched,
                fix,
            )],
            has_something_to_watch: status.state.is_up(),
        }
    }

    fn read(&mut self, scope: PollScope) -> Result<Vec<Device>, SourceStatus> {
        self.killed.reap();
        match self.poll_despite_crashes(scope) {
            Ok(Some(mut gpus)) => {
                if scope == PollScope::Everything {
                    self.precautions.reads_one_at_a_time = false;
                    self.scan_pci_bus();
                }
                self.known_gpus.reconcile(&mut gpus);
                if gpus.is_empty() {
                    // NVML may count the GPUs only when it starts, so the next poll restarts it.
                    self.kill_pollers();
                    return Err(SourceStatus::failed(reason::NO_DEVICES, "NVML finds no GPU")
                        .waiting_for("one"));
                }
                if scope == PollScope::Everything {
                    self.replace_poller_if_needed(&gpus);
                }
                Ok(gpus)
            }
            Ok(None) => {
                if self.backoff.record_failure() {
                    self.kill_pollers();
                }
                Err(SourceStatus::failed(
                    "stalled",
                    "an NVML call has not returned; the driver may be hung",
                ))
            }
            Err(status) => {
                self.kill_pollers();
                Err(status)
            }
        }
    }

    fn release(&mut self) -> bool {
        if let Some(poller) = &mut self.poller {
            poller.shut_down(REPLY_MARGIN);
        }
        self.kill_pollers();
        self.known_gpus.allow_gpus_to_disappear();
        self.precautions = CrashPrecautions::default();
        self.backoff = RestartBackoff::new();
        self.killed.have_all_exited()
    }
}

fn count_answering(gpus: &[Device]) -> usize {
    gpus.iter()
        .filter(|gpu| !matches!(gpu.condition, DeviceCondition::Lost | DeviceCondition::Stalled))
        .count()
}

fn poller_failed(error: io::Error) -> SourceStatus {
    // The error depends on which call finds the socket closed. It stays out of the status, so that
    // the status does not change and is logged only once.
    log::debug!("the process that polls NVML: {error}");
    SourceStatus::failed(POLLER_FAILED, "the process that polls NVML died or could not be started")
}
