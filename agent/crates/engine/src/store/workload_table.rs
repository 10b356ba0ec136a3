//! The table of workloads, and which of them keep their series when it runs short of room.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use warpwatch_model::fair_share::fair_share;
use warpwatch_model::jobs::{JobOwner, WorkloadUsage};
use warpwatch_model::ledger::WorkloadTotals;
use warpwatch_model::messages::EndedWorkload;
use warpwatch_model::records::{Record, RecordSender};
use warpwatch_model::workload::Workload;

use super::retention::Retention;
use super::workload::WorkloadEntry;
use crate::clock::Clock;
use crate::config::Limits;
use crate::fairness::{Owner, OwnerCounts};

/// How long a container's or a job's totals stay after its last process, if there is room.
const RETENTION: Duration = Duration::from_secs(15 * 60);
/// How many series records may make in one workload, and in all workloads together.
const MAX_RECORD_SERIES_EACH: usize = 8192;
const MAX_RECORD_SERIES: usize = 65_536;

/// An id is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WorkloadId(u64);

impl WorkloadId {
    /// The processes that belong to no known workload count here.
    pub const NONE: Self = Self(0);
    /// The workloads that found the table full count here. It is exported as `unit="other"`.
    pub const OVERFLOW: Self = Self(1);
    const PERMANENT: [Self; 2] = [Self::NONE, Self::OVERFLOW];

    pub fn owner(self, user: Option<u32>) -> Owner {
        Owner { user, workload: self.0 }
    }
}

/// Who asks for a workload's series. When the table is full, a lasting process goes first.
#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    /// It may be one of a storm of short jobs.
    Low,
    /// The process has run for a while.
    Lasting,
}

pub struct WorkloadTable {
    limits: Limits,
    retention: Retention,
    entries: FxHashMap<WorkloadId, Box<WorkloadEntry>>,
    by_labels: HashMap<Arc<Workload>, WorkloadId>,
    /// This counts the entries that are neither permanent nor retired.
    owners: OwnerCounts,
    next_id: u64,
    ended: Vec<EndedWorkload>,
    /// Whether a lasting process found no room in this round.
    is_lasting_process_waiting: bool,
}

impl WorkloadTable {
    pub fn new(limits: Limits) -> Self {
        let mut table = Self {
            limits,
            retention: Retention {
                period: limits.process_retention,
                exported_until: Duration::ZERO,
            },
            entries: FxHashMap::default(),
            by_labels: HashMap::new(),
            owners: OwnerCounts::default(),
            next_id: 0,
            ended: Vec::new(),
            is_lasting_process_waiting: false,
        };
        let overflow = Workload { unit: Some("other".to_owned()), ..Workload::default() };
        for labels in [Workload::default(), overflow] {
            let clock = Clock { now: Duration::ZERO, unix_offset: Duration::ZERO };
            let id = table.insert(Arc::new(labels), clock);
            table.get(id).has_totals = true;
        }
        table
    }

    /// The permanent entries are made before the engine knows the Unix time.
    pub fn set_start_time(&mut self, unix_time: Duration) {
        for id in WorkloadId::PERMANENT {
            self.get(id).totals.created_at = unix_time;
        }
    }

    pub fn note_export(&mut self, snapshot_taken_at: Duration) {
        self.retention.exported_until = self.retention.exported_until.max(snapshot_taken_at);
    }

    fn insert(&mut self, labels: Arc<Workload>, clock: Clock) -> WorkloadId {
        let id = WorkloadId(self.next_id);
        self.next_id += 1;
        self.by_labels.insert(labels.clone(), id);
        self.entries.insert(id, Box::new(WorkloadEntry::new(labels, &self.limits, clock)));
        id
    }

    fn remove(&mut self, id: WorkloadId, clock: Clock) {
        let Some(entry) = self.entries.remove(&id) else { return };
        self.by_labels.remove(&entry.totals.labels);
        self.owners.remove(id.owner(entry.user));
        let last_active_at = clock.to_unix(entry.active_at);
        self.ended.push(EndedWorkload { totals: entry.totals, last_active_at });
    }

