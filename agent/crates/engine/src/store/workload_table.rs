//! The table of workloads, and which of them keep their series when it runs short of room.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use warpwatch_model::ledger::WorkloadTotals;
use warpwatch_model::messages::EndedWorkload;
use warpwatch_model::records::Record;
use warpwatch_model::workload::Workload;

use super::retention::Retention;
use super::workload::WorkloadEntry;
use crate::clock::Clock;
use crate::config::Limits;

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
            next_id: 0,
            ended: Vec::new(),
            is_lasting_process_waiting: false,
        };
        let overflow = Workload { unit: Some("other".to_owned()), ..Workload::default() };
        for labels in [Workload::default(), overflow] {
            table.insert(
                Arc::new(labels),
                Clock { now: Duration::ZERO, unix_offset: Duration::ZERO },
            );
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
        let last_active_at = clock.to_unix(entry.active_at);
        self.ended.push(EndedWorkload { totals: entry.totals, last_active_at });
    }

    fn len(&self) -> usize {
        self.entries.len() - WorkloadId::PERMANENT.len()
    }

    /// The processes that wait for room ask again in each round.
    pub fn begin_round(&mut self) {
        self.is_lasting_process_waiting = false;
    }

    /// Finds or makes the entry with these labels. If the table is full, the workload that ended
    /// first makes way, but only when its last counts have had their chance to be seen.
    pub fn open(&mut self, labels: &Arc<Workload>, priority: Priority, clock: Clock) -> WorkloadId {
        if let Some(id) = self.by_labels.get(labels).copied() {
            self.get(id).active_at = clock.now;
            return id;
        }
        if self.len() >= self.limits.workloads {
            if priority == Priority::Low && self.is_lasting_process_waiting {
                return WorkloadId::OVERFLOW;
            }
            let evictable = self.without_processes().filter(|(_, entry)| {
                let sends_records =
                    entry.last_record_at.is_some_and(|at| !self.retention.has_passed(at, clock));
                !sends_records && self.retention.has_been_exported(entry.active_at, clock)
            });
            let Some((oldest, _)) = evictable.min_by_key(|(id, entry)| (entry.active_at, id.0))
            else {
                self.is_lasting_process_waiting |= priority == Priority::Lasting;
                return WorkloadId::OVERFLOW;
            };
            self.remove(oldest, clock);
        }
        self.insert(labels.clone(), clock)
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
    pub fn add_records(&mut self, labels: &Arc<Workload>, records: &[Record], clock: Clock) -> u64 {
        let in_use: usize = self.entries.values().map(|entry| entry.record_series()).sum();
        let id = self.open(labels, Priority::Low, clock);
        let entry = self.get(id);
        let room = MAX_RECORD_SERIES.saturating_sub(in_use);
        let max_series = MAX_RECORD_SERIES_EACH.min(entry.record_series() + room);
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
        self.entries.values().map(|entry| &entry.totals)
    }
}
