//! Waits for NVML's Xid events, and keeps them until the next poll.

use std::collections::HashMap;
use std::io;
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, Scope};
use std::time::{Duration, Instant};

use nvml_wrapper::{Device, Nvml};

use super::raw::XidEvents;
use crate::devices::{Identity, Witness, Xid};
use crate::sys;

/// Also how long shutting NVML down may have to wait.
const WAIT: Duration = Duration::from_millis(400);
const MAX_WAITING: usize = 1024;

#[derive(Default)]
struct Notes {
    /// Taken beforehand, since a GPU that has fallen off the bus no longer tells its name.
    gpus: HashMap<usize, Identity>,
    waiting: Vec<Xid>,
    dropped: u64,
}

pub struct Watch<'nvml> {
    events: Option<XidEvents<'nvml>>,
    notes: Mutex<Notes>,
}

impl<'nvml> Watch<'nvml> {
    pub fn new(nvml: &'nvml Nvml) -> Self {
        Self { events: XidEvents::new(nvml).ok(), notes: Mutex::default() }
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether the GPU's Xids will be reported.
    pub fn add(&self, device: &Device, identity: &Identity) -> bool {
        let number = self.events.as_ref().and_then(|events| events.add(device).ok());
        number.map(|number| self.notes().gpus.insert(number, identity.clone())).is_some()
    }

    /// The Xids since the last call, and how many more had no room.
    pub fn take(&self) -> (Vec<Xid>, u64) {
        let mut notes = self.notes();
        (std::mem::take(&mut notes.waiting), std::mem::take(&mut notes.dropped))
    }

    /// Watches until the result is dropped.
    pub fn start<'scope>(
        &'scope self,
        threads: &'scope Scope<'scope, '_>,
    ) -> io::Result<SyncSender<()>> {
        let (watching, stop) = sync_channel(0);
        let Some(events) = &self.events else { return Ok(watching) };
        Builder::new().name("xids".into()).spawn_scoped(threads, move || {
            let mut rest = WAIT / 8;
            while stop.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
                let began = Instant::now();
                let has_gpus = !self.notes().gpus.is_empty();
                rest = match has_gpus.then(|| events.wait(WAIT.as_millis() as u32)) {
                    Some(Ok((gpu, code))) => {
                        self.note(gpu, code);
                        Duration::ZERO
                    }
                    // A wait that fails at once must not make this spin.
                    _ => WAIT.saturating_sub(began.elapsed()),
                };
            }
        })?;
        Ok(watching)
    }

    fn note(&self, gpu: usize, code: u64) {
        let mut notes = self.notes();
        let Identity { uuid, pci_address, .. } = notes.gpus.get(&gpu).cloned().unwrap_or_default();
        match u32::try_from(code) {
            Ok(code) if notes.waiting.len() < MAX_WAITING => {
                let at = sys::monotonic_now();
                notes.waiting.push(Xid { code, uuid, pci_address, at, witness: Witness::Nvml });
            }
            _ => notes.dropped += 1,
        }
    }
}
