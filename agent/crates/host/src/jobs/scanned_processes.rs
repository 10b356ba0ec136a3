//! Keeps the job of every process on the host. An update costs by what has changed, and not by the
//! number of processes, so the table can still have some that have ended.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags};
use warpwatch_model::jobs::{JobKey, JobKind};
use warpwatch_runtime::sys;

use super::member::{JobMember, Unreadable};
use super::pid_cursor::{PidCursor, latest_pid};
use super::variables::Allocation;
use crate::mappings::list_pids;
use crate::tenants::Tenants;

const MAX_PROCESSES: usize = 65_536;
/// A younger process may still be moved to its cgroup or its process group. An older one seldom is.
const SETTLED_AGE: Duration = Duration::from_secs(5);
/// A settled process is read again no sooner than this, and any other no later.
const SLOW_READ_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct ScannedProcess {
    /// This is `None` for a zombie, and for a process of no job.
    pub member: Option<JobMember>,
    pub variables: VariablesRead,
    /// The time since boot from which it is read again.
    due_at: Duration,
    first_read_at: Option<Duration>,
    unreadable_since: Option<Duration>,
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
        let first_read_at = *self.first_read_at.get_or_insert(now);
        let age = now.saturating_sub(member.as_ref().map_or(first_read_at, |member| member.start));
        // A batch job's process can drop root or get its variables at any age.
        let is_unsettled =
            |member: &JobMember| member.lacks_names || member.key.kind == JobKind::Batch;
        let may_change = age < SETTLED_AGE || member.as_ref().is_some_and(is_unsettled);
        let wait =
            if may_change { age.min(SLOW_READ_INTERVAL) } else { age.max(SLOW_READ_INTERVAL) };
        self.due_at = now + wait;
        self.unreadable_since = None;
        self.member = member;
    }

    /// It stays in its job, since a job must not end because the agent lacks descriptors.
    fn take_failed_read(&mut self, now: Duration) {
        let since = *self.unreadable_since.get_or_insert(now);
        self.due_at = now + (now - since).min(SLOW_READ_INTERVAL);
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
        if !self.is_whole || self.read_new_pids(tenants).is_none() {
            self.list(tenants);
        }
    }

    /// Returns `None` if that takes a listing.
    fn read_new_pids(&mut self, tenants: &Tenants) -> Option<()> {
        let (cursor, latest) = (self.cursor?, latest_pid()?);
        for pid in cursor.pids_until(latest)? {
            if cursor.has_passed(pid, latest) {
                self.remove(pid);
            }
            if !self.processes.contains_key(&pid) && is_process(pid)? {
                self.add(pid, tenants);
            }
        }
        self.cursor = Some(cursor.after_look(latest));
        Some(())
    }

    /// Lists /proc, and reads what is new.
    pub fn list(&mut self, tenants: &Tenants) {
        let (latest, listed) = (latest_pid(), list_pids());
        self.is_whole = listed.is_ok();
        let Ok(listed) = listed else { return };
        let listed: HashSet<_> = listed.into_iter().map(i32::cast_unsigned).collect();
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
        self.processes.entry(pid).or_default();
        self.read(pid, tenants);
    }

    /// Reads a known process again, and drops it if it has gone.
    pub fn read(&mut self, pid: u32, tenants: &Tenants) {
        let Some(mut process) = self.remove(pid) else { return };
        match JobMember::try_read(pid, tenants) {
            Ok(member) => process.take_read(member, sys::since_boot()),
            Err(Unreadable) if has_gone(pid) => return,
            Err(Unreadable) => process.take_failed_read(sys::since_boot()),
        }
        if let Some(member) = &process.member {
            self.by_job.entry(member.key.clone()).or_default().insert((member.start, pid));
        }
        self.by_due_time.insert((process.due_at, pid));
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
        self.by_due_time.remove(&(process.due_at, pid));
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

    /// Drops those of a job's processes that have ended, which costs far less than reading them.
    pub fn drop_ended(&mut self, key: &JobKey) {
        for pid in self.oldest_first(key).filter(|pid| has_gone(*pid)).collect::<Vec<_>>() {
            self.remove(pid);
        }
    }

    pub fn get_mut(&mut self, pid: u32) -> Option<&mut ScannedProcess> {
        self.processes.get_mut(&pid)
    }
}

/// Most new pids are free again or are threads, and /proc would open a thread's id too. Returns
/// `None` if the kernel does not say.
fn is_process(pid: u32) -> Option<bool> {
    match rustix::process::pidfd_open(Pid::from_raw(pid.cast_signed())?, PidfdFlags::empty()) {
        Ok(_) => Some(true),
        // Kernels differ in the error that they give for a thread.
        Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => Some(false),
        Err(_) => None,
    }
}

fn has_gone(pid: u32) -> bool {
    Pid::from_raw(pid.cast_signed())
        .is_none_or(|pid| rustix::process::test_kill_process(pid) == Err(Errno::SRCH))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_is_no_process_and_a_reaped_child_has_gone() {
        let own_thread = || is_process(rustix::thread::gettid().as_raw_pid().cast_unsigned());
        assert_eq!(std::thread::spawn(own_thread).join().unwrap(), Some(false));
        let mut child = std::process::Command::new("true").spawn().unwrap();
        assert_eq!((is_process(child.id()), has_gone(child.id())), (Some(true), false));
        child.wait().unwrap();
        assert_eq!((is_process(child.id()), has_gone(child.id())), (Some(false), true));
    }
}
