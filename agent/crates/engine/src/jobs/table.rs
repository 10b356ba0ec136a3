//! The jobs that have not ended for good. It decides which job a process or a GPU belongs to, and when
//! a job is over.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use warpwatch_model::jobs::{HostJob, HostJobs, JobKey, JobKind, JobRecord};
use warpwatch_model::process::ProcfsId;
use warpwatch_model::workload::Workload;

use super::claims::{AssignedBy, GpuAssignment};
use super::held_gpu::GpuPart;
use super::job::{Job, LONGEST_PAUSE_SECONDS};
use super::member::MemberProcess;
use super::member_identity::MemberIdentity;
use super::span::TimeSpan;
use crate::clock::Clock;
use crate::fairness::{self, Holding, Owner};

/// A job without a process is looked for on the host after this long, and then at this interval.
const ASK_AFTER_SECONDS: f64 = 3.0;
const ASK_INTERVAL_SECONDS: f64 = 5.0;
/// A job that has ended waits this long at most for the poll that gives its last energy.
const LAST_POLL_SECONDS: f64 = 15.0;
/// This many jobs without a GPU can wait for their next process. The rest end at once.
const MAX_WAITING_JOBS: usize = 4096;
/// A job that this agent has counted for longer keeps its own record when the history opens late.
const LATE_HISTORY_SECONDS: f64 = 10.0;

type JobNumber = u64;

/// Users share a unit such as cron's, or the process group of root's script. Each has a job there.
#[derive(Clone, PartialEq, Eq, Hash)]
struct UsersJob(JobKey, Option<u32>);

impl UsersJob {
    fn new(key: JobKey, uid: Option<u32>) -> Self {
        let is_shared = matches!(key.kind, JobKind::Unit | JobKind::ProcessGroup);
        Self(key, uid.filter(|_| is_shared))
    }

    fn of(record: &JobRecord) -> Self {
        Self::new(record.key.clone(), record.owner.uid)
    }
}

pub struct JobTable {
    hostname: Arc<str>,
    /// Ids begin with the Unix time of this agent's first job in nanoseconds, which no other has.
    id_prefix: Option<String>,
    next_number: JobNumber,
    jobs: BTreeMap<JobNumber, Job>,
    by_key: FxHashMap<UsersJob, JobNumber>,
    by_process: FxHashMap<ProcfsId, JobNumber>,
    /// Since when the probes or NVML have shown what uses the GPUs.
    pub watching_since: Option<f64>,
}

