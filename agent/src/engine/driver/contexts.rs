//! Which device each context is on.

use std::time::Duration;

use agent_common::event::Call;

use crate::engine::charge::Ordinal;

const MAX_ORDINAL: u8 = 63;
const MAX_CONTEXTS: usize = 256;

struct Context {
    handle: u64,
    device: u8,
    /// For a primary context, the retains that have not been released.
    retains: Option<u64>,
}

#[derive(Default)]
pub struct Contexts {
    contexts: Vec<Context>,
    /// A bit for each device that has ever had a context.
    used: u64,
    /// A context was made that is not in the table.
    pub missed_one: bool,
    /// When a device last got its first context.
    pub widened_at: Duration,
    /// What the driver has said each device's UUID is, until the agent has taken it.
    pub uuids: Vec<(u8, [u8; 16])>,
}

/// A `CUdevice` is 32 bits, and in practice the device's ordinal.
pub fn ordinal(device: u64) -> Ordinal {
    u8::try_from(device as u32).ok().filter(|ordinal| *ordinal <= MAX_ORDINAL)
}

impl Contexts {
    #[inline]
    pub fn device(&self, handle: u64) -> Ordinal {
        self.contexts.iter().find(|context| context.handle == handle).map(|context| context.device)
    }

    pub fn used_devices(&self) -> impl Iterator<Item = u8> {
        (0..=MAX_ORDINAL).filter(|ordinal| self.used >> ordinal & 1 != 0)
    }

    /// Whether nothing shows the process to be on more than one device.
    #[inline]
    pub fn may_be_on_one_device(&self) -> bool {
        self.used & self.used.wrapping_sub(1) == 0
    }

    pub(super) fn create(&mut self, handle: u64, device: u64, call: &Call) {
        self.insert(handle, ordinal(device), None);
        if let Some(device) = ordinal(device).filter(|device| self.used >> device & 1 == 0) {
            self.used |= 1 << device;
            self.widened_at = Duration::from_nanos(call.time_ns.saturating_add(call.duration_ns));
        }
    }

    fn insert(&mut self, handle: u64, device: Ordinal, retains: Option<u64>) {
        self.destroy(handle);
        match device.filter(|_| handle != 0 && self.contexts.len() < MAX_CONTEXTS) {
            Some(device) => self.contexts.push(Context { handle, device, retains }),
            None => self.missed_one = true,
        }
    }

    pub(super) fn retain_primary(&mut self, handle: u64, device: u64, call: &Call) {
        let before = self
            .contexts
            .iter()
            .find(|context| context.handle == handle)
            .and_then(|context| context.retains);
        self.create(handle, device, call);
        self.insert(handle, ordinal(device), Some(before.unwrap_or(0) + 1));
    }

    pub(super) fn has_primary(&self, device: u64) -> bool {
        let mut primaries = self.contexts.iter().filter(|context| context.retains.is_some());
        primaries.any(|context| Some(context.device) == ordinal(device))
    }

    /// Returns the context if this empties it. Its handle stays, and comes back at the next retain.
    pub(super) fn let_go_of_primary(&mut self, device: u64, is_reset: bool) -> Option<u64> {
        let is_primary = |context: &&mut Context| {
            Some(context.device) == ordinal(device) && context.retains.is_some()
        };
        let context = self.contexts.iter_mut().rfind(is_primary)?;
        if !is_reset {
            context.retains = context.retains.map(|retains| retains.saturating_sub(1));
        }
        (is_reset || context.retains == Some(0)).then_some(context.handle)
    }

    pub(super) fn alias(&mut self, handle: u64, original: u64) {
        self.insert(handle, self.device(original), None);
    }

    pub(super) fn destroy(&mut self, handle: u64) {
        self.contexts.retain(|context| context.handle != handle);
    }

    pub(super) fn set_uuid(&mut self, device: u64, halves: [u64; 2]) {
        self.uuids.extend(ordinal(device).map(|device| (device, bytemuck::cast(halves))));
    }
}
