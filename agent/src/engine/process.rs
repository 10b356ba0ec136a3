//! One traced process, and how its work becomes counts.

use std::sync::Arc;
use std::time::Duration;

use agent_common::event::{Call, Comm};
use agent_common::maps::{SpillKey, SpillTotals};

use super::counters::Calls;
use super::devices::{Devices, GpuId};
use super::losses::{Loss, Losses};
use super::series::{ProcessLabels, SeriesId, SeriesTable};
use super::workloads::{WorkloadId, Workloads};
use super::{Limits, ProcessId};
use crate::host::Workload;
use crate::text;

/// What a process did, in the order that it did it.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    Start(Comm),
    Exec(Comm),
    Call(Call),
    Spill(SpillKey, SpillTotals),
}

/// Where counts are kept.
pub struct Books {
    pub limits: Limits,
    pub series: SeriesTable,
    pub workloads: Workloads,
    pub losses: Losses,
}

/// A new process's work, kept until its labels are known: a count never moves between series.
pub struct Hold {
    pub since: Duration,
    pub identified: bool,
    pub work: Vec<Work>,
}

struct OpenSeries {
    comm: Option<Comm>,
    gpu: GpuId,
    id: SeriesId,
}

pub struct Process {
    id: ProcessId,
    pub comm: Option<Comm>,
    pub labels: Arc<Workload>,
    pub workload: WorkloadId,
    pub gpu: GpuId,
    pub hold: Option<Box<Hold>>,
    pub exited_at: Option<Duration>,
    series: Vec<OpenSeries>,
    /// The series of the last call.
    current: Option<(GpuId, SeriesId)>,
}

impl Process {
    pub fn new(id: ProcessId, gpu: GpuId) -> Self {
        Self {
            id,
            comm: None,
            labels: Arc::default(),
            workload: WorkloadId::NONE,
            gpu,
            hold: None,
            exited_at: None,
            series: Vec::new(),
            current: None,
        }
    }

    #[inline]
    pub fn call(&mut self, call: &Call, books: &mut Books, devices: &Devices) {
        let Some(calls) = Calls::one(call) else { return books.losses.add(Loss::Malformed, 1) };
        let series = match self.current {
            Some((gpu, id)) if gpu == self.gpu => Some(id),
            _ => self.open_series(self.comm, books, devices),
        };
        self.current = series.map(|id| (self.gpu, id));
        self.count(&calls, call.outcome().map(|_| call.duration_ns), series, books, devices);
    }

    pub fn perform(&mut self, work: &Work, now: Duration, books: &mut Books, devices: &Devices) {
        match work {
            Work::Call(call) => return self.call(call, books, devices),
            Work::Spill(key, totals) => {
                // The calls may date from before an exec, so they bring their own name.
                let comm = Some(key.process.comm).filter(|_| key.process.root_pid != 0);
                self.comm = self.comm.or(comm);
                let series = self.open_series(comm.or(self.comm), books, devices);
                match Calls::spilled(key, totals) {
                    Some(calls) => self.count(&calls, None, series, books, devices),
                    None => books.losses.add(Loss::Malformed, 1),
                }
            }
            Work::Start(comm) => self.comm = self.comm.or(Some(*comm)),
            Work::Exec(comm) => {
                self.comm = Some(*comm);
                let expires_at = now + books.limits.process_retention;
                let name = text::label_until_nul(comm);
                let is_renamed = |series: &mut OpenSeries| comm_label(series.comm) != name;
                for series in self.series.extract_if(.., is_renamed) {
                    books.series.retire(series.id, expires_at);
                }
            }
        }
        self.current = None;
    }

    pub fn retire_series(&mut self, since: Duration, books: &mut Books) {
        self.current = None;
        for series in self.series.drain(..) {
            books.series.retire(series.id, since + books.limits.process_retention);
        }
    }

    #[inline(always)]
    fn count(
        &mut self,
        calls: &Calls,
        duration_ns: Option<u64>,
        series: Option<SeriesId>,
        books: &mut Books,
        devices: &Devices,
    ) {
        if calls.incomplete {
            books.losses.add(Loss::ArgumentsUnreadable, calls.count);
        }
        let Some(totals) = books.workloads.totals(self.workload) else { return };
        if let Some(duration_ns) = duration_ns {
            totals.durations[calls.api.operation as usize].record(duration_ns);
        }
        let totals = totals.on_gpu(self.gpu, || devices.uuid(self.gpu));
        totals.all.add(calls);
        match series.and_then(|id| books.series.counters(id)) {
            Some(own) => own.add(calls),
            None => totals.unlisted.get_or_insert_default().add(calls),
        }
    }

    /// `None` while the table is full. The process tries again with each call, so a busy one is
    /// first to get a place that comes free.
    #[inline(never)]
    fn open_series(
        &mut self,
        comm: Option<Comm>,
        books: &mut Books,
        devices: &Devices,
    ) -> Option<SeriesId> {
        if let Some(open) =
            self.series.iter().find(|open| open.gpu == self.gpu && open.comm == comm)
        {
            return Some(open.id);
        }
        if self.id.pid == 0 || books.series.len() >= books.limits.processes {
            return None;
        }
        let uuid = devices.uuid(self.gpu);
        let labels = ProcessLabels::new(self.id.pid, comm_label(comm), self.labels.clone(), uuid);
        let id = books.series.open(self.id, labels);
        self.series.push(OpenSeries { comm, gpu: self.gpu, id });
        Some(id)
    }
}

fn comm_label(comm: Option<Comm>) -> String {
    comm.map_or_else(|| "unknown".to_owned(), |comm| text::label_until_nul(&comm))
}
