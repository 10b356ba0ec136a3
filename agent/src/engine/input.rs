//! What goes into the engine beside ring events, and what it asks for.

use std::sync::Arc;
use std::time::Duration;

use agent_common::event::Origin;
use agent_common::maps::{self, SpillKey, SpillTotals};

use super::{Export, Loss};
use crate::devices::{Device, Placement, Xid};
use crate::host::pod_resources::Assignment;
use crate::host::{HostLoad, ListedId, Lookup, ProcessInfo, Visibility, Workload};
use crate::probes::Attachments;
use crate::source::{Source, Status};

/// A process is its pid plus its start time, so a pid that is used again is another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProcessId {
    /// 0 for a process outside the agent's pid namespace.
    pub pid: u32,
    pub start_ns: u64,
}

impl ProcessId {
    pub fn listed(self) -> ListedId {
        ListedId::new(self.pid, Duration::from_nanos(self.start_ns))
    }
}

impl From<Origin> for ProcessId {
    #[inline]
    fn from(origin: Origin) -> Self {
        Self { pid: origin.pid, start_ns: origin.start_ns }
    }
}

impl From<maps::Process> for ProcessId {
    fn from(process: maps::Process) -> Self {
        Self { pid: process.pid, start_ns: process.start_ns }
    }
}

#[derive(Debug)]
pub enum Input {
    Status(Source, Status),
    /// Calls that were counted in the kernel since the last such input, as the ring was full.
    Spill(SpillKey, SpillTotals),
    Lost(Loss, u64),
    /// Every live traced process. It makes up for lost exec and exit events.
    Census(Vec<maps::Process>),
    /// The answer to [`Lookup::Process`]; `None` if the process is gone.
    Identified(ProcessId, Option<(ProcessInfo, Option<Visibility>)>),
    /// The answer to [`Lookup::Cgroups`].
    Workload(ProcessId, Arc<Workload>),
    /// All that one reader has now; nothing if it has failed.
    Devices {
        source: Source,
        devices: Vec<Device>,
        poll_time: Duration,
    },
    Xids(Vec<Xid>),
    Host(HostLoad),
    Assignments(Vec<Assignment>),
    /// An exporter's name and endpoint, ahead of its first try.
    Exporter(&'static str, String),
    Export(Export),
    /// From now on no call and no exit is seen.
    ProbesGone,
    /// Which processes NVML shows on which GPUs, in a poll that began at `polled_at`.
    Placements {
        polled_at: Duration,
        placements: Vec<Placement>,
        /// The GPUs that did not give their list.
        unlisted: Vec<String>,
    },
    Attachments(Attachments),
    /// These processes had a libcuda mapped when it got or lost its probes.
    Interrupted(Vec<ListedId>, Interruption),
}

#[derive(Clone, Copy, Debug)]
pub struct Interruption {
    pub at: Duration,
    pub has_probes_now: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Read this process's name and workload.
    Identify(Lookup),
    /// Ask NVML which processes are on which GPUs, ahead of the next poll.
    Locate,
    /// Poll NVML now, for a profile.
    Poll,
}
