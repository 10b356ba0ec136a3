//! One process's failed calls, while it is not yet known whose they were or whether they matter.

use std::sync::Arc;
use std::time::Duration;

use warpwatch_model::cuda::{Api, Effect};
use warpwatch_model::process::ProcessId;

use super::gpu_user::GpuUser;
use super::holders::Holder;
use super::polls::Poll;
use super::retries::FailedTries;
use crate::classified_call::Ordinal;
use crate::devices::gpu_registry::GpuId;
use crate::fairness::Owner;
use crate::processes::process::TracedProcess;
use crate::processes::table::ProcessTable;

/// An allocator that frees its cache has tried again within this time. The finding waits as long.
const RETRY_TIME: Duration = Duration::from_secs(5);
/// The labels and GPUs of new processes are known within this time, if they ever are.
const LONGEST_WAIT_FOR_LABELS: Duration = Duration::from_secs(3);

/// One process's failed calls of one meaning. The call and the times are those of the first.
pub struct OpenFailure {
    pub process: ProcessId,
    pub api: &'static Api,
    pub code: i32,
    pub at: Duration,
    pub last_at: Duration,
    pub count: u64,
    noted_at: Duration,
    device: Ordinal,
    pub owner: Owner,
    pub user: GpuUser,
    pub gpu: GpuId,
    /// Whether anything says that it is one of several ranks.
    pub is_rank: bool,
    pub is_excluded: bool,
    pub exited_at: Option<Duration>,
    pub has_launched_since: bool,
    /// Whether the agent has paused or is stopping, so that nothing more will be learned.
    pub is_out_of_sight: bool,
    /// This is `None` for a fatal error.
    pub shortage: Option<Shortage>,
}

pub struct Shortage {
    pub requested_bytes: Option<u64>,
    pub is_host_memory: bool,
    pub is_allocation: bool,
    pub tries: FailedTries,
    /// This is `None` until the table has been walked.
    pub holders: Option<Vec<Holder>>,
    /// Whether that walk was made at the end of the turn, and not at the call's place in the ring.
    pub is_late: bool,
    /// Each GPU's last poll before the call, by its UUID.
    pub polls: Option<Vec<(String, Arc<Poll>)>>,
}

impl OpenFailure {
    pub fn new(
        process: &TracedProcess,
        api: &'static Api,
        failed: ReturnedCall,
        now: Duration,
    ) -> Self {
        let mut failure = Self {
            process: process.id,
            api,
            code: failed.code,
            at: failed.at,
            last_at: failed.at,
            count: 0,
            noted_at: now,
            device: failed.device,
            owner: process.owner(),
            user: GpuUser::of_traced(process),
            gpu: None,
            is_rank: false,
            is_excluded: false,
            exited_at: None,
            has_launched_since: false,
            is_out_of_sight: false,
            shortage: None,
        };
        failure.refresh(process);
        failure
    }

    pub fn refresh(&mut self, process: &TracedProcess) {
        self.owner = process.owner();
        self.user = GpuUser::of_traced(process);
        // NVML lists a process only where it has a context, which says nothing about a new one.
        self.gpu = self.gpu.or_else(|| match self.device {
            Some(device) if makes_a_context(self.api) => process.gpus.resolved(device),
            device => process.gpu(device),
        });
        self.is_rank = !self.user.workload.can_recur()
            || process.rank.launcher.rank.is_some()
            || process.rank.communicators.is_some();
        self.is_excluded = process.is_excluded();
        self.exited_at = process.exited_at;
        self.has_launched_since =
            process.activity.progress.history.last_launch > Some(self.last_at);
    }

    fn holders(&self) -> impl Iterator<Item = &Holder> {
        self.shortage.iter().flat_map(|shortage| shortage.holders.iter().flatten())
    }

    /// Whether nothing that the process does can make up for it any more.
    pub fn is_certain(&self) -> bool {
        self.exited_at.is_some()
            || self.shortage.as_ref().is_none_or(|shortage| shortage.tries.has_given_up)
    }

    pub fn is_due(&self, processes: &ProcessTable, now: Duration) -> bool {
        let age = now.saturating_sub(self.noted_at);
        let awaits_labels =
            |id| processes.get(id).is_some_and(|one| !one.is_identified() || one.pending.is_some());
        // A poll that was too slow for the process's counters may still tell its GPU.
        let awaits_gpu = self.gpu.is_none() && self.exited_at.is_none();
        let is_labelled = age >= LONGEST_WAIT_FOR_LABELS
            || !(awaits_gpu
                || awaits_labels(self.process)
                || self.holders().any(|holder| awaits_labels(holder.process)));
        self.is_out_of_sight || (is_labelled && (self.is_certain() || age >= RETRY_TIME))
    }
}

pub fn makes_a_context(api: &Api) -> bool {
    matches!(api.effect, Effect::CreateContext | Effect::RetainPrimary)
}

/// A call that has returned.
#[derive(Clone, Copy)]
pub struct ReturnedCall {
    pub code: i32,
    pub at: Duration,
    pub device: Ordinal,
}
