//! The table of traced processes: when one enters, waits for its labels, and leaves.

use std::time::Duration;

use agent_common::event::Call;
use agent_common::maps;
use rustc_hash::FxHashMap;

use super::devices::Devices;
use super::losses::{Loss, Losses};
use super::process::{Books, Hold, Process, Work};
use super::series::{ProcessLabels, SeriesTable};
use super::workloads::Workloads;
use super::{Limits, ProcessId, Request, Snapshot};
use crate::host::{ListedId, ProcessInfo};

/// Short enough that a call which returned 250 ms ago is in every scrape.
const LONGEST_HOLD: Duration = Duration::from_millis(150);
/// Over all processes.
const MAX_HELD_WORK: usize = 65_536;
/// A dying thread's last call and spilled counts can arrive after the exit event.
const STRAGGLER_TIME: Duration = Duration::from_secs(2);
/// Live processes are bounded by the probes' map; the rest are those that just exited.
const MAX_PROCESSES: usize = 2 * maps::MAX_PROCESSES;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub struct Tracker {
    processes: FxHashMap<ProcessId, Process>,
    holding: Vec<ProcessId>,
    held_work: usize,
    books: Books,
    requests: Vec<Request>,
    swept_at: Duration,
}

impl Tracker {
    pub fn new(limits: Limits) -> Self {
        let books = Books {
            limits,
            series: SeriesTable::default(),
            workloads: Workloads::new(limits.workloads),
            losses: Losses::default(),
        };
        Self {
            processes: FxHashMap::default(),
            holding: Vec::new(),
            held_work: 0,
            books,
            requests: Vec::new(),
            swept_at: Duration::ZERO,
        }
    }

    pub fn losses(&mut self) -> &mut Losses {
        &mut self.books.losses
    }

    /// The hot path.
    #[inline]
    pub fn call(&mut self, call: &Call, now: Duration, devices: &Devices) {
        match self.processes.get_mut(&call.origin.into()) {
            Some(process) if process.hold.is_none() => process.call(call, &mut self.books, devices),
            _ => self.charge(call.origin.into(), Work::Call(*call), now, devices),
        }
    }

    #[inline(never)]
    pub fn charge(&mut self, id: ProcessId, work: Work, now: Duration, devices: &Devices) {
        let Some(process) = self.processes.get_mut(&id) else {
            return self.admit(id, work, now, devices);
        };
        match &mut process.hold {
            None => process.perform(&work, now, &mut self.books, devices),
            Some(hold) => {
                hold.work.push(work);
                self.held_work += 1;
                if self.held_work >= MAX_HELD_WORK {
                    self.release_holds(now, devices, |_, _| true);
                }
            }
        }
    }

    #[cold]
    fn admit(&mut self, id: ProcessId, work: Work, now: Duration, devices: &Devices) {
        if self.processes.len() >= MAX_PROCESSES {
            self.books.losses.add(Loss::ProcessTableFull, 1);
            let mut nameless = Process::new(ProcessId { pid: 0, ..id }, None);
            return nameless.perform(&work, now, &mut self.books, devices);
        }
        let placement = devices.placement(id.listed());
        let mut process = Process::new(id, placement.flatten());
        // There is nothing to look up about a process in another pid namespace.
        if id.pid != 0 {
            process.hold = Some(Box::new(Hold { since: now, identified: false, work: Vec::new() }));
            self.holding.push(id);
            self.requests.push(Request::Identify(id));
            if placement.is_none() && devices.may_yet_place(now) {
                self.requests.push(Request::Locate);
            }
        }
        self.processes.insert(id, process);
        self.charge(id, work, now, devices);
    }

    pub fn exit(&mut self, id: ProcessId, now: Duration) {
        if let Some(process) = self.processes.get_mut(&id) {
            process.exited_at.get_or_insert(now);
        }
    }

    /// Ends the processes that the probes no longer list, and renames those that ran exec.
    pub fn reconcile(&mut self, live: &[maps::Process], now: Duration, devices: &Devices) {
        let names: FxHashMap<_, _> =
            live.iter().map(|live| (ProcessId::from(*live), live.comm)).collect();
        let mut renamed = Vec::new();
        for (id, process) in &mut self.processes {
            match names.get(id) {
                None => drop(process.exited_at.get_or_insert(now)),
                Some(comm) if process.comm.is_some_and(|known| known != *comm) => {
                    renamed.push((*id, *comm))
                }
                Some(_) => {}
            }
        }
        for (id, comm) in renamed {
            self.charge(id, Work::Exec(comm), now, devices);
        }
    }

