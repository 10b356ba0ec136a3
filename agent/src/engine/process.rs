//! One traced process, and how its work becomes counts.

use std::sync::Arc;
use std::time::Duration;

use agent_common::event::Comm;

use super::charge::{Activity, Charge, Hits, Ordinal};
use super::devices::{Devices, GpuId};
use super::driver::Driver;
use super::gpu_map::GpuMap;
use super::launched::Launched;
use super::series::{ProcessLabels, SeriesId, SeriesTable};
use super::workloads::{WorkloadId, Workloads};
use super::{Counters, Limits, ProcessId};
use crate::host::Workload;
use crate::text;

/// A storm of short processes may fill only three quarters of the series table, so that a job
/// which outlives this still gets series of its own.
const YOUTH: Duration = Duration::from_secs(3);

/// What waits for a process's labels, in the order that it happened.
#[derive(Clone, Debug)]
pub enum Work {
    /// With the name that it was made under, if that may not be the current one.
    Charge(Charge, Option<Comm>),
    Rename(Comm),
}

/// Where counts are kept.
pub struct Books {
    pub limits: Limits,
    pub now: Duration,
    pub series: SeriesTable,
    pub workloads: Workloads,
}

/// Work that is kept until its labels are known: a count never moves between series.
pub struct Hold {
    pub since: Duration,
    /// Only a poll of NVML that begins after this can end the wait.
    pub poll_after: Duration,
    pub work: Vec<Work>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// A traced process's child that has not called yet.
    Dormant,
    /// Its workload is being looked up.
    Unidentified,
    Identified,
}

struct OpenSeries {
    comm: Option<Comm>,
    gpu: GpuId,
    id: SeriesId,
}

pub struct Process {
    pub id: ProcessId,
    pub stage: Stage,
    pub first_seen: Duration,
    pub comm: Option<Comm>,
    pub labels: Arc<Workload>,
    pub workload: WorkloadId,
    pub driver: Driver,
    pub gpus: GpuMap,
    pub uses_cuda: bool,
    /// Shared with snapshots.
    pub launched: Arc<Launched>,
    /// In Unix time.
    pub last_submissions: Vec<(Ordinal, Duration)>,
    /// They go with the next call that has a counter, since set-up calls have no GPU yet.
    pub uncounted_hits: Hits,
    pub hold: Option<Box<Hold>>,
    /// When its library last got or lost its probes while the process had it mapped.
    pub interrupted_at: Duration,
    pub has_lost_probes: bool,
    /// Whether /proc has given its workload, or the cgroups that it left are about to.
    pub has_workload: bool,
    pub exited_at: Option<Duration>,
    series: Vec<OpenSeries>,
    /// The series of the last call.
    current: Option<(GpuId, SeriesId)>,
}

impl Process {
    pub fn new(id: ProcessId, driver: Driver) -> Self {
        Self {
            id,
            stage: Stage::Dormant,
            first_seen: Duration::ZERO,
            comm: None,
            labels: Arc::default(),
            workload: WorkloadId::NONE,
            driver,
            gpus: GpuMap::default(),
            uses_cuda: false,
            launched: Arc::default(),
            last_submissions: Vec::new(),
            uncounted_hits: Hits::default(),
            hold: None,
            interrupted_at: Duration::ZERO,
            has_lost_probes: false,
            has_workload: false,
            exited_at: None,
            series: Vec::new(),
            current: None,
        }
    }

    /// Exec leaves nothing of the old program's driver state.
    pub fn replace_program(&mut self) {
        (self.driver, self.gpus) = (Driver::default(), GpuMap::default());
        self.last_submissions.clear();
        (self.uses_cuda, self.has_lost_probes, self.launched) = (false, false, Arc::default());
    }

    #[inline]
    pub fn note_submission(&mut self, device: Ordinal, unix_time: Duration) {
        match self.last_submissions.iter_mut().find(|(known, _)| *known == device) {
            Some((_, last)) => *last = unix_time.max(*last),
            None => self.last_submissions.push((device, unix_time)),
        }
    }

    #[inline]
    pub fn gpu(&self, device: Ordinal) -> GpuId {
        self.gpus.gpu(device, &self.driver.contexts)
    }

    pub fn perform(&mut self, work: &Work, books: &mut Books, devices: &Devices) {
        match work {
            Work::Charge(charge, comm) => self.count(charge, comm.as_ref(), books, devices),
            Work::Rename(comm) => {
                (self.comm, self.current) = (Some(*comm), None);
                let name = text::label_until_nul(comm);
                for series in self.series.extract_if(.., |series| comm_label(series.comm) != name) {
                    books.series.retire(series.id, books.now + books.limits.process_retention);
                }
            }
        }
    }

    pub fn retire_series(&mut self, since: Duration, books: &mut Books) {
        self.current = None;
        for series in self.series.drain(..) {
            books.series.retire(series.id, since + books.limits.process_retention);
        }
    }

    #[inline(always)]
    pub fn count(
        &mut self,
        charge: &Charge,
        comm: Option<&Comm>,
        books: &mut Books,
        devices: &Devices,
    ) {
        let node =
            if let Activity::Ioctl(command) = charge.activity { command.minor } else { None };
        let gpu =
            node.and_then(|minor| devices.with_minor(minor)).or_else(|| self.gpu(charge.device));
        let has_counters = Counters::are_changed_by(charge);
        let series = match self.current {
            _ if !has_counters => None,
            Some((last, id)) if last == gpu && comm.is_none() => Some(id),
            _ => {
                let id = self.open_series(comm.copied().or(self.comm), gpu, books, devices);
                self.current = id.filter(|_| comm.is_none()).map(|id| (gpu, id));
                id
            }
        };
        let Some(workload) = books.workloads.get(self.workload) else { return };
        workload.totals.measure(charge, gpu, devices, books.limits.custom_metrics);
        if has_counters {
            let hits = std::mem::take(&mut self.uncounted_hits);
            let totals = workload.totals.count((charge, hits), gpu, &mut workload.kernels, devices);
            match series.and_then(|id| books.series.counters(id)) {
                Some(own) => own.add(charge, hits),
                None => totals.unlisted.get_or_insert_default().add(charge, hits),
            }
        }
    }

    /// `None` while the table is full. The process tries again with each call, so a busy one is
    /// first to get a place that comes free.
    #[inline(never)]
    fn open_series(
        &mut self,
        comm: Option<Comm>,
        gpu: GpuId,
        books: &mut Books,
        devices: &Devices,
    ) -> Option<SeriesId> {
        if let Some(open) = self.series.iter().find(|open| open.gpu == gpu && open.comm == comm) {
            return Some(open.id);
        }
        let limit = books.limits.processes;
        let reserved =
            if books.now.saturating_sub(self.first_seen) < YOUTH { limit / 4 } else { 0 };
        if self.id.pid == 0 || books.series.len() + reserved >= limit {
            return None;
        }
        let id = books.series.open(self.id, self.labels_with(comm, devices.uuid(gpu)));
        self.series.push(OpenSeries { comm, gpu, id });
        Some(id)
    }

    pub fn labels_with(&self, comm: Option<Comm>, uuid: Option<Arc<str>>) -> ProcessLabels {
        ProcessLabels::new(self.id.pid, comm_label(comm), self.labels.clone(), uuid)
    }
}

fn comm_label(comm: Option<Comm>) -> String {
    comm.map_or_else(|| "unknown".to_owned(), |comm| text::label_until_nul(&comm))
}