impl JobTable {
    pub fn new(hostname: Arc<str>) -> Self {
        Self {
            hostname,
            id_prefix: None,
            next_number: 0,
            jobs: BTreeMap::new(),
            by_key: FxHashMap::default(),
            by_process: FxHashMap::default(),
            watching_since: None,
        }
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Job> {
        self.jobs.values_mut()
    }

    pub fn members(&mut self) -> impl Iterator<Item = &mut MemberProcess> {
        self.iter_mut().flat_map(|job| job.members.values_mut())
    }

    pub fn member(&mut self, id: ProcfsId) -> Option<&mut MemberProcess> {
        self.jobs.get_mut(self.by_process.get(&id)?)?.members.get_mut(&id)
    }

    fn with_key(&mut self, key: &UsersJob) -> Option<&mut Job> {
        self.jobs.get_mut(self.by_key.get(key)?)
    }

    fn insert(&mut self, job: Job) -> JobNumber {
        self.next_number += 1;
        self.jobs.insert(self.next_number, job);
        self.next_number
    }

    /// Returns the job with this key, or a new one if there is none or `is_succeeded` accepts it.
    fn open(
        &mut self,
        key: UsersJob,
        is_succeeded: impl Fn(&Job) -> bool,
        clock: Clock,
    ) -> (JobNumber, &mut Job) {
        if let Some(job) = self.with_key(&key).filter(|job| is_succeeded(job)) {
            job.is_gone = true;
            job.assignment = None;
            self.by_key.remove(&key);
        }
        let number = *self.by_key.entry(key.clone()).or_insert_with(|| {
            self.next_number += 1;
            self.next_number
        });
        let job = self.jobs.entry(number).or_insert_with(|| {
            let prefix =
                self.id_prefix.get_or_insert_with(|| format!("{:x}", clock.unix_now().as_nanos()));
            let record = JobRecord {
                id: format!("{prefix}-{number}"),
                key: key.0,
                hostname: self.hostname.to_string(),
                start_timestamp_seconds: clock.unix_now().as_secs_f64(),
                ..JobRecord::default()
            };
            Job::new(record, clock.now.as_secs_f64())
        });
        job.is_gone = false;
        (number, job)
    }

    /// `has_unseen_past` says whether the process is older than the probes.
    pub fn join(
        &mut self,
        process: MemberIdentity,
        has_unseen_past: bool,
        clock: Clock,
    ) -> &mut MemberProcess {
        let was_watched = !has_unseen_past && self.watching_since <= Some(process.started_at);
        let is_succeeded = |job: &Job| {
            job.is_succeeded_by(&process.instance, process.started_at)
                || job.has_lost_its_number_to(&process)
        };
        let key = UsersJob::new(process.key(), process.uid);
        let (number, _) = self.open(key.clone(), is_succeeded, clock);
        self.by_process.insert(process.id, number);
        let (_, job) = self.open(key, |_| false, clock);
        job.note_start(process.started_at, was_watched, clock.unix_offset.as_secs_f64());
        job.admit(MemberProcess::new(process))
    }

    /// Takes the kubelet's whole list, in which each GPU or share is once.
    pub fn assign_pods(
        &mut self,
        devices: impl Iterator<Item = (GpuPart, Arc<Workload>)>,
        clock: Clock,
    ) {
        let mut by_pod = BTreeMap::<_, Vec<_>>::new();
        for (part, workload) in devices {
            let key = JobKey::of(&workload, &Default::default(), 0);
            by_pod.entry(key).or_default().push((part, workload));
        }
        for job in self.iter_mut().filter(|job| !by_pod.contains_key(&job.record.key)) {
            job.assignment.take_if(|assignment| assignment.by == AssignedBy::Kubelet);
        }
        let now = clock.now.as_secs_f64();
        for (key, parts) in by_pod {
            let (_, job) = self.open(UsersJob::new(key, None), |_| false, clock);
            parts.iter().for_each(|(_, workload)| job.take_labels(workload, &Default::default()));
            let start = job.assignment.as_ref().map_or(now, |assignment| assignment.span.start);
            let span = TimeSpan { start, end: f64::MAX };
            job.assignment = Some(GpuAssignment { by: AssignedBy::Kubelet, parts, span });
        }
    }

    pub fn take_host_jobs(&mut self, HostJobs { scanned_at, jobs, gone }: HostJobs, clock: Clock) {
        let scanned_at = scanned_at.as_secs_f64();
        let found: FxHashMap<_, _> = jobs.iter().map(|job| (&job.key, job)).collect();
        for job in self.iter_mut().filter(|job| !found.contains_key(&job.record.key)) {
            job.assignment.take_if(|assignment| {
                assignment.by != AssignedBy::Kubelet && assignment.span.end < scanned_at
            });
        }
        let gone = FxHashSet::from_iter(gone);
        for job in self.iter_mut().filter(|job| !job.is_gone && !job.has_live_member()) {
            let key = &job.record.key;
            if gone.contains(key) && (job.known_alive_at < scanned_at || job.assignment.is_some()) {
                job.is_gone = true;
                job.assignment = None;
            } else if let Some(found) = found.get(key).filter(|_| key.kind != JobKind::Batch) {
                // A service or a shell can live for good, so its record ends after a long pause anyway.
                let lives_once = matches!(key.kind, JobKind::Pod | JobKind::Container);
                let started_at = found.started_at.as_secs_f64() - clock.unix_offset.as_secs_f64();
                job.is_gone = job.is_succeeded_by(&found.instance, started_at);
                if lives_once && !job.is_gone {
                    job.known_alive_at = job.known_alive_at.max(scanned_at);
                }
            }
        }
        for found in jobs.into_iter().filter(|found| found.key.kind == JobKind::Batch) {
            self.take_batch_job(found, scanned_at, clock);
        }
    }

    fn take_batch_job(&mut self, found: HostJob, scanned_at: f64, clock: Clock) {
        let unix_offset = clock.unix_offset.as_secs_f64();
        let started_at = found.started_at.as_secs_f64() - unix_offset;
        let is_succeeded = |job: &Job| job.is_succeeded_by(&found.instance, started_at);
        let was_watched = self.watching_since.is_some_and(|since| since <= started_at);
        let (_, job) = self.open(UsersJob::new(found.key.clone(), None), is_succeeded, clock);
        job.take_labels(&found.workload, &found.instance);
        job.known_alive_at = job.known_alive_at.max(scanned_at);
        job.asked_at.get_or_insert(clock.now.as_secs_f64());
        let before = std::mem::replace(&mut job.record.owner, found.owner);
        job.record.owner.fill_from(&before);
        job.is_unsaved |= job.record.owner != before;
        if !found.gpu_minors.is_empty() {
            job.note_start(started_at, was_watched, unix_offset);
            let mut span = TimeSpan { start: started_at, end: scanned_at.max(started_at) };
            span = job.assignment.as_ref().map_or(span, |known| known.span.covering(span));
            let by = AssignedBy::Slurm { minors: found.gpu_minors, workload: found.workload };
            job.assignment = Some(GpuAssignment { by, parts: Vec::new(), span });
        }
    }

    /// Takes the records that the history has left open. It hands them over only once.
    pub fn continue_stored(&mut self, records: Vec<JobRecord>, counting_since: f64, clock: Clock) {
        let unix_offset = clock.unix_offset.as_secs_f64();
        for stored in records {
            let mut continued = Job::continuing(stored, unix_offset);
            let key = UsersJob::of(&continued.record);
            let Some(own) = self.with_key(&key) else {
                let number = self.insert(continued);
                self.by_key.insert(key, number);
                continue;
            };
            // Another agent that had the history has counted the same time, so only one count stays.
            let overlaps = continued.known_alive_at > counting_since;
            let is_young = clock.now.as_secs_f64() - counting_since < LATE_HISTORY_SECONDS;
            let started_at = own.record.start_timestamp_seconds - unix_offset;
            if (overlaps || is_young)
                && !continued.is_succeeded_by(&own.record.instance, started_at)
            {
                std::mem::swap(own, &mut continued);
                own.assignment = continued.assignment;
                for mut member in continued.members.into_values() {
                    if overlaps {
                        member.forget_counts();
                    }
                    member.earlier_steps = None;
                    own.admit(member);
                }
            } else {
                continued.is_gone = true;
                self.insert(continued);
            }
        }
        self.iter_mut().for_each(|job| job.is_unsaved = true);
    }

    /// Moves the processes that `is_over` accepts out of their jobs.
    pub fn remove_members(&mut self, is_over: impl Fn(&MemberProcess) -> bool) {
        for job in self.jobs.values_mut() {
            let had_live_member = job.has_live_member();
            for id in job.remove_members(&is_over) {
                self.by_process.remove(&id);
            }
            if had_live_member && !job.has_live_member() {
                job.lose_sight();
            }
        }
    }

    /// The jobs to look for on the host. `doubts_kubelet` is set while its list is not to be had.
    pub fn take_questions(&mut self, now: f64, doubts_kubelet: bool) -> Vec<JobKey> {
        let is_due = |job: &&mut Job| {
            let lacks_owner = job.record.key.kind == JobKind::Batch && job.asked_at.is_none();
            let has_rested = job.active_until.is_none_or(|at| now - at >= ASK_AFTER_SECONDS);
            let may_be_over = match &job.assignment {
                Some(assignment) => doubts_kubelet && assignment.by == AssignedBy::Kubelet,
                None => has_rested,
            };
            let was_just_asked = job.asked_at.is_some_and(|at| now - at < ASK_INTERVAL_SECONDS);
            !job.is_gone
                && (lacks_owner || (may_be_over && !was_just_asked && !job.has_live_member()))
        };
        let ask = |job: &mut Job| {
            job.asked_at = Some(now);
            job.record.key.clone()
        };
        self.iter_mut().filter(is_due).map(ask).collect()
    }

    /// Removes the jobs whose records will not change again.
    pub fn take_finished(&mut self, now: f64) -> Vec<Job> {
        let (mut finished, mut waiting) = (Vec::new(), Vec::new());
        for (number, job) in &self.jobs {
            if !job.members.is_empty() || job.assignment.is_some() {
                continue;
            }
            let awaits_energy = job.gpus.0.iter().any(|gpu| gpu.unpriced.held_seconds > 0.0)
                && job.active_until.is_some_and(|at| now - at < LAST_POLL_SECONDS);
            // A job cannot be called quiet for a time in which nobody watched it.
            let quiet_seconds =
                self.watching_since.map_or(0.0, |since| now - since.max(job.known_alive_at));
            if (job.is_gone && !awaits_energy) || quiet_seconds > LONGEST_PAUSE_SECONDS {
                finished.push(*number);
            } else {
                let owner = Owner { user: job.record.owner.uid, workload: 0 };
                waiting.push(Holding { owner, amount: 1, item: *number });
            }
        }
        if waiting.len() > MAX_WAITING_JOBS {
            finished.extend(fairness::excess(waiting.into_iter().rev(), MAX_WAITING_JOBS));
        }
        let mut remove = |number| {
            let job = self.jobs.remove(&number)?;
            let key = UsersJob::of(&job.record);
            if self.by_key.get(&key) == Some(&number) {
                self.by_key.remove(&key);
            }
            Some(job)
        };
        finished.into_iter().filter_map(&mut remove).collect()
    }
}
