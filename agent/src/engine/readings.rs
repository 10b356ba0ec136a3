//! The latest readings from one reader. Each device's expires by itself.

use std::time::Duration;

use crate::devices::{Condition, Device};

const POLLS_UNTIL_STALE: u32 = 3;

pub struct Readings {
    pub lifetime: Duration,
    /// Each with the time that it expires.
    devices: Vec<(Device, Duration)>,
    /// How long the last poll that found devices took.
    pub poll_time: Option<Duration>,
}

impl Readings {
    pub fn new(interval: Duration) -> Self {
        Self { lifetime: interval * POLLS_UNTIL_STALE, devices: Vec::new(), poll_time: None }
    }

    pub fn set(&mut self, devices: Vec<Device>, poll_time: Duration, now: Duration) {
        self.poll_time = (!devices.is_empty()).then_some(poll_time);
        let mut before = std::mem::take(&mut self.devices);
        self.devices.extend(devices.into_iter().filter_map(|device| {
            if device.condition != Condition::Late {
                return Some((device, now + self.lifetime + poll_time));
            }
            let last = before.iter().position(|(last, _)| last.identity == device.identity)?;
            Some(before.swap_remove(last))
        }));
    }

    pub fn expire(&mut self, now: Duration) {
        self.devices.retain(|(_, expires_at)| now <= *expires_at);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Device> {
        self.devices.iter().map(|(device, _)| device)
    }
}
