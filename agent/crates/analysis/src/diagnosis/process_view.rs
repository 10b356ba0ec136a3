//! One process as the rules see it: what the probes have seen, joined with what its GPUs report.

use std::time::Duration;

use rustc_hash::FxHashMap;
use warpwatch_model::device::{Device, DeviceClass, DeviceProcess};
use warpwatch_model::finding::{Finding, FindingKind, Severity, Subject};
use warpwatch_model::process::ProcfsId;
use warpwatch_model::snapshot::{ProcessObservation, Snapshot};
use warpwatch_model::units;

/// The moment of one diagnosis, and its one setting.
#[derive(Clone, Copy)]
pub struct DiagnosisClock {
    /// This is on the monotonic clock, as the times in an observation are.
    pub now: Duration,
    pub unix_now: Duration,
    pub stuck_after: Duration,
}

impl DiagnosisClock {
    pub fn age(self, earlier: Duration) -> Duration {
        self.now.saturating_sub(earlier)
    }

    pub fn to_unix(self, earlier: Duration) -> Duration {
        self.unix_now.saturating_sub(self.age(earlier))
    }

    /// Formats the time since then, such as `14 s`.
    pub fn age_text(self, earlier: Duration) -> String {
        units::age(self.age(earlier).as_secs_f64())
    }
}

/// A process's entry in one GPU's list.
#[derive(Clone, Copy)]
pub struct Listing<'a> {
    pub gpu: &'a Device,
    pub entry: &'a DeviceProcess,
}

pub struct ProcessView<'a> {
    pub seen: &'a ProcessObservation,
    pub listings: Vec<Listing<'a>>,
    /// Since when the process is known to have made no progress.
    pub silent_since: Option<Duration>,
}

impl<'a> ProcessView<'a> {
    /// Calls were lost at `blind_at`, so nobody is known to have been silent before that.
    pub fn all(snapshot: &'a Snapshot, blind_at: Duration) -> Vec<Self> {
        let mut listings = FxHashMap::<ProcfsId, Vec<_>>::default();
        listings.reserve(snapshot.observations.len());
        for gpu in snapshot.devices_of(DeviceClass::Gpu) {
            for entry in gpu.processes.iter().flatten() {
                if let Some(info) = &entry.info {
                    listings.entry(info.id).or_default().push(Listing { gpu, entry });
                }
            }
        }
        let view = |seen: &'a ProcessObservation| Self {
            seen,
            listings: listings.remove(&seen.id).unwrap_or_default(),
            silent_since: seen
                .watched_since
                .map(|since| since.max(blind_at).max(seen.work.last_progress.unwrap_or_default())),
        };
        snapshot.observations.iter().map(view).collect()
    }

    pub fn without_gpu(seen: &'a ProcessObservation) -> Self {
        Self { seen, listings: Vec::new(), silent_since: None }
    }

    pub fn pid(&self) -> u32 {
        self.seen.id.pid
    }

    /// Names the process for a person, such as `process 4242 (python) of job 77`.
    pub fn title(&self) -> String {
        match self.seen.labels.workload.title() {
            Some(workload) => format!("{} of {workload}", self.short_title()),
            None => self.short_title(),
        }
    }

    pub fn short_title(&self) -> String {
        format!("process {} ({})", self.pid(), self.seen.labels.comm)
    }

    /// Starts a finding about this process, whose summary is its title and then `predicate`.
    pub fn finding(
        &self,
        kind: FindingKind,
        severity: Severity,
        since_unix: Duration,
        predicate: &str,
    ) -> Finding {
        let summary = format!("{} {predicate}", self.title());
        Finding::new(kind, severity, Subject::of_process(&self.seen.labels), since_unix, summary)
    }

    /// This is as of the last poll of its GPUs.
    pub fn is_stopped(&self) -> bool {
        self.listings
            .iter()
            .filter_map(|listing| listing.entry.info.as_ref())
            .any(|info| info.is_stopped)
    }

    /// The memory that the driver charges to the process on all its GPUs.
    pub fn memory_used_bytes(&self) -> Option<u64> {
        let sizes = self.listings.iter().filter_map(|listing| listing.entry.memory_bytes);
        sizes.reduce(u64::saturating_add)
    }

    /// Ranks have a GPU or a MIG device each, so a process that shares one is no rank beside them.
    pub fn shares_a_gpu_with(&self, other: &Self) -> bool {
        match (&self.listings[..], &other.listings[..]) {
            ([own], [others]) => {
                std::ptr::eq(own.gpu, others.gpu) && own.entry.instance == others.entry.instance
            }
            // Ranks often keep a context on their peers' GPUs too.
            _ => false,
        }
    }
}
