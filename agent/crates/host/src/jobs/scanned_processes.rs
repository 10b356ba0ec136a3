//! Keeps the job of every process on the host. Listing /proc is cheap and reading a process is not,
//! so only a young one, or one in a batch job, is read again when its age has doubled. A young one
//! may still be moved to its cgroup or its process group, and an old one seldom is.

use std::collections::HashMap;
use std::os::unix::fs::DirEntryExt as _;
use std::time::Duration;

use warpwatch_model::jobs::JobKind;
use warpwatch_runtime::sys;

use super::member::JobMember;
use super::variables::Allocation;
use crate::tenants::Tenants;

const MAX_PROCESSES: usize = 65_536;
const SETTLED_AGE: Duration = Duration::from_secs(5);
const LONGEST_READ_INTERVAL: Duration = Duration::from_secs(600);

pub struct ScannedProcess {
    /// This is `None` for a zombie, and for a process of no job.
    pub member: Option<JobMember>,
    pub variables: VariablesRead,
    /// A process that takes over a pid gets another inode for its folder in /proc.
    inode: u64,
    /// The times since boot at which it was first listed, and from which it is read again.
    listed_at: Duration,
    due_at: Duration,
    last_listing: u64,
}

/// What a process's environment has said about its batch job.
pub enum VariablesRead {
    NotYet,
    /// It is tried again with the next read of the process, which may have run exec by then.
    Nothing,
    Found(Box<Allocation>),
}

impl ScannedProcess {
    fn read(&mut self, pid: u32, tenants: &Tenants) {
        let (member, now) = (JobMember::read(pid, tenants), sys::since_boot());
        let is_same = member
            .as_ref()
            .zip(self.member.as_ref())
            .is_some_and(|(new, old)| (new.start, &new.key) == (old.start, &old.key));
        if !is_same || matches!(self.variables, VariablesRead::Nothing) {
            self.variables = VariablesRead::NotYet;
        }
        // A read can also fail for want of descriptors, so it is tried again.
        let age = now.saturating_sub(member.as_ref().map_or(self.listed_at, |member| member.start));
        let is_settled = age >= SETTLED_AGE
            && member.as_ref().is_some_and(|member| member.key.kind != JobKind::Batch);
        let wait = if is_settled { LONGEST_READ_INTERVAL } else { age.min(LONGEST_READ_INTERVAL) };
        self.due_at = now + wait;
        self.member = member;
    }
}

#[derive(Default)]
pub struct ScannedProcesses {
    processes: HashMap<u32, ScannedProcess>,
    listings: u64,
}

impl ScannedProcesses {
    /// Lists /proc, and reads what is new or due. Returns whether the list has every process.
    pub fn update(&mut self, tenants: &Tenants) -> bool {
        let Ok(entries) = std::fs::read_dir("/proc") else { return false };
        self.listings += 1;
        let (now, mut is_whole) = (sys::since_boot(), true);
        for entry in entries {
            let Ok(entry) = entry else { return false };
            let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else {
                continue;
            };
            if self.processes.len() >= MAX_PROCESSES && !self.processes.contains_key(&pid) {
                is_whole = false;
                continue;
            }
            let process = self.processes.entry(pid).or_insert_with(|| ScannedProcess {
                member: None,
                variables: VariablesRead::NotYet,
                inode: 0,
                listed_at: now,
                due_at: now,
                last_listing: 0,
            });
            if process.inode != entry.ino() {
                (process.listed_at, process.due_at) = (now, now);
            }
            if process.due_at <= now {
                process.read(pid, tenants);
            }
            (process.inode, process.last_listing) = (entry.ino(), self.listings);
        }
        self.processes.retain(|_, process| process.last_listing == self.listings);
        is_whole
    }

    /// Has the next update read this process, whatever its age.
    pub fn mark_due(&mut self, pid: u32) {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.due_at = Duration::ZERO;
        }
    }

    /// Reads a process now, since a listing does not show that it has become a zombie.
    pub fn read_again(&mut self, pid: u32, tenants: &Tenants) -> Option<&JobMember> {
        let process = self.processes.get_mut(&pid)?;
        process.read(pid, tenants);
        process.member.as_ref()
    }

    pub fn members(&self) -> impl Iterator<Item = &JobMember> {
        self.processes.values().filter_map(|process| process.member.as_ref())
    }

    pub fn get_mut(&mut self, pid: u32) -> Option<&mut ScannedProcess> {
        self.processes.get_mut(&pid)
    }
}
