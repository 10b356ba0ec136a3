//! The GPUs' reader. NVML runs in a child process, because a driver call can hang for good, write
//! past its buffer or pin an old library, and only a process can be abandoned and replaced.

mod activity;
mod calls;
mod child;
mod gpu;
mod links;
mod mig;
mod poller;
mod raw;
mod residents;
mod sensors;
mod worker;
mod xids;

pub use poller::{POLLER_COMMAND, serve_as_poller};

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use warpwatch_model::device::{
    Device, DeviceClass, DeviceCondition, DeviceIdentity, DeviceKind, PollScope, Vendor,
};
use warpwatch_model::source::{Source, SourceStatus};
use warpwatch_runtime::check::{Check, CheckReport, CheckResult};
use warpwatch_runtime::killed_children::KilledChildren;
use warpwatch_runtime::sink::Sink;

use self::child::Poller;
use self::poller::Question;
use crate::config::DeviceConfig;
use crate::reader::{DeviceReader, patience, summarize};

/// `doctor` waits as long as the default interval allows, whatever the options say.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const LIBRARY: &str = "libnvidia-ml.so.1";
/// What the poller gets on top of the time that it gives the GPUs.
const MARGIN: Duration = Duration::from_secs(1);
/// How long trouble may last before a new process has a try. It doubles while tries fail, since
/// without persistence mode NVML can take a minute to bring up every GPU.
const FIRST_GRACE: Duration = Duration::from_secs(10);
const LONGEST_GRACE: Duration = Duration::from_secs(80);

pub struct NvmlReader {
    library: Option<PathBuf>,
    host_root: PathBuf,
    interval: Duration,
    /// Xids are sent here as they come. `doctor` has none.
    sink: Option<Sink>,
    poller: Option<Poller>,
    /// Tries a GPU that does not answer the poller, which goes on serving the others meanwhile.
    successor: Option<Poller>,
    killed: KilledChildren,
    /// They outlive the poller, which cannot name a GPU that it never reached.
    identities: Vec<DeviceIdentity>,
    /// After a pause, a GPU that has gone was meant to.
    was_paused: bool,
    troubled_since: Option<Instant>,
    grace: Duration,
}

impl NvmlReader {
    pub fn new(config: &DeviceConfig) -> Self {
        Self {
            library: config.nvml.clone(),
            host_root: config.host_root.clone(),
            interval: config.interval,
            sink: None,
            poller: None,
            successor: None,
            killed: KilledChildren::default(),
            identities: Vec::new(),
            was_paused: false,
            troubled_since: None,
            grace: FIRST_GRACE,
        }
    }

    fn question(&self, scope: PollScope) -> Question {
        let patience = patience(self.interval);
        Question { scope, wait: self.interval.min(patience), patience }
    }

    /// `None` if the poller has not answered in time.
    fn ask(&mut self, question: Question) -> Result<Option<Vec<Device>>, SourceStatus> {
        let poller = match &mut self.poller {
            Some(poller) => poller,
            None if self.killed.is_full() => return Ok(None),
            None => self.poller.insert(
                Poller::spawn(&self.find_library()?)
                    .map_err(broken)?
                    .pass_on_xids(self.sink.as_ref()),
            ),
        };
        loop {
            let is_fresh = poller.ask_unless_asked(question).map_err(broken)?;
            let answer = poller.answer(question.patience + MARGIN).map_err(broken)?;
            let Some(gpus) = answer else { return Ok(None) };
            // The answer to an earlier question may be of any age.
            if is_fresh || gpus.is_err() {
                return gpus.map(Some);
            }
        }
    }

    fn kill_pollers(&mut self) {
        for poller in [self.poller.take(), self.successor.take()].into_iter().flatten() {
            self.killed.kill(poller.into_process());
        }
    }

    /// Notes that something does not answer, and returns whether it is time for a new process.
    fn is_out_of_grace(&mut self) -> bool {
        let is_out = self.troubled_since.get_or_insert_with(Instant::now).elapsed() >= self.grace;
        if is_out {
            (self.troubled_since, self.grace) = (None, LONGEST_GRACE.min(self.grace * 2));
        }
        is_out
    }

