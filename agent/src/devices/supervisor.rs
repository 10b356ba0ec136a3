//! Polls NVML on a timer through the poller process, and replaces that process when it fails.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::process::Child;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use super::child::Poller;
use super::reading::{Answer, Gpu, Placement, Question};
use crate::config::Options;
use crate::engine::Input;
use crate::host::{self, ProcessInfo};
use crate::pipeline::{Inbox, Reporter};
use crate::source::{Source, Status};
use crate::sys;

const LIBRARY: &str = "libnvidia-ml.so.1";
const SHORTEST_PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_PATIENCE: Duration = Duration::from_secs(4);
/// How long a stalled call may go on before its process is replaced.
const POLL_LIMIT: Duration = Duration::from_secs(10);
/// Without persistence mode, starting NVML brings up every GPU in turn.
const START_LIMIT: Duration = Duration::from_secs(60);
/// Killed pollers that the driver has not let go of. With this many, no new one is started.
const MAX_STUCK: usize = 2;

/// Listing processes takes a lock that workloads need too. So polls ahead of the timer, for new
/// processes, are limited to a burst of this many and then one in each period.
const LOCATE_BURST: u32 = 8;
const LOCATE_PERIOD: Duration = Duration::from_secs(1);

/// Starts polling. A message on the returned queue asks for the process lists at once.
pub fn start(options: &Options, inbox: Inbox) -> io::Result<SyncSender<()>> {
    let (requests, queue) = sync_channel(1);
    let supervisor = Supervisor {
        library: options.nvml.clone(),
        host_root: options.host_root.clone(),
        interval: options.device_interval,
        reporter: Reporter::new(Source::Nvml, &inbox),
        inbox,
        poller: None,
        killed: Vec::new(),
    };
    std::thread::Builder::new().name("devices".into()).spawn(move || supervisor.run(&queue))?;
    Ok(requests)
}

struct Supervisor {
    library: Option<PathBuf>,
    host_root: PathBuf,
    interval: Duration,
    inbox: Inbox,
    reporter: Reporter,
    poller: Option<Poller>,
    killed: Vec<Child>,
}

impl Supervisor {
    fn run(mut self, locate_requests: &Receiver<()>) {
        let mut budget_spent_until = Instant::now();
        loop {
            let began = Instant::now();
            self.poll(Question::Everything);
            // After a slow poll the driver gets some rest before the next.
            let next_poll = (began + self.interval).max(Instant::now() + self.interval / 2);
            while let Some(wait) = next_poll.checked_duration_since(Instant::now()) {
                match locate_requests.recv_timeout(wait) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) => break,
                    Ok(()) => {}
                }
                let now = Instant::now();
                if self.poller.is_some() && budget_spent_until < now + LOCATE_PERIOD * LOCATE_BURST
                {
                    budget_spent_until = budget_spent_until.max(now) + LOCATE_PERIOD;
                    self.poll(Question::Processes);
                }
            }
        }
    }

    fn poll(&mut self, question: Question) {
        self.killed.retain_mut(|process| matches!(process.try_wait(), Ok(None)));
        let polled_at = sys::monotonic_now();
        let mut gpus = match self.ask(question) {
            Ok(gpus) => gpus,
            Err(status) => {
                // A new process loads the library anew, which heals a replaced or reloaded driver.
                self.killed.extend(self.poller.take().map(Poller::kill));
                return self.reporter.report(status);
            }
        };
        let placements = identify_residents(&mut gpus);
        let unlisted = gpus
            .iter()
            .filter(|gpu| gpu.processes.is_none())
            .filter_map(|gpu| gpu.uuid.clone())
            .collect();
        let status = summarize(&gpus);
        if question == Question::Everything {
            self.inbox.send(Input::Gpus(gpus));
        }
        self.inbox.send(Input::Placements { polled_at, placements, unlisted });
        if question == Question::Everything {
            self.reporter.report(status);
        }
    }

    fn ask(&mut self, question: Question) -> Answer {
        let stalled =
            Status::failed("stalled", "an NVML call has not returned; the driver may be hung");
        let broken = |error: io::Error| {
            Status::failed("poller_failed", format!("the process that polls NVML failed: {error}"))
        };
        let limit = if self.poller.is_some() { POLL_LIMIT } else { START_LIMIT };
        let poller = match &mut self.poller {
            Some(poller) => poller,
            None if self.killed.len() >= MAX_STUCK => return Err(stalled),
            None => self.poller.insert(Poller::spawn(&self.find_library()?).map_err(broken)?),
        };
        poller.ask(question).map_err(broken)?;
        let patience = self.interval.clamp(SHORTEST_PATIENCE, LONGEST_PATIENCE);
        if let Some(answer) = poller.answer(patience).map_err(broken)? {
            return answer;
        }
        self.reporter.report(stalled.clone());
        poller.answer(limit).map_err(broken)?.unwrap_or(Err(stalled))
    }

    fn find_library(&self) -> Result<PathBuf, Status> {
        let missing = |detail| Status::failed("library_not_found", detail);
        match &self.library {
            Some(path) if path.exists() => Ok(path.clone()),
            Some(path) => {
                Err(missing(format!("{} does not exist; waiting for it", path.display())))
            }
            None => {
                host::find_library(&self.host_root, LIBRARY).into_iter().next().ok_or_else(|| {
                    missing(format!(
                        "no {LIBRARY} under {}; waiting for it. If the driver is elsewhere, set \
                     --nvml or --host-root",
                        self.host_root.display()
                    ))
                })
            }
        }
    }
}

fn identify_residents(gpus: &mut [Gpu]) -> Vec<Placement> {
    let mut known = HashMap::new();
    let mut placements = Vec::new();
    for gpu in gpus {
        for resident in gpu.processes.iter_mut().flatten() {
            let pid = resident.pid;
            resident.info.clone_from(known.entry(pid).or_insert_with(|| ProcessInfo::read(pid)));
            let placement =
                |info: &ProcessInfo| Placement { process: info.id, uuid: gpu.uuid.clone() };
            placements.extend(resident.info.as_ref().map(placement));
        }
    }
    placements
}

fn summarize(gpus: &[Gpu]) -> Status {
    match gpus.iter().filter(|gpu| !gpu.up).count() {
        0 => Status::healthy(format!("GPUs found: {}", gpus.len())),
        down => {
            Status::degraded("gpu_down", format!("{down} of {} GPUs do not answer", gpus.len()))
        }
    }
}
