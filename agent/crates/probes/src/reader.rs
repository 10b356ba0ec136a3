//! The interface to the probes for the engine's thread, which reads their ring and applies the
//! engine's plan to them.

use std::os::fd::{AsFd as _, BorrowedFd};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use agent_common::maps::watch;
use warpwatch_model::cuda::Api;
use warpwatch_model::probes::{MapScan, ProbePlan, ReturnProbes, WatchLevel};

use crate::plan::{PlanProgress, SharedPlan};
use crate::ring::{EventConsumer, RingReader};

/// Return probes stay for this long after the last profile, for the calls that began just before.
const RETURNS_LINGER: Duration = Duration::from_millis(200);

pub struct ProbeReader {
    /// Each ring comes just before the `Input::ProbesLoaded` that announces it.
    loaded_rings: Receiver<RingReader>,
    ring: Option<RingReader>,
    shared: Arc<SharedPlan>,
    plan: ProbePlan,
    /// When a profile last needed return probes. It is `None` once they may be removed.
    returns_needed_at: Option<Instant>,
}

impl ProbeReader {
    pub(crate) fn new(loaded_rings: Receiver<RingReader>, shared: Arc<SharedPlan>) -> Self {
        Self {
            loaded_rings,
            ring: None,
            shared,
            plan: ProbePlan::default(),
            returns_needed_at: None,
        }
    }

    /// Takes over the ring that `Input::ProbesLoaded` announces, and returns its descriptor.
    pub fn open_ring(&mut self) -> Option<BorrowedFd<'_>> {
        self.ring = self.loaded_rings.try_recv().ok();
        self.ring.as_ref().map(RingReader::as_fd)
    }

    /// Reads what is left in the ring, ahead of `Input::ProbesUnloaded`.
    pub fn close_ring(&mut self, consumer: &mut impl EventConsumer) {
        self.drain(consumer);
        self.ring = None;
    }

    pub fn drain(&mut self, consumer: &mut impl EventConsumer) {
        if let Some(ring) = &mut self.ring {
            ring.drain(consumer);
        }
    }

    pub fn scan_maps(&self) -> MapScan {
        self.ring.as_ref().map(RingReader::scan_maps).unwrap_or_default()
    }

    pub fn set_plan(&mut self, plan: ProbePlan) {
        self.plan = plan;
    }

    /// Brings the probes closer to the plan. Returns the state of the return probes, or `None` if
    /// there are no probes.
    pub fn apply_plan(&mut self) -> Option<ReturnProbes> {
        let ring = self.ring.as_mut()?;
        // A call that awaits a return probe which is then removed would seem to hang for good.
        let has_hot_calls_in_flight = || {
            let calls = ring.scan_maps().calls_in_flight;
            calls.iter().any(|scanned| Api::get(scanned.call.api).is_some_and(Api::is_hot))
        };
        self.returns_needed_at = if self.plan.needs_return_probes {
            Some(Instant::now())
        } else {
            self.returns_needed_at
                .filter(|at| at.elapsed() < RETURNS_LINGER || has_hot_calls_in_flight())
        };
        let PlanProgress { returns, is_pending } =
            self.shared.request(&self.plan, self.returns_needed_at.is_some());

        let can_await_results = self.plan.needs_return_probes && returns == ReturnProbes::Ready;
        let limit = if can_await_results { watch::RESULTS } else { watch::TIMES };
        let levels = self.plan.watched.iter().map(|(pid, level)| match level {
            WatchLevel::Descendants => (*pid, watch::LIFECYCLE),
            WatchLevel::Results => (*pid, watch::RESULTS),
        });
        ring.watch_list.set(levels.collect(), limit);
        Some(if is_pending { ReturnProbes::NotYet } else { returns })
    }
}
