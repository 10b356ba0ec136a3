//! Sorts the processes of many hosts into jobs.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use warpwatch_model::cuda::NCCL;
use warpwatch_model::host_report::{Activity, HostReport, ProcessReport};
use warpwatch_model::ranks::{Communicator, CommunicatorIdentity};
use warpwatch_model::stack::{NativeFrame, ProcessStack, ThreadStack};
use warpwatch_model::workload::Workload;

use crate::disjoint_sets::DisjointSets;

/// One process of a job.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub host: &'a HostReport,
    pub process: &'a ProcessReport,
    /// In a job that has ended, this is what the process did during the hang before that.
    pub activity: Activity,
    /// Its rank in the whole job, once that has been worked out.
    pub rank: Option<u32>,
}

impl<'a> Member<'a> {
    pub fn has_exited(&self) -> bool {
        self.process.activity == Activity::Exited
    }

    /// Whether it waited for its GPU and was then ended, as by a watchdog.
    pub fn died_waiting(&self) -> bool {
        self.has_exited() && self.process.activity_before_exit == Some(Activity::WaitingForGpu)
    }

    /// The Unix time of its last progress, on its own host's clock.
    pub fn stopped_at(&self) -> f64 {
        self.host.timestamp_seconds - self.process.silent_seconds.unwrap_or_default()
    }

    pub fn exited_at(&self) -> Option<f64> {
        Some(self.host.timestamp_seconds - self.process.exited_seconds_ago?)
    }

    /// A saved answer from before the waiter stopped has counts that are merely old.
    pub fn was_seen_during_wait_of(&self, waiter: &Self) -> bool {
        self.has_exited() || self.host.timestamp_seconds >= waiter.stopped_at()
    }

    pub fn main_thread(&self) -> Option<&'a ThreadStack> {
        self.process.stack.as_ref()?.threads.first()
    }

    /// Whether its host is held up too, and not only its GPU.
    pub fn is_held_in_a_call(&self) -> bool {
        self.activity == Activity::InNccl
            || (self.activity == Activity::WaitingForGpu
                && (self.process.in_call.is_some()
                    || self.main_thread().is_some_and(|main| main.in_driver)))
    }

    pub fn communicators(
        &self,
    ) -> impl Iterator<Item = (&'a CommunicatorIdentity, &'a Communicator)> + use<'a> {
        let all = self.process.communicators.iter();
        all.filter_map(|communicator| Some((communicator.identity.as_ref()?, communicator)))
    }

    /// Whether anything says that it has peers. A side process of the job has nothing of the kind.
    pub fn is_rank(&self) -> bool {
        !self.process.communicators.is_empty() || self.process.launcher.rank.is_some()
    }
}

/// Processes of different tenants are never one job, whatever they claim. The parts are the
/// namespace and the batch job.
type Tenant<'a> = (Option<&'a str>, Option<&'a str>);

fn tenant(workload: &Workload) -> Tenant<'_> {
    let batch_unit = workload.unit.as_deref().filter(|_| workload.is_batch_job());
    (workload.namespace.as_deref(), workload.slurm_job.as_deref().or(batch_unit))
}

/// Something that only the processes of one job have alike. A job that has been restarted keeps its
/// workload and its run, so those join the living only to the living.
#[derive(PartialEq, Eq, Hash)]
enum JobKey<'a> {
    Communicator(Tenant<'a>, &'a str),
    Workload { workload: &'a Workload, hostname: Option<&'a str>, is_over: bool },
    Run { tenant: Tenant<'a>, run: &'a str, place: Option<(&'a str, &'a Workload)>, is_over: bool },
}

/// What the launchers' variables say about all processes together.
#[derive(Default)]
struct Runs<'a> {
    living: BTreeSet<(Tenant<'a>, &'a str, Option<u32>)>,
    /// Jobs of one host each all meet at localhost, and so look like one run that has a rank twice.
    local: BTreeSet<&'a str>,
}

