//! Follows each process from its first call, through the wait for its labels, to its exit.

use std::sync::Arc;
use std::time::Duration;

use agent_common::event::{Comm, Lifecycle};
use rustc_hash::{FxHashMap, FxHashSet};
use warpwatch_model::device::PollScope;
use warpwatch_model::messages::{EndedProcess, Output};
use warpwatch_model::process::{ExitStatus, GpuVisibility, Lookup, ProcessId, ProcessInfo};
use warpwatch_model::workload::{Workload, WorkloadInstance};

use super::identity::LookupStage;
use super::out_of_memory_exits::OutOfMemoryExits;
use super::pending::{LONGEST_WAIT, LONGEST_WAIT_WHEN_ENDED, PendingUpdates, ProcessUpdate};
use super::process::TracedProcess;
use super::reclaim::reclaim_if_full;
use super::table::{OVERFLOW_PROCESS, ProcessTable};
use crate::fairness::{self, Holding};
use crate::incidents::failed_calls::FailedCalls;
use crate::incidents::gpu_user::RecentExits;
use crate::ranks::exits::ExitedRanks;
use crate::ranks::observe;
use crate::shared::SharedState;

/// How many updates may be pending over all processes.
const MAX_PENDING_UPDATES: usize = 65_536;
/// A dying thread's last call can arrive after the exit event, and so can the counts that the probes
/// kept in a map while the ring was full.
pub const LATE_EVENT_TIME: Duration = Duration::from_secs(2);

pub struct ProcessTracker {
    pub table: ProcessTable,
    pub out_of_memory_exits: OutOfMemoryExits,
    pub exited_ranks: ExitedRanks,
    pub failed_calls: FailedCalls,
    pub recent_exits: RecentExits,
    /// The processes that have pending updates, in the order that they began to wait.
    waiting: Vec<ProcessId>,
    pending_updates: usize,
}

impl ProcessTracker {
    pub fn new(max_live_processes: usize) -> Self {
        Self {
            table: ProcessTable::new(max_live_processes),
            out_of_memory_exits: OutOfMemoryExits::default(),
            exited_ranks: ExitedRanks::default(),
            failed_calls: FailedCalls::default(),
            recent_exits: RecentExits::default(),
            waiting: Vec::new(),
            pending_updates: 0,
        }
    }

    /// Makes sure that a process which has made a traced call is in the table, and returns its key there.
    /// `time_ns` is the event's time, or 0 if it has none.
    #[cold]
    pub fn admit(
        &mut self,
        id: ProcessId,
        comm: Option<Comm>,
        time_ns: u64,
        shared: &mut SharedState,
    ) -> ProcessId {
        let process = self.table.get_or_insert(id);
        let id = process.id;
        process.identity.comm = process.identity.comm.or(comm);
        if !process.has_made_a_call() {
            process.first_call_at = shared.clock.now;
            process.first_event_at = event_time(time_ns).unwrap_or(shared.clock.now);
            // There is nothing to look up about a process in another pid namespace.
            process.identity.lookup =
                if id.pid == 0 { LookupStage::Done } else { LookupStage::Pending };
            self.look_up(id, shared);
        }
        id
    }

    fn look_up(&mut self, id: ProcessId, shared: &mut SharedState) {
        if id.pid != 0 {
            shared.outputs.push(Output::Lookup(Lookup::Process(id)));
            self.resolve_gpus(id, shared.clock.now, shared);
        }
    }

    /// Weighs new evidence about a process's GPUs. Its calls wait from now on if a lookup, or a
    /// poll that begins after `needs_poll_after`, may soon say more about their labels.
    pub fn resolve_gpus(
        &mut self,
        id: ProcessId,
        needs_poll_after: Duration,
        shared: &mut SharedState,
    ) {
        let Some(process) = self.table.get_mut(id) else { return };
        process.update_gpus(&mut shared.gpus);
        let awaits_poll = id.pid != 0 && process.awaits_poll(needs_poll_after, &shared.gpus);
        if awaits_poll {
            shared.outputs.push(Output::PollDevices(PollScope::Processes));
        }
        if let Some(pending) = &mut process.pending {
            pending.needs_poll_after = pending.needs_poll_after.max(needs_poll_after);
        } else if awaits_poll || process.identity.lookup == LookupStage::Pending {
            process.pending =
                Some(Box::new(PendingUpdates { needs_poll_after, ..PendingUpdates::default() }));
            self.waiting.push(id);
        }
    }