    pub fn identify(&mut self, id: ProcessId, found: Option<ProcessInfo>, now: Duration) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        if let Some(hold) = &mut process.hold {
            hold.identified = true;
        }
        let Some(info) = found else { return };
        // The probes' name is the one at the first call, so it wins where there is one.
        let has_name = |hold: &Hold| hold.work.iter().any(|work| !matches!(work, Work::Call(_)));
        if !process.hold.as_deref().is_some_and(has_name) {
            process.comm.get_or_insert(info.comm);
        }
        if process.labels != info.workload {
            // Only an answer that came after the hold ended finds any series here.
            process.retire_series(now, &mut self.books);
            process.workload = self.books.workloads.open(&info.workload, now);
            process.labels = info.workload;
        }
    }

    /// A process that NVML no longer lists keeps its GPU. One on several has no known GPU.
    pub fn place(&mut self, devices: &Devices) {
        for (id, process) in &mut self.processes {
            if let Some(gpu) = devices.placement(id.listed()) {
                process.gpu = gpu;
            }
        }
    }

    pub fn tick(&mut self, now: Duration, devices: &Devices) {
        self.release_holds(now, devices, |id, process| {
            process.hold.as_ref().is_none_or(|hold| {
                let awaits_gpu = devices.placement(id.listed()).is_none()
                    && process.exited_at.is_none()
                    && devices.may_yet_place(hold.since);
                (hold.identified && !awaits_gpu) || now.saturating_sub(hold.since) >= LONGEST_HOLD
            })
        });
        if now.saturating_sub(self.swept_at) >= SWEEP_INTERVAL {
            self.sweep(now);
        }
    }

    fn release_holds(
        &mut self,
        now: Duration,
        devices: &Devices,
        is_due: impl Fn(ProcessId, &Process) -> bool,
    ) {
        self.holding.retain(|id| {
            let Some(process) = self.processes.get_mut(id) else { return false };
            if !is_due(*id, process) {
                return true;
            }
            for work in process.hold.take().into_iter().flat_map(|hold| hold.work) {
                self.held_work -= 1;
                process.perform(&work, now, &mut self.books, devices);
            }
            false
        });
    }

    fn sweep(&mut self, now: Duration) {
        self.swept_at = now;
        self.processes.retain(|_, process| {
            self.books.workloads.keep_alive(process.workload, now);
            let ended =
                process.exited_at.filter(|time| now.saturating_sub(*time) >= STRAGGLER_TIME);
            if let Some(exited_at) = ended {
                process.retire_series(exited_at, &mut self.books);
            }
            ended.is_none()
        });
        self.books.series.expire(now);
        self.books.workloads.expire(now);
    }

    pub fn take_requests(&mut self) -> Vec<Request> {
        std::mem::take(&mut self.requests)
    }

    /// The processes whose labels are settled.
    pub fn by_listed_id(&self) -> FxHashMap<ListedId, &Process> {
        let settled = self.processes.iter().filter(|(_, process)| process.hold.is_none());
        settled.map(|(id, process)| (id.listed(), process)).collect()
    }

    pub fn describe(&self, snapshot: &mut Snapshot) {
        snapshot.losses = self.books.losses.clone();
        snapshot.workloads = self.books.workloads.iter().cloned().collect();
        snapshot.workloads.sort_by(|a, b| a.labels.cmp(&b.labels));

        let own =
            self.books.series.iter().map(|(labels, counters)| (labels.clone(), counters.clone()));
        let unlisted = snapshot.workloads.iter().flat_map(|totals| {
            totals.by_gpu.iter().filter_map(|on_gpu| {
                let labels = ProcessLabels::overflow(totals.labels.clone(), on_gpu.uuid.clone());
                Some((labels, on_gpu.unlisted.as_deref()?.clone()))
            })
        });
        snapshot.processes = own.chain(unlisted).collect();
        snapshot.processes.sort_by(|a, b| a.0.cmp(&b.0));
    }
}