    fn len(&self) -> usize {
        self.owners.total()
    }

    /// The processes that wait for room ask again in each round.
    pub fn begin_round(&mut self) {
        self.is_lasting_process_waiting = false;
    }

    /// Finds or makes the entry with these labels, or else gives the overflow entry.
    pub fn open(
        &mut self,
        labels: &Arc<Workload>,
        user: Option<u32>,
        priority: Priority,
        clock: Clock,
    ) -> WorkloadId {
        let id = self.find_or_insert(labels, user, priority, clock);
        self.get(id).has_totals = true;
        id
    }

    /// The counters of what a workload has used of one GPU.
    pub fn usage(
        &mut self,
        labels: &Arc<Workload>,
        uuid: &Option<Arc<str>>,
        owner: &JobOwner,
        clock: Clock,
    ) -> &mut WorkloadUsage {
        let id = self.find_or_insert(labels, owner.uid, Priority::Low, clock);
        let entry = self.get(id);
        // The permanent entries mix the processes of all users.
        if !WorkloadId::PERMANENT.contains(&id) {
            entry.owner.clone_from(owner);
        }
        let index = entry.usage.iter().position(|usage| usage.uuid == *uuid).unwrap_or_else(|| {
            let (workload, uuid) = (entry.totals.labels.clone(), uuid.clone());
            let created_at = clock.unix_now();
            entry.usage.push(WorkloadUsage { workload, uuid, created_at, ..Default::default() });
            entry.usage.len() - 1
        });
        &mut entry.usage[index]
    }

    /// The entries that have used a GPU, in the order of their labels.
    pub fn with_usage(&self) -> Vec<&WorkloadEntry> {
        let all = self.entries.values().map(|entry| &**entry);
        let mut entries: Vec<_> = all.filter(|entry| !entry.usage.is_empty()).collect();
        entries.sort_by_key(|entry| &entry.totals.labels);
        entries
    }

    fn find_or_insert(
        &mut self,
        labels: &Arc<Workload>,
        user: Option<u32>,
        priority: Priority,
        clock: Clock,
    ) -> WorkloadId {
        let id = match self.by_labels.get(labels).copied() {
            Some(id) if self.get(id).is_retired => return WorkloadId::OVERFLOW,
            Some(id) => id,
            None if self.len() < self.limits.workloads
                || self.remove_ended(priority, clock)
                || self.retire_one_for(user) =>
            {
                let id = self.insert(labels.clone(), clock);
                self.owners.add(id.owner(None));
                id
            }
            None => {
                self.is_lasting_process_waiting |= priority == Priority::Lasting;
                return WorkloadId::OVERFLOW;
            }
        };
        let entry = self.get(id);
        entry.active_at = clock.now;
        if entry.user.is_none() && !WorkloadId::PERMANENT.contains(&id) {
            entry.user = user;
            self.owners.remove(id.owner(None));
            self.owners.add(id.owner(user));
        }
        id
    }

    /// Removes the workload that ended first, if its last counts have had their chance to be seen.
    /// Returns whether that made room.
    fn remove_ended(&mut self, priority: Priority, clock: Clock) -> bool {
        if priority == Priority::Low && self.is_lasting_process_waiting {
            return false;
        }
        let evictable = self.without_processes().filter(|(_, entry)| {
            let sends_records =
                entry.last_record_at.is_some_and(|at| !self.retention.has_passed(at, clock));
            !entry.is_retired
                && !sends_records
                && self.retention.has_been_exported(entry.active_at, clock)
        });
        let Some((oldest, _)) = evictable.min_by_key(|(id, entry)| (entry.active_at, id.0)) else {
            return false;
        };
        self.remove(oldest, clock);
        true
    }

