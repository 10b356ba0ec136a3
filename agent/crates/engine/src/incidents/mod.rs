//! Makes incidents of failed calls, hangs and GPUs' faults, and folds their repeats together.
//! docs/concepts/incidents.md has the rules.

pub mod failed_calls;
mod failures;
mod fault_incidents;
mod gathered_fault;
mod gpu_faults;
pub mod gpu_user;
mod hang_repeats;
mod hangs;
mod holders;
mod jobs_hit;
mod limits;
mod neighbours;
mod open_failure;
mod polls;
mod retries;
mod surroundings;
mod symptoms;
mod table;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use warpwatch_model::device::Device;
use warpwatch_model::incident::{HangEnding, HangReport, IncidentKind};
use warpwatch_model::jobs::HostJob;
use warpwatch_model::messages::Input;
use warpwatch_model::workload::DeviceAssignment;

use self::gpu_faults::FaultGatherer;
pub use self::gpu_faults::GpuFault;
use self::hangs::Hangs;
use self::polls::RecentPolls;
use self::surroundings::Surroundings;
pub use self::table::Handout;
use self::table::IncidentTable;
use crate::clock::Clock;
use crate::processes::tracker::ProcessTracker;
use crate::shared::SharedState;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// What happens right after the start waits this long for the history, since it may be a repeat.
const LONGEST_WAIT_FOR_HISTORY: Duration = Duration::from_secs(3);

/// The rest of the engine, as a turn ends.
pub struct EngineParts<'a> {
    pub tracker: &'a mut ProcessTracker,
    pub shared: &'a mut SharedState,
    pub assignments: &'a [DeviceAssignment],
    pub has_tried_sources: bool,
}

pub struct Incidents {
    table: IncidentTable,
    polls: RecentPolls,
    faults: FaultGatherer,
    hangs: Hangs,
    /// The latest reports with their snapshot's time, until the end of the turn.
    hang_reports: Option<(Vec<HangReport>, Duration)>,
    /// The jobs that Slurm has given GPUs.
    batch_jobs: Vec<HostJob>,
    has_history: bool,
    started_at: Duration,
    swept_at: Duration,
}

impl Incidents {
    pub fn new(hostname: Arc<str>, now: Duration) -> Self {
        Self {
            table: IncidentTable::new(hostname),
            polls: RecentPolls::default(),
            faults: FaultGatherer::default(),
            hangs: Hangs::default(),
            hang_reports: None,
            batch_jobs: Vec::new(),
            has_history: false,
            started_at: now,
            swept_at: now,
        }
    }

    /// The latest fault that was reported for this GPU while the agent ran.
    pub fn latest_gpu_fault(&self, uuid: &str) -> Option<&GpuFault> {
        self.faults.latest(uuid)
    }

    pub fn counts(&self) -> BTreeMap<IncidentKind, u64> {
        self.table.counts.clone()
    }

    /// Whether something will become due soon, although no process is traced.
    pub fn has_pending(&self, tracker: &ProcessTracker) -> bool {
        self.faults.has_pending() || self.table.has_pending() || !tracker.failed_calls.is_empty()
    }

    /// Looks at an input before the rest of the engine takes it.
    pub fn note_input(&mut self, input: &mut Input, clock: Clock) {
        let Self { faults, polls, .. } = self;
        match input {
            Input::Xids(xids) => xids.iter().for_each(|xid| faults.note_xid(xid, polls, clock)),
            Input::KernelLog(entries) => {
                entries.iter().for_each(|entry| faults.note_log_entry(entry, polls, clock))
            }
            Input::Placements { placements, .. } => polls.note_placements(placements, clock.now),
            Input::PciGpus(gpus) => faults.pci_gpus.clone_from(gpus),
            Input::HostJobs(scan) => {
                let with_gpus = scan.jobs.iter().filter(|job| !job.gpu_minors.is_empty());
                self.batch_jobs = with_gpus.cloned().collect();
            }
            Input::Hangs { seen_at, hangs } => {
                self.hang_reports = Some((std::mem::take(hangs), *seen_at))
            }
            Input::RecentIncidents(incidents) => {
                self.has_history = true;
                for incident in incidents.drain(..) {
                    let is_open = incident.kind == IncidentKind::Hang && incident.ending.is_none();
                    if let Some(entry) = self.table.adopt(incident).filter(|_| is_open) {
                        entry.change().ending = Some(HangEnding::Unknown);
                    }
                }
            }
            _ => {}
        }
    }

    /// Takes a poll of NVML.
    pub fn note_poll(&mut self, gpus: &[Device], clock: Clock) {
        self.polls.note_poll(gpus, clock.now);
        self.faults.note_poll(gpus, &self.polls, clock);
    }

    /// Makes the incidents that have become due. This has to come before exited processes are removed.
    pub fn advance(&mut self, handout: Handout, parts: EngineParts) {
        let EngineParts { tracker, shared, assignments, has_tried_sources } = parts;
        let ProcessTracker { table: processes, failed_calls, recent_exits, .. } = tracker;
        let SharedState { gpus, losses, outputs, clock, .. } = shared;
        let Self { table, polls, faults, hangs, .. } = self;
        let clock = *clock;
        failed_calls.end_turn(processes, polls, losses);
        let around = Surroundings {
            processes,
            exits: recent_exits,
            gpus,
            polls,
            assignments,
            batch_jobs: &self.batch_jobs,
            clock,
            has_history: self.has_history,
            has_tried_sources,
            is_saving: handout == Handout::All,
        };
        if self.has_history
            || around.is_saving
            || clock.since(self.started_at) >= LONGEST_WAIT_FOR_HISTORY
        {
            faults.record_due(&around, table);
            for failure in failed_calls.take_due(processes, clock.now) {
                let fault =
                    around.gpus.uuid_or_only(failure.gpu).and_then(|uuid| faults.latest(&uuid));
                failures::record(&failure, fault, &around, table);
            }
            hangs.end_turn(&around, table);
            if let Some((reports, seen_at)) = self.hang_reports.take() {
                hangs.note_reports(reports, seen_at, &around, table);
                hangs.end_turn(&around, table);
            }
        }
        table.hand_out(handout, clock.now, outputs);
        if clock.since(self.swept_at) >= SWEEP_INTERVAL {
            self.swept_at = clock.now;
            table.sweep(clock, losses, outputs);
            faults.count_losses(losses);
            recent_exits.expire(clock.now);
        }
    }
}
