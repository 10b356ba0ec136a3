//! Answers the engine's questions about processes: their names, workloads and visible GPUs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use warpwatch_model::losses::Loss;
use warpwatch_model::messages::{Input, Output};
use warpwatch_model::process::{Lookup, ProcessId};
use warpwatch_model::source::Source;
use warpwatch_runtime::check::{Check, CheckReport, CheckResult};
use warpwatch_runtime::collector::{Collector, CollectorSpec, Mailbox};
use warpwatch_runtime::context::CollectorContext;

use crate::cgroup::Cgroup;
use crate::process::read_process;
use crate::tenants::{Named, Tenants};
use crate::visibility::read_visibility;

const SOURCE: Source = Source::new("tenants");
/// How many processes can be waiting for another look at their names.
const MAX_RETRIES_WAITING: usize = 4096;
/// The kubelet writes a container's name down only after starting it.
const RETRY_AFTER: Duration = Duration::from_secs(2);
const RETRIES: u32 = 5;

struct Retry {
    due_at: Instant,
    process: ProcessId,
    retries_left: u32,
}

pub struct LookupCollector {
    tenants: Arc<Tenants>,
    sender: SyncSender<Lookup>,
    queue: Receiver<Lookup>,
    retries: VecDeque<Retry>,
}

impl LookupCollector {
    /// The queue has room for a lookup of every process that the probes can follow.
    pub fn new(tenants: Arc<Tenants>, live_processes: usize) -> Self {
        let (sender, queue) = sync_channel(live_processes);
        Self { tenants, sender, queue, retries: VecDeque::new() }
    }

    fn look_up(&mut self, process: ProcessId, retries_left: u32, context: &CollectorContext) {
        let visibility = read_visibility(process.pid);
        // Whoever has the pid now may be a bystander. If it is not, it was not a moment ago either.
        let found =
            read_process(process.pid, &self.tenants).filter(|info| info.id == process.procfs_id());
        let lacks_names = found.as_ref().is_some_and(|info| info.lacks_names);
        if lacks_names && retries_left > 0 && self.retries.len() < MAX_RETRIES_WAITING {
            let due_at = Instant::now() + RETRY_AFTER;
            self.retries.push_back(Retry { due_at, process, retries_left: retries_left - 1 });
        }
        if found.is_some() || retries_left == RETRIES {
            context.send(Input::Identified(process, found.map(|info| (info, visibility))));
        }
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
        context.report(&SOURCE, self.tenants.status());
        while context.should_run() {
            let next_retry = self.retries.front().map(|retry| retry.due_at);
            let limit =
                next_retry.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
            match context.idle(|| self.queue.recv_timeout(limit)) {
                Ok(Lookup::Process(process)) => self.look_up(process, RETRIES, context),
                Ok(Lookup::Cgroups(process, names)) => {
                    let Named { workload, instance, .. } =
                        self.tenants.name(Cgroup::from_probes(&names));
                    context.send(Input::Workload(process, workload, instance));
                }
                Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {
                    if let Some(retry) = self.retries.pop_front() {
                        self.look_up(retry.process, retry.retries_left, context);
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

struct LookupMailbox(SyncSender<Lookup>);

impl Mailbox for LookupMailbox {
    /// The engine does not wait long for an answer, so a full queue only costs labels.
    fn offer(&self, output: &Output) -> Result<(), Loss> {
        let Output::Lookup(lookup) = output else { return Ok(()) };
        self.0.try_send(lookup.clone()).map_err(|_| Loss::LookupQueueFull)
    }
}
