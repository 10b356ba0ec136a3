//! Which GPUs there are, and which of them NVML lists each process on.

use std::fmt::Write as _;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use warpwatch_model::device::{Device, DeviceIdentity, ProcessPlacement};
use warpwatch_model::process::ProcfsId;
use warpwatch_model::source::SourceState;

use super::table::reading_lifetime;

/// UUIDs are never forgotten, so their number is bounded. Calls on any further GPU count as `unknown`.
const MAX_UUIDS: usize = 256;
/// Without NVML, UUIDs come only from traced processes, which must not be able to fill the table.
const MAX_UNCONFIRMED_UUIDS: usize = 32;

/// A GPU's UUID, as an index that is cheap to compare. It is `None` where the GPU is unknown.
pub type GpuId = Option<u8>;

/// What does not change about a GPU.
pub struct InstalledGpu {
    pub id: GpuId,
    pub uuid: Arc<str>,
    pub minor: Option<u32>,
    pub pci_address: Option<String>,
    pub model: Option<String>,
}

pub struct GpuRegistry {
    is_nvml_answering: bool,
    /// A [`GpuId`] is an index into these.
    uuids: Vec<Arc<str>>,
    /// These are the GPUs of the last poll that succeeded.
    installed: Vec<InstalledGpu>,
    /// This maps a MIG device's UUID to the GPU that it is part of.
    mig_parents: FxHashMap<String, GpuId>,
    listing_lifetime: Duration,
    /// The GPUs that NVML lists each process on.
    listings: FxHashMap<ProcfsId, Vec<GpuId>>,
    /// When the poll that gave the listings began.
    listed_at: Duration,
}

impl GpuRegistry {
    pub fn new(interval: Duration) -> Self {
        Self {
            is_nvml_answering: true,
            uuids: Vec::new(),
            installed: Vec::new(),
            mig_parents: FxHashMap::default(),
            listing_lifetime: reading_lifetime(interval),
            listings: FxHashMap::default(),
            listed_at: Duration::ZERO,
        }
    }

    pub fn set_nvml_state(&mut self, state: SourceState) {
        self.is_nvml_answering = state.is_up();
        if !self.is_nvml_answering {
            self.listings.clear();
        }
    }

    pub fn set_installed(&mut self, gpus: &[Device]) {
        if !gpus.is_empty() {
            self.installed.clear();
            self.mig_parents.clear();
        }
        for gpu in gpus {
            let DeviceIdentity { uuid: Some(uuid), minor, pci_address, model, .. } =
                gpu.identity.clone()
            else {
                continue;
            };
            let id = self.intern(&uuid, MAX_UUIDS);
            self.installed.push(InstalledGpu { id, uuid: uuid.into(), minor, pci_address, model });
            self.mig_parents
                .extend(gpu.instances.iter().filter_map(|mig| Some((mig.uuid.clone()?, id))));
        }
    }

    /// A GPU in `unlisted` did not give its list, so its processes are taken to be still there.
    pub fn set_placements(
        &mut self,
        placements: Vec<ProcessPlacement>,
        unlisted: &[String],
        polled_at: Duration,
    ) {
        self.listed_at = polled_at;
        let unlisted: Vec<_> = unlisted.iter().map(|uuid| self.intern(uuid, MAX_UUIDS)).collect();
        let before = std::mem::take(&mut self.listings);
        for ProcessPlacement { process, uuid, .. } in placements {
            let gpu = uuid.and_then(|uuid| self.intern(&uuid, MAX_UUIDS));
            let still_there =
                before.get(&process).into_iter().flatten().filter(|gpu| unlisted.contains(gpu));
            self.listings
                .entry(process)
                .or_insert_with(|| still_there.copied().collect())
                .push(gpu);
        }
    }

    /// Gives a new UUID an id if there are fewer than `limit` so far.
    fn intern(&mut self, uuid: &str, limit: usize) -> GpuId {
        let known = self.uuids.iter().position(|known| **known == *uuid);
        if known.is_none() && self.uuids.len() < limit {
            self.uuids.push(uuid.into());
            return u8::try_from(self.uuids.len() - 1).ok();
        }
        u8::try_from(known?).ok()
    }

    /// The GPU with the UUID that the driver gave a process. That may be a MIG device's.
    pub fn with_uuid(&mut self, bytes: [u8; 16]) -> GpuId {
        let mut uuid = "GPU".to_owned();
        for (index, byte) in bytes.iter().enumerate() {
            let _ = write!(
                uuid,
                "{}{byte:02x}",
                if matches!(index, 0 | 4 | 6 | 8 | 10) { "-" } else { "" }
            );
        }
        let limit = if self.installed.is_empty() { MAX_UNCONFIRMED_UUIDS } else { 0 };
        self.with_mig_device(&uuid.replace("GPU", "MIG")).or_else(|| self.intern(&uuid, limit))
    }

    /// The GPU that the MIG device with this UUID is part of.
    pub fn with_mig_device(&self, uuid: &str) -> GpuId {
        *self.mig_parents.get(uuid)?
    }

    /// The GPU whose device node is /dev/nvidia followed by this number.
    pub fn with_minor(&self, minor: u8) -> GpuId {
        self.installed.iter().find(|gpu| gpu.minor == Some(minor.into()))?.id
    }

    pub fn uuid(&self, gpu: GpuId) -> Option<Arc<str>> {
        self.uuids.get(usize::from(gpu?)).cloned()
    }

    /// On a host with one GPU, a process that was gone before NVML could list it was on that one.
    pub fn uuid_or_only(&self, gpu: GpuId) -> Option<Arc<str>> {
        match &self.installed[..] {
            [only] if gpu.is_none() => Some(only.uuid.clone()),
            _ => self.uuid(gpu),
        }
    }

    pub fn installed(&self) -> &[InstalledGpu] {
        &self.installed
    }

    /// The GPUs that NVML lists the process on.
    pub fn listing(&self, process: ProcfsId) -> &[GpuId] {
        self.listings.get(&process).map_or(&[], Vec::as_slice)
    }

    pub fn lists_any_process(&self) -> bool {
        !self.listings.is_empty()
    }

    pub fn was_polled_since(&self, time: Duration) -> bool {
        self.listed_at >= time
    }

    /// Whether a poll that begins after this time is still to come.
    pub fn will_be_polled_after(&self, time: Duration) -> bool {
        self.is_nvml_answering && !self.was_polled_since(time)
    }

    pub fn expire(&mut self, now: Duration) {
        if now.saturating_sub(self.listed_at) > self.listing_lifetime {
            self.listings.clear();
        }
    }
}