    /// A new process loads the library anew, which heals a replaced or reloaded driver.
    fn renew_if_needed(&mut self, gpus: &[Device]) {
        let lost = gpus.iter().filter(|gpu| gpu.condition == DeviceCondition::Lost).count();
        let up = count_answering(gpus);
        if up == gpus.len() {
            (self.troubled_since, self.grace) = (None, FIRST_GRACE);
        } else if lost == gpus.len() || (up == 0 && self.is_out_of_grace()) {
            return self.kill_pollers();
        } else if up > 0 && self.is_out_of_grace() {
            self.start_successor();
        }

        let Some(mut successor) = self.successor.take() else { return };
        match successor.answer(Duration::from_millis(1)) {
            Ok(None) => self.successor = Some(successor),
            Ok(Some(Ok(theirs))) if count_answering(&theirs) > up => {
                self.kill_pollers();
                self.poller = Some(successor.pass_on_xids(self.sink.as_ref()));
            }
            _ => self.killed.kill(successor.into_process()),
        }
    }

    fn start_successor(&mut self) {
        if let Some(slow) = self.successor.take() {
            self.killed.kill(slow.into_process());
        } else if self.killed.is_empty() {
            let question = self.question(PollScope::Everything);
            self.successor = self.find_library().ok().and_then(|path| Poller::spawn(&path).ok());
            if let Some(successor) = &mut self.successor {
                // A failure shows when the answer is read.
                let _ =
                    successor.ask_unless_asked(Question { wait: question.patience, ..question });
            }
        }
    }

    fn remember_identities(&mut self, gpus: &mut Vec<Device>) {
        // With another count, indexes have moved.
        if gpus.len() == self.identities.len() {
            let uuids: Vec<_> = gpus.iter().map(|gpu| gpu.identity.uuid.clone()).collect();
            for (gpu, known) in gpus.iter_mut().zip(&self.identities) {
                if gpu.identity.uuid.is_none() && !uuids.contains(&known.uuid) {
                    gpu.identity = known.clone();
                }
            }
        }
        if !std::mem::take(&mut self.was_paused) {
            let is_missing = |known: &&DeviceIdentity| {
                known.uuid.is_some() && gpus.iter().all(|gpu| gpu.identity.uuid != known.uuid)
            };
            let missing = self
                .identities
                .iter()
                .filter(is_missing)
                .take(self.identities.len().saturating_sub(gpus.len()));
            let missing: Vec<_> = missing
                .map(|known| Device::without_readings(known.clone(), DeviceCondition::Lost))
                .collect();
            gpus.extend(missing);
        }
        self.identities = gpus.iter().map(|gpu| gpu.identity.clone()).collect();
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
                    not_found(format!("no {LIBRARY} under {}", self.host_root.display()))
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
        self.interval = CHECK_INTERVAL;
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
        match self.ask(self.question(scope)) {
            Ok(Some(mut gpus)) => {
                self.remember_identities(&mut gpus);
                if gpus.is_empty() {
                    // NVML may count them only when it starts.
                    self.kill_pollers();
                    return Err(
                        SourceStatus::failed("no_devices", "NVML finds no GPU").waiting_for("one")
                    );
                }
                if scope == PollScope::Everything {
                    self.renew_if_needed(&gpus);
                }
                Ok(gpus)
            }
            Ok(None) => {
                if self.is_out_of_grace() {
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
            poller.let_finish(MARGIN);
        }
        self.kill_pollers();
        self.was_paused = true;
        (self.troubled_since, self.grace) = (None, FIRST_GRACE);
        self.killed.is_empty()
    }
}

fn count_answering(gpus: &[Device]) -> usize {
    gpus.iter()
        .filter(|gpu| !matches!(gpu.condition, DeviceCondition::Lost | DeviceCondition::Stalled))
        .count()
}

fn broken(error: io::Error) -> SourceStatus {
    // Which call finds the socket closed is chance, and the log should say it once.
    log::debug!("the process that polls NVML: {error}");
    SourceStatus::failed(
        "poller_failed",
        "the process that polls NVML died or could not be started",
    )
}
