//! One traced process, and how its calls become counts.

use std::sync::Arc;
use std::time::Duration;

use agent_common::event::{Call, Comm};
use warpwatch_model::cuda::{Api, Effect};
use warpwatch_model::ledger::ProcessLabels;
use warpwatch_model::losses::Loss;
use warpwatch_model::probes::ProbeChange;
use warpwatch_model::process::{ExitStatus, ProcessId};
use warpwatch_model::scope::Coverage;
use warpwatch_model::snapshot::OutOfMemoryExit;
use warpwatch_model::workload::{Workload, WorkloadInstance};

use super::activity::ProcessActivity;
use super::gpu_map::GpuMap;
use super::identity::{LookupStage, ProcessIdentity, comm_label};
use super::open_series::{OpenSeries, SeriesKey};
use super::pending::{PendingUpdates, ProcessUpdate};
use crate::classified_call::{CallKind, ClassifiedCall, Ordinal};
use crate::clock::Clock;
use crate::devices::gpu_registry::{GpuId, GpuRegistry};
use crate::driver::state::DriverState;
use crate::fairness::Owner;
use crate::ranks::state::{RankState, StreamMode};
use crate::sampling::{ProcessSampling, ReportedWindows};
use crate::shared::SharedState;
use crate::steps::process_ranges::ProcessRanges;
use crate::store::counting;
use crate::store::process_series::SeriesId;
use crate::store::workload::Caller;
use crate::store::workload_table::{Priority, WorkloadId};

/// A process younger than this may be one of a storm of short ones. Those can fill only three
/// quarters of the series table, so that a job which lasts still gets series of its own.
const SHORT_LIVED: Duration = Duration::from_secs(3);
/// Calls without a counter open no series until their cost has reached this much.
const MAX_PENDING_OVERHEAD_NS: u64 = 100_000_000;

pub struct TracedProcess {
    pub id: ProcessId,
    pub identity: ProcessIdentity,
    pub driver: DriverState,
    pub gpus: GpuMap,
    pub activity: ProcessActivity,
    /// The launches of the programs that it ran before an exec.
    pub earlier_launches: u64,
    pub rank: RankState,
    pub series: OpenSeries,
    pub pending: Option<Box<PendingUpdates>>,
    pub coverage: Coverage,
    /// This is there only if the agent has a reason to sample.
    pub sampling: Option<Box<ProcessSampling>>,
    /// Whether a call of its has just found no memory, so that its next calls may be the retry.
    pub awaits_retry: bool,
    /// This is there once it has marked one of PyTorch's ranges.
    pub ranges: Option<Box<ProcessRanges>>,
    /// The time of the turn that took its first call.
    pub first_call_at: Duration,
    /// The time of that call by the probes' own stamp, which can be a turn earlier.
    pub first_event_at: Duration,
    /// When its library last got or lost its probes while the process had it mapped.
    pub probes_changed_at: Duration,
    pub exited_at: Option<Duration>,
    /// The time of its exit by the probes' own stamp. This is `None` if that event was lost.
    pub exit_event_at: Option<Duration>,
    pub exit_status: Option<ExitStatus>,
}

impl TracedProcess {
    pub fn new(id: ProcessId, driver: DriverState, rank: RankState) -> Self {
        Self {
            id,
            identity: ProcessIdentity::default(),
            driver,
            gpus: GpuMap::default(),
            activity: ProcessActivity::default(),
            earlier_launches: 0,
            rank,
            series: OpenSeries::default(),
            pending: None,
            coverage: Coverage::Whole,
            sampling: None,
            awaits_retry: false,
            ranges: None,
            first_call_at: Duration::ZERO,
            first_event_at: Duration::ZERO,
            probes_changed_at: Duration::ZERO,
            exited_at: None,
            exit_event_at: None,
            exit_status: None,
        }
    }

    #[inline]
    pub fn has_made_a_call(&self) -> bool {
        self.identity.lookup != LookupStage::NotNeeded
    }

    pub fn is_identified(&self) -> bool {
        self.identity.lookup == LookupStage::Done
    }

    pub fn has_settled_labels(&self) -> bool {
        self.is_identified() || (self.has_made_a_call() && self.pending.is_none())
    }

