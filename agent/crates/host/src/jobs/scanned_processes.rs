//! Keeps the job of every process on the host. An update costs by what has changed, and not by the
//! number of processes, so the table can still have some that have ended.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use warpwatch_model::jobs::{JobKey, JobKind};
use warpwatch_runtime::sys;

use super::member::JobMember;
use super::pid_cursor::{PidCursor, latest_pid};
use super::variables::Allocation;
use crate::tenants::Tenants;

const MAX_PROCESSES: usize = 65_536;
/// A younger process may still be moved to its cgroup or its process group. An older one seldom is.
const SETTLED_AGE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct ScannedProcess {
    /// This is `None` for a pid that is free, and for a thread, a zombie or a process of no job.
    pub member: Option<JobMember>,
    pub variables: VariablesRead,
    /// The time since boot from which it is read again.
    due_at: Option<Duration>,
    found_no_job: bool,
}

/// What a process's environment has said about its batch job.
#[derive(Default)]
pub enum VariablesRead {
    #[default]
    NotYet,
    /// It is tried again with the next read of the process, which may have run exec by then.
    Nothing,
    Found(Box<Allocation>),
}

impl ScannedProcess {
    fn take_read(&mut self, member: Option<JobMember>, now: Duration) {
        let is_same = member
            .as_ref()
            .zip(self.member.as_ref())
            .is_some_and(|(new, old)| (new.start, &new.key) == (old.start, &old.key));
        if !is_same || matches!(self.variables, VariablesRead::Nothing) {
            self.variables = VariablesRead::NotYet;
        }
        self.due_at = match &member {
            Some(member) => {
                let age = now.saturating_sub(member.start);
                // A batch job's process can drop root or get its variables at any age.
                let may_change =
                    age < SETTLED_AGE || member.lacks_names || member.key.kind == JobKind::Batch;
                may_change.then_some(now + age)
            }
            // The fork may not have finished, or the read has failed, so it is tried once more.
            None => (!self.found_no_job).then_some(now),
        };
        self.found_no_job = member.is_none();
        self.member = member;
    }
}

#[derive(Default)]
pub struct ScannedProcesses {
    processes: HashMap<u32, ScannedProcess>,
    /// The start and the pid of each job's processes.
    by_job: BTreeMap<JobKey, BTreeSet<(Duration, u32)>>,
    by_due_time: BTreeSet<(Duration, u32)>,
    cursor: Option<PidCursor>,
    /// Whether the last listing has worked, and has found room for every process.
    is_whole: bool,
}

impl ScannedProcesses {
    /// Reads what is due or new.
    pub fn update(&mut self, tenants: &Tenants) {
        let due = self.by_due_time.range(..=(sys::since_boot(), u32::MAX));
        for pid in due.map(|(_, pid)| *pid).collect::<Vec<_>>() {
            self.read(pid, tenants);
        }
        let cursor = self.cursor.as_mut().filter(|_| self.is_whole);
        match cursor.and_then(|cursor| cursor.advance(latest_pid()?)) {
            Some(pids) => pids.for_each(|pid| self.add(pid, tenants)),
            None => self.list(tenants),
        }
    }

    /// Lists /proc, and reads what is new.
    pub fn list(&mut self, tenants: &Tenants) {
        let (latest, listed) = (latest_pid(), list_pids());
        self.is_whole = listed.is_ok();
        let Ok(listed) = listed else { return };
        let is_stale = |pid: &u32| {
            let is_reused = |(cursor, latest): (PidCursor, u32)| cursor.has_passed(*pid, latest);
            !listed.contains(pid) || self.cursor.zip(latest).is_some_and(is_reused)
        };
        for pid in self.processes.keys().copied().filter(is_stale).collect::<Vec<_>>() {
            self.remove(pid);
        }
        for pid in listed {
            if !self.processes.contains_key(&pid) {
                self.add(pid, tenants);
            }
        }
        self.cursor = latest.map(PidCursor::after_listing);
    }

    pub fn has_every_process(&self) -> bool {
        self.is_whole
    }

    /// Reads a pid that may have a new process.
    pub fn add(&mut self, pid: u32, tenants: &Tenants) {
        if self.processes.len() >= MAX_PROCESSES && !self.processes.contains_key(&pid) {
            self.is_whole = false;
            return;
        }
        self.processes.entry(pid).or_default().found_no_job = false;
        self.read(pid, tenants);
    }

    fn read(&mut self, pid: u32, tenants: &Tenants) {
        let Some(mut process) = self.remove(pid) else { return };
        process.take_read(JobMember::read(pid, tenants), sys::since_boot());
        if let Some(member) = &process.member {
            self.by_job.entry(member.key.clone()).or_default().insert((member.start, pid));
        }
        if let Some(due_at) = process.due_at {
            self.by_due_time.insert((due_at, pid));
        }
        self.processes.insert(pid, process);
    }

    fn remove(&mut self, pid: u32) -> Option<ScannedProcess> {
        let process = self.processes.remove(&pid)?;
        if let Some(member) = &process.member
            && let Some(members) = self.by_job.get_mut(&member.key)
        {
            members.remove(&(member.start, pid));
            if members.is_empty() {
                self.by_job.remove(&member.key);
            }
        }
        if let Some(due_at) = process.due_at {
            self.by_due_time.remove(&(due_at, pid));
        }
        Some(process)
    }

    pub fn batch_jobs(&self) -> impl Iterator<Item = &JobKey> {
        // Keys sort by their kind, and this kind comes first.
        self.by_job.keys().take_while(|key| key.kind == JobKind::Batch)
    }

    pub fn oldest_first(&self, key: &JobKey) -> impl Iterator<Item = u32> {
        self.by_job.get(key).into_iter().flatten().map(|(_, pid)| *pid)
    }

    /// Reads the job's processes until one is still in it. Each of the others leaves the job.
    pub fn oldest_live_member(&mut self, key: &JobKey, tenants: &Tenants) -> Option<&JobMember> {
        loop {
            let pid = self.oldest_first(key).next()?;
            self.read(pid, tenants);
            if self.oldest_first(key).next() == Some(pid) {
                return self.processes.get(&pid)?.member.as_ref();
            }
        }
    }

    pub fn get_mut(&mut self, pid: u32) -> Option<&mut ScannedProcess> {
        self.processes.get_mut(&pid)
    }
}

fn list_pids() -> std::io::Result<HashSet<u32>> {
    let names = std::fs::read_dir("/proc")?.map(|entry| Ok(entry?.file_name()));
    let names: Vec<_> = names.collect::<std::io::Result<_>>()?;
    Ok(names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect())
}
