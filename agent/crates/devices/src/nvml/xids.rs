//! Waits for NVML's Xid events.

use std::collections::HashMap;
use std::io;
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, Scope};
use std::time::{Duration, Instant};

use nvml_wrapper::{Device, Nvml};
use warpwatch_model::device::{DeviceIdentity, Xid, XidSource};
use warpwatch_runtime::sys;

use super::raw::XidEvents;

/// Also how long shutting NVML down may have to wait.
const WAIT: Duration = Duration::from_millis(400);
/// NVML's own code for an Xid that it does not know.
const UNKNOWN_XID: u32 = 999;

pub struct Watch<'nvml> {
    events: Option<XidEvents<'nvml>>,
    /// Taken beforehand, since a GPU that has fallen off the bus no longer tells its name.
    gpus: Mutex<HashMap<usize, DeviceIdentity>>,
}

impl<'nvml> Watch<'nvml> {
    pub fn new(nvml: &'nvml Nvml) -> Self {
        Self { events: XidEvents::new(nvml).ok(), gpus: Mutex::default() }
    }

    fn gpus(&self) -> MutexGuard<'_, HashMap<usize, DeviceIdentity>> {
        self.gpus.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether the GPU's Xids will be reported.
    pub fn add(&self, device: &Device, identity: &DeviceIdentity) -> bool {
        let number = self.events.as_ref().and_then(|events| events.add(device).ok());
        number.map(|number| self.gpus().insert(number, identity.clone())).is_some()
    }

    /// Watches until the result is dropped.
    pub fn start<'scope>(
        &'scope self,
        threads: &'scope Scope<'scope, '_>,
        report: impl Fn(Xid) + Send + 'scope,
    ) -> io::Result<SyncSender<()>> {
        let (watching, stop) = sync_channel(0);
        let Some(events) = &self.events else { return Ok(watching) };
        Builder::new().name("xids".into()).spawn_scoped(threads, move || {
            let mut rest = WAIT / 8;
            while stop.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
                let began = Instant::now();
                let has_gpus = !self.gpus().is_empty();
                let Some(Ok((gpu, code))) = has_gpus.then(|| events.wait(WAIT.as_millis() as u32))
                else {
                    // A wait that fails at once must not make this spin.
                    rest = WAIT.saturating_sub(began.elapsed());
                    continue;
                };
                let DeviceIdentity { uuid, pci_address, .. } =
                    self.gpus().get(&gpu).cloned().unwrap_or_default();
                let (code, at) = (code.try_into().unwrap_or(UNKNOWN_XID), sys::monotonic_now());
                report(Xid { code, uuid, pci_address, at, source: XidSource::Nvml });
                rest = Duration::ZERO;
            }
        })?;
        Ok(watching)
    }
}