    /// Whose share of the limits it uses.
    pub fn owner(&self) -> Owner {
        self.series.workload.owner(self.series.job_user.or(self.identity.uid))
    }

    fn may_be_short_lived(&self, clock: Clock) -> bool {
        clock.since(self.first_call_at) < SHORT_LIVED
    }

    /// A call that began before the probes were taken off, or whose window has closed, may have
    /// returned unseen.
    pub fn may_have_returned_unseen(&self, call: &Call) -> bool {
        Duration::from_nanos(call.time_ns) < self.probes_changed_at
            || self.windows().is_some_and(|windows| windows.hides_end_of(call.api))
    }

    pub fn windows(&self) -> Option<&ReportedWindows> {
        self.sampling.as_ref().map(|sampling| &sampling.windows)
    }

    /// Whether it uses a library whose links can differ from one process to another.
    pub fn makes_hot_calls(&self) -> bool {
        self.activity.uses_cuda || self.rank.completeness.has_nccl_calls()
    }

    #[inline]
    pub fn is_excluded(&self) -> bool {
        self.coverage == Coverage::Excluded
    }

    /// Follows the scope and the probes' reports, once the process's labels are known.
    pub fn update_coverage(&mut self, shared: &mut SharedState) {
        if self.id.pid == 0 || !self.has_settled_labels() {
            return;
        }
        let coverage = shared.coverage_of(self.id.procfs_id(), self.identity.scope_subject());
        let before = std::mem::replace(&mut self.coverage, coverage);
        if before == coverage {
            return;
        }
        if before == Coverage::Excluded {
            self.driver = DriverState::partly_seen();
        }
        if !coverage.is_traced() {
            self.rank.completeness.note_gap();
        }
        match coverage {
            Coverage::Excluded => {
                self.series.close_all(shared.clock.now, &mut shared.store);
                self.series.may_lack_counts = true;
                self.rank.communicators = None;
            }
            Coverage::Since(linked_at) => {
                self.probes_changed_at = self.probes_changed_at.max(linked_at);
                // Nothing can be launched without a context.
                let had_context = self.driver.contexts.used_devices().next().is_some()
                    && self.driver.contexts.newest_device_at < linked_at;
                if had_context && before == Coverage::Whole {
                    shared.losses.add(Loss::ProcessNotLinked, 1);
                }
                // Without a scope, NCCL's links are always shared.
                if shared.has_had_scope {
                    let change = ProbeChange { at: linked_at, has_probes_now: true };
                    self.rank.completeness.note_probe_change(change);
                    if had_context {
                        self.rank.completeness.note_gap();
                    }
                }
            }
            Coverage::Unlinked => shared.losses.add(Loss::ProcessNotLinked, 1),
            Coverage::Whole => {}
        }
    }

    /// Exec leaves nothing of the old program's driver state.
    pub fn replace_program(&mut self) {
        self.driver = DriverState::default();
        self.gpus = GpuMap::default();
        self.earlier_launches += self.activity.progress.history.totals.launches;
        self.activity = ProcessActivity::default();
        self.ranges = None;
        self.rank = RankState::new(self.rank.completeness.for_new_program());
    }

    /// A process in another pid namespace has no labels of its own, and so cannot be a rank.
    pub fn take_nccl_call(&mut self, api: &Api, call: &Call, shared: &mut SharedState) {
        if self.id.pid == 0 {
            return;
        }
        let mut stream = StreamMode::Running;
        if self.driver.has_capture() && !api.is_synchronous() {
            if self.driver.is_capturing(call) {
                stream = StreamMode::Capturing;
            } else if self.sampling.as_ref().is_some_and(|sampling| sampling.samples_events()) {
                self.rank.completeness.note_gap();
            }
        }
        self.rank.take_call(api, call, stream, shared.clock.now, &mut shared.losses);
    }

    /// A call of the driver that spilled can put in doubt which of NCCL's were captured.
    pub fn note_spill_for_ranks(&mut self, api: &Api) {
        let may_change_capture = api.effect == Effect::BeginCapture
            || (api.effect != Effect::None && self.driver.has_recent_capture());
        if api.is_nccl_call() && self.id.pid != 0 {
            self.rank.take_spilled_call();
        } else if may_change_capture && self.rank.completeness.has_nccl_calls() {
            self.rank.completeness.note_gap();
        }
    }