    /// Has the process's calls wait from now on, until its kernels' names have been read.
    pub fn await_names(&mut self, id: ProcessId) {
        let Some(process) = self.table.get_mut(id) else { return };
        if process.pending.is_none() {
            self.waiting.push(id);
        }
        process.pending.get_or_insert_default().awaits_names = true;
    }

    /// Applies the update now, or when the process stops waiting for its labels.
    pub fn submit(&mut self, id: ProcessId, update: ProcessUpdate, shared: &mut SharedState) {
        let Some(process) = self.table.get_mut(id) else { return };
        let Some(pending) = &mut process.pending else {
            process.apply(&update, shared);
            return;
        };
        pending.updates.push(update);
        self.pending_updates += 1;
        if self.pending_updates >= MAX_PENDING_UPDATES {
            self.end_largest_waits(shared);
        }
    }

    /// Halves the pending updates. Those with the most go without their labels, and no others.
    #[cold]
    fn end_largest_waits(&mut self, shared: &mut SharedState) {
        let holdings = self.waiting.iter().filter_map(|id| {
            let process = self.table.get(*id)?;
            let amount = process.pending.as_ref()?.updates.len();
            Some(Holding { owner: process.owner(), amount, item: *id })
        });
        let largest = FxHashSet::from_iter(fairness::excess(holdings, MAX_PENDING_UPDATES / 2));
        self.apply_pending(shared, |process, _| largest.contains(&process.id));
    }

    /// Applies the pending updates of each process that `is_due` accepts.
    fn apply_pending(
        &mut self,
        shared: &mut SharedState,
        is_due: impl Fn(&TracedProcess, &SharedState) -> bool,
    ) {
        self.waiting.retain(|id| {
            let Some(process) = self.table.get_mut(*id) else { return false };
            if !is_due(process, shared) {
                return true;
            }
            let pending = process.pending.take();
            process.update_coverage(shared);
            for update in pending.into_iter().flat_map(|pending| pending.updates) {
                self.pending_updates -= 1;
                process.apply(&update, shared);
            }
            false
        });
    }

    pub fn apply_due_updates(&mut self, shared: &mut SharedState) {
        let SharedState { driver_tables, losses, outputs, clock, .. } = shared;
        for process in self.table.iter_mut() {
            let mut tables = driver_tables.with(losses).for_user(process.owner().user);
            process.driver.end_turn(process.id, clock.now, &mut tables, outputs);
        }
        for id in &self.waiting {
            let Some(process) = self.table.get_mut(*id) else { continue };
            let is_overdue = is_out_of_time(process, shared);
            let Some(pending) = &mut process.pending else { continue };
            pending.since.get_or_insert(shared.clock.now);
            if is_overdue {
                let is_name_coming = |handle| process.driver.handle_reads.is_name_coming(handle);
                for update in pending.restart_for_late_launch(shared.clock.now, is_name_coming) {
                    self.pending_updates -= 1;
                    process.apply(&update, shared);
                }
            }
        }
        self.apply_pending(shared, has_waited_enough);
        reclaim_if_full(&mut self.table, shared);
    }

    pub fn exec(&mut self, id: ProcessId, comm: Comm, shared: &mut SharedState) {
        let id = self.admit(id, None, 0, shared);
        // What the old program did must not count under the new one's GPUs.
        if self.table.get(id).is_some_and(TracedProcess::is_identified) {
            self.apply_pending(shared, |process, _| process.id == id);
        }
        self.table.replace_program(id);
        self.submit(id, ProcessUpdate::Rename(comm), shared);
        self.look_up(id, shared);
    }

    pub fn take_exit_event(&mut self, exit: &Lifecycle, shared: &mut SharedState) {
        let Some(process) = self.table.get_mut(exit.origin.into()) else { return };
        let details = exit.exit_details();
        process.identity.fill_from_exit(details);
        process.exit_status = details.known_wait_status().map(ExitStatus::from_wait_status);
        process.exit_event_at = event_time(exit.time_ns);
        self.exit(exit.origin.into(), shared);
    }

