//! The latest reading of every device, of whatever class and vendor. Each expires by itself.

use std::time::Duration;

use warpwatch_model::device::{Device, DeviceCondition, Vendor};
use warpwatch_model::source::Source;

const POLLS_UNTIL_STALE: u32 = 3;

/// How long a poll's result stands if no later poll replaces it.
pub fn reading_lifetime(device_interval: Duration) -> Duration {
    device_interval * POLLS_UNTIL_STALE
}

struct Row {
    source: Source,
    device: Device,
    expires_at: Duration,
}

pub struct DeviceTable {
    lifetime: Duration,
    /// These are sorted by their kind, and within a kind they are in their reader's order.
    rows: Vec<Row>,
}

impl DeviceTable {
    pub fn new(device_interval: Duration) -> Self {
        Self { lifetime: reading_lifetime(device_interval), rows: Vec::new() }
    }

    /// Replaces all rows of one reader. A device that is late keeps its last reading.
    pub fn set(
        &mut self,
        source: &Source,
        devices: Vec<Device>,
        poll_time: Duration,
        now: Duration,
    ) {
        let mut earlier: Vec<_> = self.rows.extract_if(.., |row| row.source == *source).collect();
        for device in devices {
            if device.condition != DeviceCondition::Late {
                let expires_at = now + self.lifetime + poll_time;
                self.rows.push(Row { source: source.clone(), device, expires_at });
            } else if let Some(index) =
                earlier.iter().position(|row| row.device.identity == device.identity)
            {
                self.rows.push(earlier.swap_remove(index));
            }
        }
        self.rows.sort_by_key(|row| row.device.kind);
    }

    pub fn expire(&mut self, now: Duration) {
        self.rows.retain(|row| now <= row.expires_at);
    }

    /// The GPUs that NVML has read.
    pub fn gpus(&self) -> Vec<&Device> {
        self.rows.iter().filter(|row| row.source == Source::NVML).map(|row| &row.device).collect()
    }

    /// A device that two readers find is shown once, as its vendor's reader has it.
    pub fn devices(&self) -> Vec<Device> {
        let all = || self.rows.iter().map(|row| &row.device);
        let is_duplicate = |device: &Device| {
            let address = &device.identity.pci_address;
            let is_vendors_reading = |other: &Device| {
                other.kind.vendor != Vendor::Unknown && other.identity.pci_address == *address
            };
            device.kind.vendor == Vendor::Unknown
                && address.is_some()
                && all().any(is_vendors_reading)
        };
        all().filter(|device| !is_duplicate(device)).cloned().collect()
    }
}
