//! What a process's current program has been doing lately. The gauges and the views show this.

use std::sync::Arc;
use std::time::Duration;

use agent_common::event::Call;
use warpwatch_model::snapshot::{Failures, KernelLaunches};

use super::failures;
use super::progress::ProgressTracker;
use crate::classified_call::{CallKind, ClassifiedCall, Ordinal};
use crate::clock::Clock;

#[derive(Default)]
pub struct ProcessActivity {
    /// Whether it has called libcuda. A process may also be traced for its ioctls alone.
    pub uses_cuda: bool,
    /// Snapshots share this, so it is copied only when it changes while one is being rendered.
    pub kernel_launches: Arc<KernelLaunches>,
    /// The Unix time of the last launch or copy on each device.
    pub last_submissions: Vec<(Ordinal, Duration)>,
    /// This is on the monotonic clock.
    pub last_graph_launch: Option<Duration>,
    /// Whether its libcuda has lost its probes, so that what it does now is not seen.
    pub has_lost_probes: bool,
    pub progress: ProgressTracker,
    pub failures: Failures,
}

impl ProcessActivity {
    /// `made_at` is on the monotonic clock.
    #[inline(always)]
    pub fn note(&mut self, event: &Call, call: &ClassifiedCall, made_at: Duration, clock: Clock) {
        self.uses_cuda |= call.api.is_some();
        self.progress.note(call, event.origin.tid, made_at);
        failures::note_result(&mut self.failures, event, call, made_at);
        let unix_time = clock.to_unix(made_at);
        match &call.kind {
            CallKind::Launch(name) => {
                Arc::make_mut(&mut self.kernel_launches).add(name.as_ref(), call.count);
            }
            CallKind::GraphLaunch => {
                self.last_graph_launch = self.last_graph_launch.max(Some(made_at))
            }
            CallKind::Copy { .. } => {}
            _ => return,
        }
        match self.last_submissions.iter_mut().find(|(device, _)| *device == call.device) {
            Some((_, last)) => *last = unix_time.max(*last),
            None => self.last_submissions.push((call.device, unix_time)),
        }
    }

    /// Makes room for new kernels if the table of them is full. It is called about once a second.
    pub fn end_round(&mut self) {
        if self.kernel_launches.is_full() {
            Arc::make_mut(&mut self.kernel_launches).drop_idle();
        }
    }
}
