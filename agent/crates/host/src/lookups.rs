//! Answers the engine's questions about processes: their names, workloads, visible GPUs and ranks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use warpwatch_model::jobs::HostJobs;
use warpwatch_model::losses::Loss;
use warpwatch_model::messages::{Input, Output};
use warpwatch_model::process::{Lookup, ProcessId, ProcessInfo, ProcfsId};
use warpwatch_model::source::Source;
use warpwatch_runtime::check::{Check, CheckReport, CheckResult};
use warpwatch_runtime::collector::{Collector, CollectorSpec, Mailbox};
use warpwatch_runtime::context::CollectorContext;

use crate::cgroup::Cgroup;
use crate::environment::{Environment, read_environment};
use crate::jobs::{BatchJobs, JobMember};
use crate::process::read_process;
use crate::tenants::{CgroupLabels, Tenants};

const SOURCE: Source = Source::new("tenants");
/// This many processes can be waiting to be looked up again.
const MAX_RETRIES_WAITING: usize = 4096;
/// The kubelet records a container's name only after it has started the container.
const RETRY_AFTER: Duration = Duration::from_secs(2);
const RETRIES: u32 = 5;

enum Job {
    Lookup(Lookup),
    /// The result of a read of a process's environment that was abandoned and has since returned.
    LateEnvironment(ProcessId, Environment),
    /// The same, for a process that only a GPU lists.
    LateLauncher(ProcfsId, Environment),
}

/// Another look at a process whose workload lacked names.
struct Retry {
    due_at: Instant,
    process: ProcessId,
    retries_left: u32,
}

pub struct LookupCollector {
    tenants: Arc<Tenants>,
    batch_jobs: Arc<BatchJobs>,
    sender: SyncSender<Job>,
    queue: Receiver<Job>,
    retries: VecDeque<Retry>,
}

impl LookupCollector {
    /// The queue has room for a lookup of every process that the probes can follow.
    pub fn new(tenants: Arc<Tenants>, batch_jobs: Arc<BatchJobs>, live_processes: usize) -> Self {
        let (sender, queue) = sync_channel(live_processes);
        Self { tenants, batch_jobs, sender, queue, retries: VecDeque::new() }
    }

    /// Sends the engine what /proc says about a process that has just started or run exec.
    fn look_up(&mut self, process: ProcessId, context: &CollectorContext) {
        // A late result goes through the queue, so that it reaches the engine after this answer.
        let queue = self.sender.clone();
        let take_late = move |environment| {
            // The collector owns the queue's other end for as long as the agent runs.
            let _ = queue.send(Job::LateEnvironment(process, environment));
        };
        let environment = read_environment(process.pid, take_late);
        // The pid may have been reused. The start time is checked last, so it covers both reads.
        let info = self.read_names(process, RETRIES);
        if info.is_some() && environment.is_err() {
            context.send(Input::VisibilityDelayed(process));
        }
        let Environment { visibility, launcher, batch } = environment.unwrap_or_default();
        let is_in_batch_job = info.as_ref().is_some_and(|info| info.workload.is_batch_job());
        let member = is_in_batch_job.then(|| JobMember::read(process.pid, &self.tenants)).flatten();
        if info.is_some() {
            context.send(Input::Launcher(process, launcher));
        }
        context.send(Input::Identified(process, info.map(|info| (info, visibility))));
        // This comes last, since it reads the environment of another process.
        if let Some(member) = member {
            let jobs = vec![self.batch_jobs.job_of(&member, &batch)];
            context.send(Input::HostJobs(HostJobs { jobs, ..HostJobs::default() }));
        }
    }

    fn look_up_launcher(&self, process: ProcfsId, context: &CollectorContext) {
        let queue = self.sender.clone();
        let take_late = move |environment| {
            let _ = queue.send(Job::LateLauncher(process, environment));
        };
        if let Ok(environment) = read_environment(process.pid, take_late) {
            self.send_launcher(process, environment, context);
        }
    }

    /// The pid may have been reused, so the start time is checked after the read.
    fn send_launcher(
        &self,
        process: ProcfsId,
        environment: Environment,
        context: &CollectorContext,
    ) {
        if read_process(process.pid, &self.tenants).is_some_and(|info| info.id == process) {
            context.send(Input::ListedLauncher(process, environment.launcher));
        }
    }

    /// Plans another look if names are missing. Returns `None` if the process has gone.
    fn read_names(&mut self, process: ProcessId, retries_left: u32) -> Option<ProcessInfo> {
        let info = read_process(process.pid, &self.tenants)
            .filter(|info| info.id == process.procfs_id())?;
        self.batch_jobs.note_lookup(process.pid);
        if info.lacks_names && retries_left > 0 && self.retries.len() < MAX_RETRIES_WAITING {
            let due_at = Instant::now() + RETRY_AFTER;
            self.retries.push_back(Retry { due_at, process, retries_left: retries_left - 1 });
        }
        Some(info)
    }
}

impl Collector for LookupCollector {
    fn spec(&self) -> CollectorSpec {
        CollectorSpec::new("lookups", [SOURCE])
    }

    fn mailbox(&mut self) -> Option<Box<dyn Mailbox>> {
        Some(Box::new(LookupMailbox(self.sender.clone())))
    }

    fn run(&mut self, context: &CollectorContext) {
        // The engine waits only briefly for an answer, so the first one must not include the start
        // of the thread that reads environments. Reading the agent's own starts that thread now.
        let _ = read_environment(std::process::id(), drop);
        context.report(&SOURCE, self.tenants.status());
        while context.should_run() {
            let next_retry = self.retries.front().map(|retry| retry.due_at);
            let limit =
                next_retry.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
            match context.idle(|| self.queue.recv_timeout(limit)) {
                Ok(Job::Lookup(Lookup::Process(process))) => self.look_up(process, context),
                Ok(Job::LateEnvironment(process, Environment { visibility, launcher, .. })) => {
                    context.send(Input::Launcher(process, launcher));
                    context.send(Input::LateVisibility(process, visibility))
                }
                Ok(Job::Lookup(Lookup::Launcher(process))) => {
                    self.look_up_launcher(process, context)
                }
                Ok(Job::Lookup(Lookup::UserName(_))) => {}
                Ok(Job::LateLauncher(process, environment)) => {
                    self.send_launcher(process, environment, context)
                }
                Ok(Job::Lookup(Lookup::Cgroups(process, names))) => {
                    let CgroupLabels { workload, instance, .. } =
                        self.tenants.labels_of(Cgroup::from_probes(&names));
                    context.send(Input::Workload(process, workload, instance));
                }
                Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {
                    if let Some(Retry { process, retries_left, .. }) = self.retries.pop_front()
                        && let Some(info) = self.read_names(process, retries_left)
                    {
                        context.send(Input::Identified(process, Some((info, None))));
                    }
                }
            }
        }
    }

    fn check(&mut self) -> CheckReport {
        let check = Check::of_status("namespaces", &self.tenants.status(), CheckResult::Fail, "");
        CheckReport { checks: vec![check], ..CheckReport::default() }
    }
}

struct LookupMailbox(SyncSender<Job>);

impl Mailbox for LookupMailbox {
    /// The engine does not wait long for an answer, so a full queue only costs labels.
    fn offer(&self, output: &Output) -> Result<(), Loss> {
        let Output::Lookup(lookup) = output else { return Ok(()) };
        if matches!(lookup, Lookup::UserName(_)) {
            return Ok(());
        }
        self.0.try_send(Job::Lookup(lookup.clone())).map_err(|_| Loss::LookupQueueFull)
    }
}
