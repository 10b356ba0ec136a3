//! Waits for NVML's Xid events, which are the driver's reports of faults on a GPU.

use std::collections::HashMap;
use std::io;
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Mutex, MutexGuard};
use std::thread::{Builder, Scope};
use std::time::{Duration, Instant};

use nvml_wrapper::{Device, Nvml};
use warpwatch_model::device::{DeviceIdentity, Xid, XidSource};
use warpwatch_runtime::sys;

use super::raw::XidEventSet;

/// How long one wait for an event lasts. Shutting NVML down may be delayed by as much.
const EVENT_WAIT: Duration = Duration::from_millis(400);
/// NVML's own code for an Xid that it does not know.
const UNKNOWN_XID: u32 = 999;

pub struct XidWatcher<'nvml> {
    /// It is `None` if this driver has no events.
    events: Option<XidEventSet<'nvml>>,
    /// The watched GPUs, by the address of their NVML handle. Identities are stored in advance,
    /// since a GPU that has fallen off the bus can no longer be asked for its own.
    gpus: Mutex<HashMap<usize, DeviceIdentity>>,
}

impl<'nvml> XidWatcher<'nvml> {
    pub fn new(nvml: &'nvml Nvml) -> Self {
        Self { events: XidEventSet::new(nvml).ok(), gpus: Mutex::default() }
    }

    fn gpus(&self) -> MutexGuard<'_, HashMap<usize, DeviceIdentity>> {
        sys::lock(&self.gpus)
    }

    /// Returns whether the GPU's Xids will be reported.
    pub fn add(&self, device: &Device, identity: &DeviceIdentity) -> bool {
        let Some(events) = &self.events else { return false };
        let Ok(handle_address) = events.add(device) else { return false };
        self.gpus().insert(handle_address, identity.clone());
        true
    }

    /// Starts a thread that calls `report` with each Xid, until the returned sender is dropped.
    pub fn start<'scope>(
        &'scope self,
        threads: &'scope Scope<'scope, '_>,
        report: impl Fn(Xid) + Send + 'scope,
    ) -> io::Result<SyncSender<()>> {
        let (stop_on_drop, stop) = sync_channel(0);
        let Some(events) = &self.events else { return Ok(stop_on_drop) };
        Builder::new().name("xids".into()).spawn_scoped(threads, move || {
            let mut pause = EVENT_WAIT / 8;
            while stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let began = Instant::now();
                let has_gpus = !self.gpus().is_empty();
                let event = if has_gpus { events.wait(EVENT_WAIT).ok() } else { None };
                let Some(event) = event else {
                    // A wait that fails at once must not make this spin.
                    pause = EVENT_WAIT.saturating_sub(began.elapsed());
                    continue;
                };
                let DeviceIdentity { uuid, pci_address, .. } =
                    self.gpus().get(&event.handle_address).cloned().unwrap_or_default();
                let code = event.code.try_into().unwrap_or(UNKNOWN_XID);
                let at = sys::monotonic_now();
                report(Xid { code, uuid, pci_address, at, source: XidSource::Nvml });
                pause = Duration::ZERO;
            }
        })?;
        Ok(stop_on_drop)
    }
}
