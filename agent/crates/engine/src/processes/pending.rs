//! Calls that wait until their process's workload, GPU and kernels are known. A count never moves between
//! series, so it cannot be made first and labelled later.

use std::time::Duration;

use agent_common::event::Comm;

use crate::classified_call::ClassifiedCall;
use crate::steps::process_ranges::StepChange;

/// This is short enough that a call which returned 250 ms ago is in every scrape.
pub const LONGEST_WAIT: Duration = Duration::from_millis(150);
/// A process that has ended makes no later call, so a name that came too late would go unused.
pub const LONGEST_WAIT_WHEN_ENDED: Duration = Duration::from_secs(2);

/// A change to a process's series.
#[derive(Clone, Debug)]
pub enum ProcessUpdate {
    /// It comes with the name that the calls were made under, if that may not be the current one.
    Count(ClassifiedCall, Option<Comm>),
    /// The launches of this handle, whose name is being read from the process's memory.
    CountOnceNamed {
        call: ClassifiedCall,
        handle: u64,
        queued_at: Duration,
    },
    Rename(Comm),
    /// The counts of its hot calls are estimates for this much more time.
    Sampled(Duration),
    Steps(StepChange),
}

#[derive(Default)]
pub struct PendingUpdates {
    /// The wait is timed from the end of the turn that began it, because only then are the lookup
    /// and the poll asked for. Until then this is `None`.
    pub since: Option<Duration>,
    /// Only a poll of NVML that begins after this time can tell the process's GPU.
    pub needs_poll_after: Duration,
    /// Whether a launch among the updates waits for its kernel's name.
    pub awaits_names: bool,
    /// Whether /proc no longer had the process. That shows before the probes report its exit, which
    /// has its user and its cgroups.
    pub awaits_exit: bool,
    /// These are in the order that they happened.
    pub updates: Vec<ProcessUpdate>,
}

impl PendingUpdates {
    /// Begins the wait anew from the first launch that joined it late and may still get its name,
    /// and returns the updates before that launch. Without such a launch nothing changes.
    pub fn restart_for_late_launch(
        &mut self,
        now: Duration,
        is_name_coming: impl Fn(u64) -> bool,
    ) -> Vec<ProcessUpdate> {
        for (index, update) in self.updates.iter().enumerate() {
            if let ProcessUpdate::CountOnceNamed { handle, queued_at, .. } = *update
                && now.saturating_sub(queued_at) < LONGEST_WAIT
                && is_name_coming(handle)
            {
                self.since = Some(queued_at);
                return self.updates.drain(..index).collect();
            }
        }
        Vec::new()
    }
}