    #[inline]
    pub fn gpu(&self, device: Ordinal) -> GpuId {
        self.gpus.gpu(device, &self.driver.contexts)
    }

    /// The GPU that all of its contexts are on, if they are on one.
    pub fn only_gpu(&self) -> GpuId {
        let mut devices = self.driver.contexts.used_devices();
        let first = devices.next();
        self.gpu(first).filter(|_| devices.next().is_none())
    }

    /// Weighs all the evidence about which GPU each of its devices is.
    pub fn update_gpus(&mut self, gpus: &mut GpuRegistry) {
        self.gpus.update(self.id.procfs_id(), &mut self.driver.contexts, gpus);
    }

    /// Whether a poll of NVML that is still to come may tell one of its GPUs.
    pub fn awaits_poll(&self, after: Duration, gpus: &GpuRegistry) -> bool {
        self.exited_at.is_none()
            && gpus.will_be_polled_after(after)
            && self.gpus.has_unresolved_devices(&self.driver.contexts)
    }

    pub fn labels(&self, comm: Option<Comm>, uuid: Option<Arc<str>>) -> ProcessLabels {
        ProcessLabels::new(self.id.pid, comm_label(comm), self.identity.workload.clone(), uuid)
    }

    /// The labels that its counters on this GPU have, or would get.
    pub fn series_labels(&self, gpu: GpuId, shared: &SharedState) -> ProcessLabels {
        let (comm, all) = (self.identity.comm, &shared.store.processes);
        let own = self.series.find(SeriesKey { comm, gpu }).and_then(|id| all.labels(id));
        own.cloned().unwrap_or_else(|| {
            all.unique_labels(Some(self.id), self.labels(comm, shared.gpus.uuid(gpu)))
        })
    }

    /// Describes its exit, if the last thing that it did on a GPU was to run out of memory.
    pub fn out_of_memory_exit(&self, shared: &SharedState) -> Option<OutOfMemoryExit> {
        let errors = *self.activity.failures.out_of_memory.as_deref()?;
        let has_gone_on = self.activity.progress.history.last_launch > Some(errors.last);
        let used = self.driver.contexts.used_devices().map(|device| self.gpu(Some(device)));
        let gpus = used.chain([self.only_gpu()]);
        Some(OutOfMemoryExit {
            uuids: gpus.filter_map(|gpu| shared.gpus.uuid(gpu)).collect(),
            labels: self.labels(self.identity.comm, shared.gpus.uuid(self.only_gpu())),
            errors,
            exited_at: self.exited_at.filter(|_| !has_gone_on)?,
        })
    }

    pub fn set_workload(
        &mut self,
        workload: Arc<Workload>,
        instance: Arc<WorkloadInstance>,
        shared: &mut SharedState,
    ) {
        self.identity.lookup = LookupStage::Done;
        self.identity.is_workload_known_or_coming = true;
        self.identity.instance = instance;
        if self.identity.workload != workload {
            // There are series to close only if this answer came after the calls stopped waiting.
            self.series.close_for_new_labels(shared.clock.now, &mut shared.store);
            self.identity.workload = workload;
            self.open_workload(shared);
        }
    }

    /// Has the process's next calls count in its own workload, if the table has room for that.
    pub fn open_workload(&mut self, SharedState { store, clock, .. }: &mut SharedState) {
        let priority =
            if self.may_be_short_lived(*clock) { Priority::Low } else { Priority::Lasting };
        self.series.leave_workload(clock.now, store);
        self.series.workload =
            store.workloads.open(&self.identity.workload, self.identity.uid, priority, *clock);
        self.series.job_user = store.workloads.job_user(self.series.workload);
        if self.series.workload != WorkloadId::OVERFLOW {
            store.workloads.get(self.series.workload).totals.instance =
                self.identity.instance.clone();
        }
        if self.exited_at.is_none() {
            self.series.join_workload(store);
        }
    }