    pub fn exit(&mut self, id: ProcessId, shared: &mut SharedState) {
        let Some(process) = self.table.get_mut(id) else { return };
        if process.has_made_a_call() {
            process.exited_at.get_or_insert(shared.clock.now);
            process.series.leave_workload(shared.clock.now, &mut shared.store);
        } else {
            // The probes also report an exit when a child that has made no call runs exec. Its new
            // program may call later, so it must not be remembered as ended.
            self.table.remove(id);
        }
    }

    /// Ends the processes that the probes no longer list, and renames those that ran exec.
    pub fn reconcile(&mut self, live: Vec<(ProcessId, Comm)>, shared: &mut SharedState) {
        let names: FxHashMap<_, _> = live.into_iter().collect();
        // A process with pending updates may have a rename among them.
        let settled_name =
            |process: &TracedProcess| process.identity.comm.filter(|_| process.pending.is_none());
        let known: Vec<_> =
            self.table.iter().map(|process| (process.id, settled_name(process))).collect();
        for (id, known_name) in known {
            match names.get(&id) {
                None => self.exit(id, shared),
                Some(comm) if known_name.is_some_and(|known| known != *comm) => {
                    self.exec(id, *comm, shared);
                    // The new program's first calls have gone with the old one's.
                    if let Some(process) = self.table.get_mut(id) {
                        process.rank.completeness.note_gap();
                    }
                }
                Some(_) => {}
            }
        }
    }

    /// Takes the answer to a lookup in /proc, which is `None` if the process had gone.
    pub fn identify(
        &mut self,
        id: ProcessId,
        found: Option<(ProcessInfo, Option<GpuVisibility>)>,
        shared: &mut SharedState,
    ) {
        let Some(process) = self.table.get_mut(id) else { return };
        let Some((info, visibility)) = found else {
            let awaits_exit_cgroups =
                process.identity.is_workload_known_or_coming && process.exited_at.is_some();
            if !awaits_exit_cgroups {
                process.identity.lookup = LookupStage::Done;
            }
            if let Some(pending) = &mut process.pending {
                pending.awaits_exit = true;
            }
            return;
        };
        process.identity.comm.get_or_insert(info.comm);
        process.identity.uid = info.uid.or(process.identity.uid);
        // A second look at missing names does not read the environment again.
        if visibility.is_some() {
            process.gpus.visibility = visibility;
        }
        process.update_gpus(&mut shared.gpus);
        process.identity.process_group = info.process_group.or(process.identity.process_group);
        process.identity.user_name = info.user_name;
        process.set_workload(info.workload, info.instance, shared);
        process.update_coverage(shared);
    }

    pub fn expect_visibility(&mut self, id: ProcessId) {
        if let Some(process) = self.table.get_mut(id) {
            process.gpus.awaits_visibility = true;
        }
    }

    pub fn set_late_visibility(
        &mut self,
        id: ProcessId,
        visibility: Option<GpuVisibility>,
        shared: &mut SharedState,
    ) {
        // After an exec nothing is awaited any more, and the old program's environment is ignored.
        if let Some(process) = self.table.get_mut(id)
            && std::mem::take(&mut process.gpus.awaits_visibility)
        {
            process.gpus.visibility = visibility;
            process.update_gpus(&mut shared.gpus);
        }
    }

    /// Takes the cgroups that a process exited in, which matter if /proc was read too late.
    pub fn note_exit_cgroups(&mut self, exit: &Lifecycle, names: &[u8], shared: &mut SharedState) {
        let id = ProcessId::from(exit.origin);
        let Some(process) = self.table.get_mut(id) else { return };
        process.identity.fill_from_exit(exit.exit_details());
        if !process.identity.is_workload_known_or_coming && process.pending.is_some() {
            process.identity.lookup = LookupStage::Pending;
            process.identity.is_workload_known_or_coming = true;
            shared.outputs.push(Output::Lookup(Lookup::Cgroups(id, names.into())));
        }
    }

