//! Answers the engine's questions about processes: their names, workloads and visible GPUs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use warpwatch_model::losses::Loss;
use warpwatch_model::messages::{Input, Output};
use warpwatch_model::process::{GpuVisibility, Lookup, ProcessId};
use warpwatch_model::source::Source;
use warpwatch_runtime::check::{Check, CheckReport, CheckResult};
use warpwatch_runtime::collector::{Collector, CollectorSpec, Mailbox};
use warpwatch_runtime::context::CollectorContext;

use crate::abandonable::ReadBlocked;
use crate::cgroup::Cgroup;
use crate::process::read_process;
use crate::tenants::{CgroupLabels, Tenants};
use crate::visibility::read_visibility;

const SOURCE: Source = Source::new("tenants");
/// This many processes can be waiting to be looked up again.
const MAX_RETRIES_WAITING: usize = 4096;
/// The kubelet records a container's name only after it has started the container.
const RETRY_AFTER: Duration = Duration::from_secs(2);
const RETRIES: u32 = 5;

/// One try at a lookup. Another follows if names were missing or the process was stuck.
struct Attempt {
    due_at: Instant,
    process: ProcessId,
    /// Only tries for missing names count. A stuck process is tried until it recovers or ends.
    retries_left: u32,
    /// The result of the last try, which stands for as long as the process is stuck.
    visibility: Option<GpuVisibility>,
}

pub struct LookupCollector {
    tenants: Arc<Tenants>,
    sender: SyncSender<Lookup>,
    queue: Receiver<Lookup>,
    retries: VecDeque<Attempt>,
}

impl LookupCollector {
    /// The queue has room for a lookup of every process that the probes can follow.
    pub fn new(tenants: Arc<Tenants>, live_processes: usize) -> Self {
        let (sender, queue) = sync_channel(live_processes);
        Self { tenants, sender, queue, retries: VecDeque::new() }
    }

    /// Sends the engine what /proc says about the process. Returns false if the process has gone.
    fn look_up(&mut self, attempt: Attempt, context: &CollectorContext) -> bool {
        let Attempt { process, retries_left, .. } = attempt;
        let read = read_visibility(process.pid);
        let is_stuck = matches!(read, Err(ReadBlocked));
        let visibility = read.unwrap_or(attempt.visibility);
        // The pid may have been reused. The start time is checked last, so it covers both reads.
        let info = read_process(process.pid, &self.tenants);
        let Some(info) = info.filter(|info| info.id == process.procfs_id()) else { return false };

        let wants_retry = is_stuck || (info.lacks_names && retries_left > 0);
        if wants_retry && self.retries.len() < MAX_RETRIES_WAITING {
            self.retries.push_back(Attempt {
                due_at: Instant::now() + RETRY_AFTER,
                process,
                retries_left: if is_stuck { retries_left } else { retries_left - 1 },
                visibility: visibility.clone(),
            });
        }
        context.send(Input::Identified(process, Some((info, visibility))));
        true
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
                Ok(Lookup::Process(process)) => {
                    let due_at = Instant::now();
                    let first =
                        Attempt { due_at, process, retries_left: RETRIES, visibility: None };
                    if !self.look_up(first, context) {
                        context.send(Input::Identified(process, None));
                    }
                }
                Ok(Lookup::Cgroups(process, names)) => {
                    let CgroupLabels { workload, instance, .. } =
                        self.tenants.labels_of(Cgroup::from_probes(&names));
                    context.send(Input::Workload(process, workload, instance));
                }
                Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {
                    if let Some(retry) = self.retries.pop_front() {
                        self.look_up(retry, context);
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