    pub fn apply(&mut self, update: &ProcessUpdate, shared: &mut SharedState) {
        match update {
            ProcessUpdate::Count(..)
            | ProcessUpdate::CountOnceNamed { .. }
            | ProcessUpdate::Steps(_)
                if self.is_excluded() => {}
            ProcessUpdate::Steps(change) => self.count_steps(*change, shared),
            ProcessUpdate::Sampled(time) => self.add_sampled_time(*time, shared),
            ProcessUpdate::Count(call, comm) => self.count(call, *comm, shared),
            ProcessUpdate::CountOnceNamed { call, handle, .. } => {
                let name = self.driver.handle_reads.name(*handle).map(|names| names.short.clone());
                let call = ClassifiedCall { kind: CallKind::Launch(name), ..call.clone() };
                self.count(&call, None, shared);
            }
            ProcessUpdate::Rename(comm) => {
                self.identity.comm = Some(*comm);
                let name = self.identity.comm_label();
                self.series.close_other_names(&name, shared.clock.now, &mut shared.store);
            }
        }
    }

    /// The time goes to one series only, so that its sum for the process is right.
    fn add_sampled_time(&mut self, time: Duration, shared: &mut SharedState) {
        let device = self.activity.last_submissions.first().and_then(|(device, _)| *device);
        let key = SeriesKey { comm: self.identity.comm, gpu: self.gpu(device) };
        let series = self.series.find(key).or_else(|| self.open_series(key, shared));
        if let Some(counters) = series.and_then(|id| shared.store.processes.counters(id)) {
            counters.sampled_ns += time.as_nanos() as u64;
        }
    }

    /// `comm` is the name that the call was made under, if that may not be the current one.
    #[inline(always)]
    pub fn count(&mut self, call: &ClassifiedCall, comm: Option<Comm>, shared: &mut SharedState) {
        let gpu_of_node = match call.kind {
            CallKind::Ioctl(command) => {
                command.minor.and_then(|minor| shared.gpus.with_minor(minor))
            }
            _ => None,
        };
        let gpu = gpu_of_node.or_else(|| self.gpu(call.device));
        let key = SeriesKey { comm: comm.or(self.identity.comm), gpu };
        let mut series = self.series.find(key);
        let updates_series = series.is_some()
            || counting::changes_counters(call)
            || self.series.pending_hits.overhead_ns >= MAX_PENDING_OVERHEAD_NS;
        if updates_series && series.is_none() {
            series = self.open_series(key, shared);
        }

        let SharedState { store, gpus, clock, .. } = shared;
        let workload = store.workloads.get(self.series.workload);
        workload.active_at = clock.now;
        workload.add_to_breakdowns(call, gpu, gpus, store.limits.custom_metrics);
        if updates_series {
            let hits = std::mem::take(&mut self.series.pending_hits);
            let caller = Caller { process: self.id, gpu };
            let on_gpu = workload.add_to_counters(call, hits, caller, gpus, *clock);
            let counters = match series.and_then(|id| store.processes.counters(id)) {
                Some(own) => own,
                None => {
                    self.series.may_lack_counts = true;
                    on_gpu.without_process_series.get_or_insert_default()
                }
            };
            counting::add_call(counters, call, hits);
        }
    }

    /// `None` while the table is full. The process tries again with each call, so a busy one is
    /// the first to get a series that comes free.
    #[inline(never)]
    pub fn open_series(&mut self, key: SeriesKey, shared: &mut SharedState) -> Option<SeriesId> {
        if self.id.pid == 0 || !self.make_room_for_series(shared) {
            return None;
        }
        let labels = self.labels(key.comm, shared.gpus.uuid(key.gpu));
        let id = shared.store.processes.open(self.id, self.owner(), labels, shared.clock);
        self.series.add(key, id);
        Some(id)
    }

    /// Beyond the part of the table that is open to it, a process gets in only if another owner has
    /// more series than its own.
    fn make_room_for_series(&mut self, SharedState { store, clock, .. }: &mut SharedState) -> bool {
        let (limit, series) = (store.limits.processes, &mut store.processes);
        let is_young = self.may_be_short_lived(*clock);
        let reserved = if is_young { limit / 4 } else { 0 };
        if series.len() + reserved < limit {
            return true;
        }
        if self.series.was_refused {
            return false;
        }
        let has_room = if series.len() < limit {
            series.has_donor_for(self.owner())
        } else {
            let max_retired = limit.div_ceil(if is_young { 8 } else { 4 });
            let expires_at = clock.now + store.limits.process_retention;
            series.retire_one_for(self.owner(), max_retired, expires_at)
        };
        self.series.was_refused = !has_room;
        has_room
    }
}
