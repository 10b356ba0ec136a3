//! What collectors tell the engine. The ring's events alone take a shorter way.

use std::sync::Arc;
use std::time::Duration;

use agent_common::event::Comm;
use agent_common::maps::{SpillKey, SpillTotals};
use serde::{Deserialize, Serialize};

use crate::device::{Device, ProcessPlacement, Xid};
use crate::exports::ExportAttempt;
use crate::host::HostLoad;
use crate::losses::Loss;
use crate::probes::{MapSurvey, ProbeChange, ProbeState, ReturnProbes};
use crate::process::{GpuVisibility, ProcessId, ProcessInfo, ProcfsId};
use crate::source::{Source, SourceStatus};
use crate::workload::{DeviceAssignment, Workload, WorkloadInstance};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Input {
    SourceStatus(Source, SourceStatus),
    Lost(Loss, u64),

    /// The probes have been loaded, and their ring is ready to be read.
    ProbesLoaded,
    /// From now on no call and no exit is seen.
    ProbesUnloaded,
    ProbeState(ProbeState),
    /// These processes had a libcuda mapped when it got or lost its probes.
    ProbesChanged(Vec<ProcfsId>, ProbeChange),
    /// The probes follow the latest plan. The value is `None` if there are no probes.
    PlanApplied(Option<ReturnProbes>),
    /// Calls that the kernel has counted since the last such input, because the ring was full.
    Spill(
        #[serde(with = "crate::pod_bytes")] SpillKey,
        #[serde(with = "crate::pod_bytes")] SpillTotals,
    ),
    /// Every live traced process, with its name. This makes up for lost exec and exit events.
    LiveProcesses(Vec<(ProcessId, Comm)>),
    /// The ring has to be read after the maps, so that a call which returns meanwhile is in one of
    /// the two. The engine drops from the survey each call whose event it then sees.
    MapSurvey(MapSurvey),

    /// The answer to [`Lookup::Process`](crate::process::Lookup::Process), which is `None` if the
    /// process has gone.
    Identified(ProcessId, Option<(ProcessInfo, Option<GpuVisibility>)>),
    /// The answer to [`Lookup::Cgroups`](crate::process::Lookup::Cgroups).
    Workload(ProcessId, Arc<Workload>, Arc<WorkloadInstance>),
    /// The process that a recording was opened for has exited. This is known without the probes.
    RootExited(ProcfsId),
    Host(HostLoad),
    Assignments(Vec<DeviceAssignment>),

    /// All the devices that one reader has now, which is none if it has failed.
    Devices {
        source: Source,
        devices: Vec<Device>,
        poll_time: Duration,
    },
    /// Which processes NVML shows on which GPUs, in a poll that began at `polled_at`.
    Placements {
        polled_at: Duration,
        placements: Vec<ProcessPlacement>,
        /// The UUIDs of the GPUs that did not give their list.
        unlisted: Vec<String>,
    },
    Xids(Vec<Xid>),

    /// An exporter has started, and has not made its first attempt yet.
    ExporterStarted {
        exporter: String,
        endpoint: String,
    },
    Export(ExportAttempt),
    /// How many events the event log has dropped since the agent started.
    EventLogDropped(u64),
}