impl<'a> Runs<'a> {
    fn of(members: &[Member<'a>]) -> Self {
        let (mut runs, mut exited) = (Self::default(), BTreeSet::new());
        for member in members {
            let ProcessReport { workload, launcher, .. } = member.process;
            let Some(run) = launcher.run.as_deref() else { continue };
            let seen = if member.has_exited() { &mut exited } else { &mut runs.living };
            if !seen.insert((tenant(workload), run, launcher.rank)) {
                runs.local.insert(run);
            }
        }
        runs
    }

    /// Whether the run goes on, and nothing has taken this rank's place.
    fn lacks(&self, tenant: Tenant<'a>, run: &'a str, rank: Option<u32>) -> bool {
        let mut of_run = self.living.range((tenant, run, None)..=(tenant, run, Some(u32::MAX)));
        of_run.next().is_some() && !self.living.contains(&(tenant, run, rank))
    }
}

pub fn group(hosts: &[HostReport]) -> Vec<Vec<Member<'_>>> {
    let members = hosts.iter().flat_map(|host| {
        let member =
            move |process| Member { host, process, activity: Activity::Unknown, rank: None };
        host.processes.iter().map(member)
    });
    let members: Vec<_> = members.collect();
    let runs = Runs::of(&members);
    let mut sets = DisjointSets::new(members.len());
    let mut first_with_key = FxHashMap::default();
    for (index, member) in members.iter().enumerate() {
        for key in keys(member, &runs) {
            sets.join(index, *first_with_key.entry(key).or_insert(index));
        }
    }
    let mut jobs = BTreeMap::<_, Vec<_>>::new();
    for (index, member) in members.into_iter().enumerate() {
        jobs.entry(sets.root(index)).or_default().push(member);
    }
    jobs.into_values().map(with_activities).collect()
}

fn keys<'a>(member: &Member<'a>, runs: &Runs<'a>) -> Vec<JobKey<'a>> {
    let ProcessReport { workload, launcher, communicators, .. } = member.process;
    let (tenant, hostname) = (tenant(workload), member.host.hostname.as_str());
    let ids =
        member.communicators().map(|(identity, _)| JobKey::Communicator(tenant, &identity.id));
    let mut keys: Vec<_> = ids.collect();
    // A batch job may have several runs, so the workload counts only where no run is known.
    if let Some(run) = launcher.run.as_deref() {
        // A rank that died before its first operation has no communicator to join it to the others.
        let is_missed = communicators.is_empty() && runs.lacks(tenant, run, launcher.rank);
        let place = runs.local.contains(run).then_some((hostname, workload));
        keys.push(JobKey::Run { tenant, run, place, is_over: member.has_exited() && !is_missed });
    } else if !workload.can_recur() {
        // A container's name means nothing on another host.
        let hostname = (!workload.is_batch_job()).then_some(hostname);
        keys.push(JobKey::Workload { workload, hostname, is_over: member.has_exited() });
    }
    keys
}

fn with_activities(mut job: Vec<Member>) -> Vec<Member> {
    let has_ended = job.iter().all(Member::has_exited);
    for Member { process, activity, .. } in &mut job {
        let reported =
            process.activity_before_exit.filter(|_| has_ended).unwrap_or(process.activity);
        *activity = match reported {
            Activity::OffGpu | Activity::Silent
                if process.stack.as_ref().is_some_and(is_inside_nccl) =>
            {
                Activity::InNccl
            }
            reported => reported,
        };
    }
    job
}

/// NCCL's own threads never leave it, so only the main thread and those that run Python count.
fn is_inside_nccl(stack: &ProcessStack) -> bool {
    let is_nccl = |frame: &NativeFrame| {
        NCCL.has_path(frame.module.as_bytes())
            || frame
                .function
                .as_deref()
                .is_some_and(|name| name.trim_start_matches('p').starts_with("nccl"))
    };
    let threads = stack.threads.iter().enumerate();
    let mut of_the_job = threads.filter(|(index, thread)| *index == 0 || !thread.python.is_empty());
    of_the_job.any(|(_, thread)| thread.native.iter().any(is_nccl))
}
