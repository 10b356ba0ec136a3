//! Sorts the live processes into jobs. A job is what it is in the job records, except that the
//! ranks of one launcher are one job even if each has a process group of its own, as under torchrun.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use warpwatch_model::jobs::{JobKey, JobKind};
use warpwatch_model::overview::ProcessRow;
use warpwatch_model::snapshot::Snapshot;
use warpwatch_model::workload::{Workload, WorkloadInstance};

use super::job_rows::{LiveJob, job_name};
use super::keys::opaque_key;
use super::ranks::open_communicators;
use crate::disjoint_sets::DisjointSets;

/// What shows that two processes are of one job. A job's key comes from its least tie, so the ties
/// that last longest come first. Each user of a unit or a process group has a job of their own.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum JobTie<'a> {
    Run { digest: &'a str, uid: Option<u32> },
    Record { key: JobKey, uid: Option<u32> },
    Communicator { id: &'a str, uid: Option<u32> },
}

/// What the rows do not have of a process, and the snapshot does.
struct Member<'a> {
    workload: &'a Workload,
    uid: Option<u32>,
    process_group: Option<u32>,
    run: Option<&'a str>,
    communicators: Vec<&'a str>,
}

impl<'a> Member<'a> {
    fn ties(&self, pid: u32) -> Vec<JobTie<'a>> {
        let process_group = self.process_group.unwrap_or(pid);
        let key = JobKey::of(self.workload, &WorkloadInstance::default(), process_group);
        let uid = self.uid.filter(|_| self.workload.can_recur());
        let mut ties = Vec::new();
        if key.kind == JobKind::ProcessGroup {
            ties.extend(self.run.map(|digest| JobTie::Run { digest, uid }));
            ties.extend(self.communicators.iter().map(|id| JobTie::Communicator { id, uid }));
        }
        ties.push(JobTie::Record { key, uid });
        ties
    }
}

/// The key is the pid.
fn members(snapshot: &Snapshot) -> FxHashMap<u32, Member<'_>> {
    let mut members = FxHashMap::default();
    for (labels, _) in snapshot.gauges.iter().chain(&snapshot.npu_gauges) {
        let Some(pid) = labels.pid else { continue };
        members.entry(pid).or_insert_with(|| Member {
            workload: &labels.workload,
            uid: None,
            process_group: None,
            run: None,
            communicators: Vec::new(),
        });
    }
    let listed = snapshot.devices.iter().flat_map(|device| device.identified_processes());
    let listed = listed.map(|info| (info.id.pid, info.uid, info.process_group));
    let observed = snapshot.observations.iter();
    let observed = observed.map(|seen| (seen.id.pid, seen.uid, seen.process_group));
    for (pid, uid, process_group) in observed.chain(listed) {
        if let Some(member) = members.get_mut(&pid) {
            member.uid = member.uid.or(uid);
            member.process_group = member.process_group.or(process_group);
        }
    }
    for rank in snapshot.ranks.iter().filter(|rank| rank.exited_at.is_none()) {
        if let Some(member) = members.get_mut(&rank.id.pid) {
            member.run = rank.launcher.run.as_deref();
        }
    }
    for (pid, communicator) in open_communicators(snapshot) {
        if let Some(member) = members.get_mut(&pid) {
            member.communicators.push(&communicator.id);
        }
    }
    members
}

/// Returns the jobs, and sets each process's job and user.
pub fn group_into_jobs(processes: &mut [ProcessRow], snapshot: &Snapshot) -> Vec<LiveJob> {
    let members = members(snapshot);
    let owners: FxHashMap<&Workload, _> =
        snapshot.owners.iter().map(|(workload, owner)| (&**workload, owner)).collect();
    let mut sets = DisjointSets::new(processes.len());
    let mut first_with_tie = FxHashMap::default();
    for (index, row) in processes.iter_mut().enumerate() {
        let member = &members[&row.pid];
        for tie in member.ties(row.pid) {
            sets.join(index, *first_with_tie.entry(tie).or_insert(index));
        }
        // /metrics names one user for each workload, who need not be this process's in a shared unit.
        let owner = owners.get(member.workload);
        let owner = owner.filter(|owner| !member.workload.can_recur() || owner.uid == member.uid);
        row.user = owner.and_then(|owner| owner.user.clone());
    }

    let mut groups = BTreeMap::<usize, (JobTie, Vec<usize>)>::new();
    for (tie, index) in first_with_tie {
        let (least, _) = groups.entry(sets.root(index)).or_insert((tie.clone(), Vec::new()));
        if tie < *least {
            *least = tie;
        }
    }
    for index in 0..processes.len() {
        groups.entry(sets.root(index)).and_modify(|(_, indexes)| indexes.push(index));
    }
    let job = |(least_tie, mut indexes): (JobTie, Vec<usize>)| {
        let key = opaque_key(least_tie);
        for index in &indexes {
            processes[*index].job = Some(key.clone());
        }
        let order = |row: &ProcessRow| (row.rank.is_none(), row.rank, row.pid);
        indexes.sort_by_key(|index| order(&processes[*index]));
        let first = &processes[indexes[0]];
        let workload = members[&first.pid].workload;
        LiveJob {
            key,
            name: job_name(workload, Some(&first.comm), Some(first.pid)).unwrap_or_default(),
            workload: workload.clone(),
            processes: indexes,
            worst_finding: None,
            device_finding: None,
        }
    };
    groups.into_values().map(job).collect()
}
