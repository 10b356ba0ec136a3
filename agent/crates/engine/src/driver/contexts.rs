//! Which device each context is on.

use std::time::Duration;

use agent_common::event::Call;

use crate::classified_call::Ordinal;

const MAX_ORDINAL: u8 = 63;
const MAX_CONTEXTS: usize = 256;

struct Context {
    handle: u64,
    device: u8,
    /// How many retains have not been released. Only a primary context has this.
    retains: Option<u64>,
}

#[derive(Default)]
pub struct ContextTable {
    contexts: Vec<Context>,
    /// This has one bit for each device that has ever had a context.
    used: u64,
    /// Whether a context was made that is not in the table.
    pub has_missed_a_context: bool,
    /// When the call that made its first context began.
    pub first_context_at: Option<Duration>,
    /// When a device last got its first context.
    pub newest_device_at: Duration,
    /// Each ordinal with the UUID that the driver gave for it, until the process's GPU map takes it.
    pub uuids: Vec<(u8, [u8; 16])>,
}

/// A `CUdevice` is 32 bits, and in practice the device's ordinal.
pub fn ordinal(device: u64) -> Ordinal {
    u8::try_from(device as u32).ok().filter(|ordinal| *ordinal <= MAX_ORDINAL)
}

impl ContextTable {
    #[inline]
    pub fn device(&self, handle: u64) -> Ordinal {
        self.contexts.iter().find(|context| context.handle == handle).map(|context| context.device)
    }

    pub fn used_devices(&self) -> impl Iterator<Item = u8> {
        (0..=MAX_ORDINAL).filter(|ordinal| self.used >> ordinal & 1 != 0)
    }

    /// The used devices, less those whose contexts have all been released or destroyed.
    pub fn held_devices(&self) -> impl Iterator<Item = u8> {
        self.used_devices().filter(|device| {
            let is_live =
                |context: &Context| context.device == *device && context.retains != Some(0);
            self.has_missed_a_context || self.contexts.iter().any(is_live)
        })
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
            self.first_context_at.get_or_insert(Duration::from_nanos(call.time_ns));
            self.newest_device_at =
                Duration::from_nanos(call.time_ns.saturating_add(call.duration_ns));
        }
    }

    fn insert(&mut self, handle: u64, device: Ordinal, retains: Option<u64>) {
        self.destroy(handle);
        match device.filter(|_| handle != 0 && self.contexts.len() < MAX_CONTEXTS) {
            Some(device) => self.contexts.push(Context { handle, device, retains }),
            None => self.has_missed_a_context = true,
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

    fn primary_index(&self, device: u64) -> Option<usize> {
        let is_primary = |context: &Context| {
            context.retains.is_some() && Some(context.device) == ordinal(device)
        };
        self.contexts.iter().rposition(is_primary)
    }

    /// The handle of the device's primary context.
    pub(super) fn primary(&self, device: u64) -> Option<u64> {
        self.primary_index(device).map(|index| self.contexts[index].handle)
    }

    /// Returns the context if this empties it. Its handle stays, and comes back at the next retain.
    pub(super) fn release_primary(&mut self, device: u64) -> Option<u64> {
        let index = self.primary_index(device)?;
        let context = &mut self.contexts[index];
        context.retains = context.retains.map(|retains| retains.saturating_sub(1));
        (context.retains == Some(0)).then_some(context.handle)
    }

    /// Puts a context on the same device as the green context that it stands for.
    pub(super) fn alias(&mut self, handle: u64, original: u64) {
        self.insert(handle, self.device(original), None);
    }

    pub(super) fn destroy(&mut self, handle: u64) {
        self.contexts.retain(|context| context.handle != handle);
    }

    pub(super) fn set_uuid(&mut self, device: u64, halves: [u64; 2]) {
        if let Some(device) = ordinal(device) {
            self.uuids.push((device, bytemuck::cast(halves)));
        }
    }
}
