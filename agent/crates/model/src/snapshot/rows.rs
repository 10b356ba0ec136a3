//! The smaller tables of a snapshot.

use std::sync::Arc;
use std::time::Duration;

use crate::histogram::Histogram;
use crate::workload::Workload;

const RECORDING_NS: &[u64] = &[1_000_000_000, 10_000_000_000, 60_000_000_000, 600_000_000_000];

/// A device, or a share of one, that the kubelet has given to a container.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AssignedDevice {
    pub workload: Arc<Workload>,
    pub resource: String,
    pub uuid: Option<String>,
    pub mig_uuid: Option<String>,
}

/// How often one GPU has had one Xid.
#[derive(Debug)]
pub struct XidCount {
    pub uuid: Option<String>,
    pub index: Option<u32>,
    pub pci_address: Option<String>,
    /// `None` for the codes that had no room.
    pub code: Option<u32>,
    pub count: u64,
    /// In Unix time.
    pub last_seen: Option<Duration>,
}

/// How many driver calls were seen to fail in the last minute or so.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecentErrors {
    pub period: Duration,
    pub results_seen: u64,
    pub errors: u64,
}

/// About all profiles, or all traces.
#[derive(Clone, Debug)]
pub struct RecordingStatistics {
    pub created: u64,
    pub active: u64,
    pub expired: u64,
    pub durations: Histogram,
}

impl Default for RecordingStatistics {
    fn default() -> Self {
        Self { created: 0, active: 0, expired: 0, durations: Histogram::new(RECORDING_NS) }
    }
}
