//! Sorts the processes of many hosts into jobs.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use warpwatch_model::host_report::{Activity, HostReport, ProcessReport};
use warpwatch_model::ranks::{Communicator, CommunicatorIdentity};
use warpwatch_model::workload::Workload;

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

/// Something that only the processes of one job have alike.
#[derive(PartialEq, Eq, Hash)]
enum JobKey<'a> {
    Communicator(Tenant<'a>, &'a str),
    /// A job that has been restarted keeps these two, so they join the living only to the living.
    Workload {
        workload: &'a Workload,
        hostname: Option<&'a str>,
        has_exited: bool,
    },
    Run {
        tenant: Tenant<'a>,
        run: &'a str,
        hostname: Option<&'a str>,
        has_exited: bool,
    },
}

pub fn group(hosts: &[HostReport]) -> Vec<Vec<Member<'_>>> {
    let members = hosts.iter().flat_map(|host| {
        let member =
            move |process| Member { host, process, activity: Activity::Unknown, rank: None };
        host.processes.iter().map(member)
    });
    let members: Vec<_> = members.collect();
    let local_runs = runs_with_a_rank_twice(&members);
    let mut sets = DisjointSets((0..members.len()).collect());
    let mut first_with_key = FxHashMap::default();
    for (index, member) in members.iter().enumerate() {
        for key in keys(member, &local_runs) {
            sets.join(index, *first_with_key.entry(key).or_insert(index));
        }
    }
    let mut jobs = BTreeMap::<_, Vec<_>>::new();
    for (index, member) in members.into_iter().enumerate() {
        jobs.entry(sets.root(index)).or_default().push(member);
    }
    jobs.into_values().map(with_activities).collect()
}

fn keys<'a>(member: &Member<'a>, local_runs: &BTreeSet<&str>) -> Vec<JobKey<'a>> {
    let ProcessReport { workload, launcher, .. } = member.process;
    let (tenant, has_exited) = (tenant(workload), member.has_exited());
    let own_host = Some(member.host.hostname.as_str());
    let mut keys: Vec<_> = member
        .communicators()
        .map(|(identity, _)| JobKey::Communicator(tenant, &identity.id))
        .collect();
    if !workload.can_recur() {
        // Outside Kubernetes, a container's name means nothing on another host.
        let hostname = own_host.filter(|_| !workload.is_batch_job());
        keys.push(JobKey::Workload { workload, hostname, has_exited });
    }
    if let Some(run) = launcher.run.as_deref() {
        let hostname = own_host.filter(|_| local_runs.contains(run));
        keys.push(JobKey::Run { tenant, run, hostname, has_exited });
    }
    keys
}

/// Jobs of one host each all meet at localhost, and so look like one run.
fn runs_with_a_rank_twice<'a>(members: &[Member<'a>]) -> BTreeSet<&'a str> {
    let mut seen = BTreeSet::new();
    let mut runs = BTreeSet::new();
    for member in members {
        let ProcessReport { workload, launcher, .. } = member.process;
        if let Some(run) = launcher.run.as_deref()
            && !seen.insert((tenant(workload), run, launcher.rank, member.has_exited()))
        {
            runs.insert(run);
        }
    }
    runs
}

fn with_activities(mut job: Vec<Member>) -> Vec<Member> {
    let has_ended = job.iter().all(Member::has_exited);
    for Member { process, activity, .. } in &mut job {
        *activity = process.activity_before_exit.filter(|_| has_ended).unwrap_or(process.activity);
    }
    job
}

/// Union-find. Each entry is the parent of its index.
struct DisjointSets(Vec<usize>);

impl DisjointSets {
    fn root(&mut self, mut index: usize) -> usize {
        while self.0[index] != index {
            self.0[index] = self.0[self.0[index]];
            index = self.0[index];
        }
        index
    }

    fn join(&mut self, one: usize, other: usize) {
        let (one, other) = (self.root(one), self.root(other));
        self.0[one.max(other)] = one.min(other);
    }
}