    /// Retires a workload of the user who has most, if that is more than `user` would have. One
    /// without processes goes first, and else the newest. Returns whether that made room.
    fn retire_one_for(&mut self, user: Option<u32>) -> bool {
        let retired = self.entries.len() - WorkloadId::PERMANENT.len() - self.len();
        if retired >= self.limits.workloads.div_ceil(4) {
            return false;
        }
        let Some(donor) = self.owners.donor_for(WorkloadId::OVERFLOW.owner(user)) else {
            return false;
        };
        let donors = self.entries.iter_mut().filter(|(id, entry)| {
            entry.user == donor.user && !entry.is_retired && !WorkloadId::PERMANENT.contains(id)
        });
        let Some((id, entry)) = donors.max_by_key(|(id, entry)| (entry.live_processes == 0, id.0))
        else {
            return false;
        };
        entry.is_retired = true;
        self.owners.remove(id.owner(entry.user));
        true
    }

    /// If not, a process that counts there has to ask for its workload again.
    pub fn has_own_series(&self, id: WorkloadId) -> bool {
        id != WorkloadId::OVERFLOW && self.entries.get(&id).is_some_and(|entry| !entry.is_retired)
    }

    /// The user of a pod, a container or a job. Several users may have units of one name.
    pub fn job_user(&self, id: WorkloadId) -> Option<u32> {
        self.entries.get(&id).filter(|entry| !entry.totals.labels.can_recur())?.user
    }

    fn without_processes(&self) -> impl Iterator<Item = (WorkloadId, &WorkloadEntry)> {
        let all = self.entries.iter().map(|(id, entry)| (*id, &**entry));
        all.filter(|(id, entry)| entry.live_processes == 0 && !WorkloadId::PERMANENT.contains(id))
    }

    /// A call can arrive just after its process's exit. If its workload has made way by then, it
    /// counts in the overflow entry.
    #[inline]
    #[expect(clippy::expect_used, reason = "the overflow entry is never removed")]
    pub fn get(&mut self, id: WorkloadId) -> &mut WorkloadEntry {
        let id = if self.entries.contains_key(&id) { id } else { WorkloadId::OVERFLOW };
        self.entries.get_mut(&id).expect("a permanent entry")
    }

    /// Returns how many of the records' values found no room for a series.
    pub fn add_records(&mut self, sender: &RecordSender, records: &[Record], clock: Clock) -> u64 {
        let id = self.open(&sender.workload, Some(sender.user), Priority::Low, clock);
        let user = self.get(id).user;
        let (mut of_other_users, mut of_same_user) = (0, 0);
        for (_, other) in self.entries.iter().filter(|(other, _)| **other != id) {
            let sum = if other.user == user { &mut of_same_user } else { &mut of_other_users };
            *sum += other.record_series();
        }
        let share = fair_share(fair_share(MAX_RECORD_SERIES, of_other_users), of_same_user);
        let max_series = MAX_RECORD_SERIES_EACH.min(share);
        let entry = self.get(id);
        records.iter().map(|record| entry.add_record(record, max_series, clock.now)).sum()
    }

    /// A container or a job that has ended does not come back, but a unit may, so an idle unit
    /// keeps its totals until the table runs short of room.
    pub fn sweep(&mut self, clock: Clock) {
        for entry in self.entries.values_mut() {
            entry.end_round(self.retention, clock);
        }
        let is_crowded = self.len() > self.limits.workloads * 3 / 4;
        let expired = self.without_processes().filter(|(_, entry)| {
            if entry.is_retired {
                return self.retention.has_been_exported(entry.active_at, clock);
            }
            clock.since(entry.active_at) >= RETENTION
                && (is_crowded || !entry.totals.labels.can_recur())
        });
        for id in expired.map(|(id, _)| id).collect::<Vec<_>>() {
            self.remove(id, clock);
        }
    }

    /// The workloads that have been dropped since the last call.
    pub fn drain_ended(&mut self) -> Vec<EndedWorkload> {
        std::mem::take(&mut self.ended)
    }

    pub fn totals(&self) -> impl Iterator<Item = &WorkloadTotals> {
        self.entries.values().filter(|entry| entry.has_totals).map(|entry| &entry.totals)
    }
}
