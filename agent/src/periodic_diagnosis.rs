//! Has every snapshot diagnosed, takes one when nobody else does, logs the findings, and has stacks
//! taken where they point at a hang.

use std::time::{Duration, Instant};

use warpwatch_analysis::{Diagnoser, FindingChanges};
use warpwatch_engine::Engine;
use warpwatch_model::finding::{FaultOrigin, Finding, Severity};
use warpwatch_model::snapshot::Snapshot;

use crate::hang_stacks::StackTrigger;

/// A tenant must not be able to flood the log, so one interval has at most this many lines.
const MAX_LINES_PER_INTERVAL: usize = 20;

pub struct PeriodicDiagnosis {
    diagnoser: Diagnoser,
    stacks: StackTrigger,
    diagnosed_at: Instant,
    interval_began: Instant,
    lines_in_interval: usize,
}

impl PeriodicDiagnosis {
    pub fn new(diagnoser: Diagnoser, stacks: StackTrigger) -> Self {
        let now = Instant::now();
        Self { diagnoser, stacks, diagnosed_at: now, interval_began: now, lines_in_interval: 0 }
    }

    pub fn set_stuck_after(&mut self, stuck_after: Duration) {
        self.diagnoser.set_stuck_after(stuck_after);
    }

    pub fn is_due(&self) -> bool {
        self.diagnosed_at.elapsed() >= Diagnoser::INTERVAL
    }

    pub fn diagnose(&mut self, snapshot: &mut Snapshot, engine: &mut Engine) {
        self.diagnosed_at = Instant::now();
        engine.add_observations(snapshot);
        let changes = self.diagnoser.diagnose(snapshot);
        snapshot.agent.diagnosis_time = Some(self.diagnosed_at.elapsed());
        engine.note_diagnosis(snapshot);
        self.log(&changes);
        self.stacks.note_diagnosis(snapshot);
    }

    fn log(&mut self, FindingChanges { opened, closed }: &FindingChanges) {
        if self.interval_began.elapsed() >= Diagnoser::INTERVAL {
            let left_out = self.lines_in_interval.saturating_sub(MAX_LINES_PER_INTERVAL);
            if left_out > 0 {
                log::warn!(
                    "{left_out} more findings opened or closed; `warpwatch status` lists the open \
                     findings"
                );
            }
            self.interval_began = self.diagnosed_at;
            self.lines_in_interval = 0;
        }
        for finding in opened {
            if self.may_log(finding) {
                let Finding { summary, evidence, advice, .. } = finding;
                let is_info = finding.severity == Severity::Info;
                log::log!(
                    if is_info { log::Level::Info } else { log::Level::Warn },
                    "{} finding {}: {summary}: {}. {advice}",
                    finding.origin.name(),
                    finding.kind.name(),
                    evidence.join("; ")
                );
            }
        }
        for finding in closed {
            if self.may_log(finding) {
                log::info!("finding {} has closed: {}", finding.kind.name(), finding.summary);
            }
        }
    }

    /// The agent's own sources log their states themselves.
    fn may_log(&mut self, finding: &Finding) -> bool {
        if finding.origin == FaultOrigin::Agent {
            return false;
        }
        self.lines_in_interval += 1;
        self.lines_in_interval <= MAX_LINES_PER_INTERVAL
    }
}
