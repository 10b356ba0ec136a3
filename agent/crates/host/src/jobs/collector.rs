//! Scans the host's processes for the jobs that the engine asks about, and for those that Slurm has
//! given GPUs, which are billed even if they never use them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use warpwatch_model::jobs::{HostJob, HostJobs, JobKey, JobKind};
use warpwatch_model::losses::Loss;
use warpwatch_model::messages::{Input, Output};
use warpwatch_runtime::collector::{Collector, CollectorSpec, Mailbox};
use warpwatch_runtime::context::CollectorContext;
use warpwatch_runtime::sys;

use super::batch_jobs::{BatchJobs, read_allocation};
use super::scanned_processes::{ScannedProcesses, VariablesRead};

const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const MAX_WAITING_REQUESTS: usize = 16;
/// One scan reads no more environments for one job, so that no job can hold up the others.
const MAX_ENVIRONMENTS_PER_JOB: usize = 32;

pub struct JobCollector {
    batch_jobs: Arc<BatchJobs>,
    interval: Duration,
    processes: ScannedProcesses,
    sender: SyncSender<Vec<JobKey>>,
    requests: Receiver<Vec<JobKey>>,
}

impl JobCollector {
    pub fn new(batch_jobs: Arc<BatchJobs>, interval: Duration) -> Self {
        let (sender, requests) = sync_channel(MAX_WAITING_REQUESTS);
        let interval = interval.max(SHORTEST_INTERVAL);
        Self { batch_jobs, interval, processes: ScannedProcesses::default(), sender, requests }
    }

    pub fn scan(&mut self, asked: &HashSet<JobKey>) -> HostJobs {
        let (scanned_at, began) = (sys::monotonic_now(), Instant::now());
        let batch_jobs = self.batch_jobs.clone();
        let mut keys: HashSet<JobKey> = self.processes.batch_jobs().chain(asked).cloned().collect();
        for pid in batch_jobs.take_looked_up() {
            self.processes.add(pid, &batch_jobs.tenants);
        }
        let mut jobs = HashMap::new();
        // A job's last process may start another after a look, and then end. So a job is missing
        // only after three, of which the last does not rely on the order of pids.
        for look in [ScannedProcesses::update, ScannedProcesses::update, ScannedProcesses::list] {
            look(&mut self.processes, &batch_jobs.tenants);
            keys.extend(self.processes.batch_jobs().cloned());
            for key in &keys {
                if !jobs.contains_key(key)
                    && let Some(job) = self.live_job(key)
                {
                    jobs.insert(key.clone(), job);
                }
            }
            if jobs.len() == keys.len() {
                break;
            }
        }
        let is_whole = self.processes.has_every_process();
        if is_whole {
            batch_jobs.keep_only(&jobs.keys().cloned().collect(), began);
        }
        let gone =
            asked.iter().filter(|key| is_whole && !jobs.contains_key(key)).cloned().collect();
        let is_wanted = |job: &HostJob| asked.contains(&job.key) || !job.gpu_minors.is_empty();
        HostJobs { scanned_at, gone, jobs: jobs.into_values().filter(is_wanted).collect() }
    }

    /// Returns `None` if none of the job's known processes is left.
    fn live_job(&mut self, key: &JobKey) -> Option<HostJob> {
        let tenants = &self.batch_jobs.tenants;
        let mut job = self.processes.oldest_live_member(key, tenants)?.to_job();
        if key.kind != JobKind::Batch {
            return Some(job);
        }
        self.processes.drop_ended(key);
        if !self.batch_jobs.has_allocation(key) {
            // A prolog can keep the job's first process waiting for long before it runs the script.
            let oldest = self.processes.oldest_first(key).take(MAX_ENVIRONMENTS_PER_JOB);
            for pid in oldest.collect::<Vec<_>>() {
                self.processes.read(pid, tenants);
            }
        }
        job.owner.uid = self.read_batch_job(key);
        self.batch_jobs.describe(&mut job);
        Some(job)
    }

    /// Learns from the processes that the scheduler itself has started, and returns the job's user.
    /// Root is that user only if it has the job's variables, since a scheduler starts a job as root.
    fn read_batch_job(&mut self, key: &JobKey) -> Option<u32> {
        let (mut user, mut is_roots, mut reads) = (None, false, 0);
        let mut earlier = HashSet::new();
        for pid in self.processes.oldest_first(key).collect::<Vec<_>>() {
            let Some(process) = self.processes.get_mut(pid) else { continue };
            let Some(member) = &process.member else { continue };
            let Some(uid) = member.uid else { continue };
            user = user.or(Some(uid).filter(|uid| *uid != 0));
            earlier.insert(pid);
            if earlier.contains(&member.parent) {
                continue;
            }
            if matches!(process.variables, VariablesRead::NotYet)
                && reads < MAX_ENVIRONMENTS_PER_JOB
            {
                reads += 1;
                let found = read_allocation(member).map(Box::new);
                process.variables = found.map_or(VariablesRead::Nothing, VariablesRead::Found);
            }
            if let VariablesRead::Found(allocation) = &process.variables {
                self.batch_jobs.learn(member, allocation);
                is_roots |= uid == 0;
            } else if uid == 0 {
                // This is a scheduler's helper, and its children are the job's first processes.
                earlier.remove(&pid);
            }
        }
        user.or(is_roots.then_some(0))
    }
}

impl Collector for JobCollector {
    fn spec(&self) -> CollectorSpec {
        CollectorSpec::new("job-scan", [])
    }

    fn mailbox(&mut self) -> Option<Box<dyn Mailbox>> {
        Some(Box::new(JobMailbox(self.sender.clone())))
    }

    fn run(&mut self, context: &CollectorContext) {
        let (mut asked, mut had_jobs) = (HashSet::new(), true);
        while context.should_run() {
            if self.batch_jobs.tenants.has_own_proc() {
                let found = self.scan(&asked);
                let has_jobs = !found.jobs.is_empty();
                if found.jobs.iter().any(|job| !job.gpu_minors.is_empty()) {
                    // Only scans show a job that leaves its GPUs alone, and the next may be short.
                    self.interval = SHORTEST_INTERVAL;
                }
                // On a host without Slurm, the engine is not woken to be told nothing again.
                if has_jobs || had_jobs || !asked.is_empty() {
                    context.send(Input::HostJobs(found));
                }
                had_jobs = has_jobs;
            }
            let first = context.idle(|| self.requests.recv_timeout(self.interval));
            asked = first.into_iter().chain(self.requests.try_iter()).flatten().collect();
        }
    }
}

struct JobMailbox(SyncSender<Vec<JobKey>>);

impl Mailbox for JobMailbox {
    fn offer(&self, output: &Output) -> Result<(), Loss> {
        let Output::FindJobs(keys) = output else { return Ok(()) };
        self.0.try_send(keys.clone()).map_err(|_| Loss::LookupQueueFull)
    }
}