    /// Takes the answer to a lookup of the cgroups that a process exited in.
    pub fn identify_exited(
        &mut self,
        id: ProcessId,
        workload: Arc<Workload>,
        instance: Arc<WorkloadInstance>,
        shared: &mut SharedState,
    ) {
        if let Some(process) = self.table.get_mut(id)
            && process.identity.lookup == LookupStage::Pending
        {
            process.set_workload(workload, instance, shared);
        }
    }

    /// Empties the table, because the probes have been unloaded. A process that calls again under
    /// new probes gets its series back, if they are still exported.
    pub fn forget_all(&mut self, shared: &mut SharedState) {
        self.apply_pending(shared, |_, _| true);
        for mut process in self.table.remove_if(|_| true) {
            if process.exited_at.is_some()
                && let Some(report) = observe::report(&process, shared)
            {
                self.exited_ranks.add(process.owner(), report);
            }
            process.series.leave_workload(shared.clock.now, &mut shared.store);
            process.series.close_all(shared.clock.now, &mut shared.store);
        }
        self.exited_ranks.trim(shared.clock.now, &mut shared.losses);
        self.table.tracing_since_ns = u64::MAX;
        shared.coverage.clear();
    }

    /// Does the housekeeping that is due about once a second.
    pub fn sweep(&mut self, shared: &mut SharedState) {
        shared.store.workloads.begin_round();
        for process in self.table.iter_mut() {
            process.activity.end_round();
            process.series.end_round(&shared.store);
            if process.exited_at.is_some() {
                shared.store.workloads.get(process.series.workload).kernels.note_exit(process.id);
            } else if !shared.store.workloads.has_own_series(process.series.workload) {
                process.open_workload(shared);
            }
        }
        let clock = shared.clock;
        let is_over = |process: &TracedProcess| {
            process.pending.is_none()
                && process.exited_at.is_some_and(|at| clock.since(at) >= LATE_EVENT_TIME)
        };
        for mut process in self.table.remove_if(is_over) {
            let exited_at = process.exited_at.unwrap_or(clock.now);
            if let Some(report) = observe::report(&process, shared) {
                self.exited_ranks.add(process.owner(), report);
            }
            process.series.close_all(exited_at, &mut shared.store);
            if process.id != OVERFLOW_PROCESS {
                self.recent_exits.add(&process, &mut shared.losses);
                if let Some(exit) = process.out_of_memory_exit(shared) {
                    self.out_of_memory_exits.add(process.owner(), exit);
                }
                shared.outputs.push(Output::ProcessEnded(EndedProcess {
                    id: process.id,
                    comm: process.identity.comm_label(),
                    workload: process.identity.workload,
                    instance: process.identity.instance,
                    exited_at: clock.to_unix(exited_at),
                }));
            }
        }
        self.out_of_memory_exits.trim(clock);
        self.exited_ranks.trim(clock.now, &mut shared.losses);
    }
}

fn event_time(time_ns: u64) -> Option<Duration> {
    (time_ns != 0).then(|| Duration::from_nanos(time_ns))
}

/// Whether the process's labels are as good as they will get in the time that its calls may wait.
fn has_waited_enough(process: &TracedProcess, shared: &SharedState) -> bool {
    let Some(pending) = &process.pending else { return true };
    let may_learn_gpu = process.gpus.awaits_visibility
        || process.awaits_poll(pending.needs_poll_after, &shared.gpus);
    let may_learn_names = pending.awaits_names && process.driver.handle_reads.is_reading();
    let may_learn_user = pending.awaits_exit && process.exited_at.is_none();
    (process.is_identified() && !may_learn_gpu && !may_learn_names && !may_learn_user)
        || is_out_of_time(process, shared)
}

fn is_out_of_time(process: &TracedProcess, shared: &SharedState) -> bool {
    let awaits_exit_cgroups = process.exited_at.is_some()
        && process.identity.is_workload_known_or_coming
        && process.identity.lookup == LookupStage::Pending;
    let limit = if awaits_exit_cgroups { LONGEST_WAIT_WHEN_ENDED } else { LONGEST_WAIT };
    let since = process.pending.as_ref().and_then(|pending| pending.since);
    since.is_some_and(|since| shared.clock.since(since) >= limit)
}
