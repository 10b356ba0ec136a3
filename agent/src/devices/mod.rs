//! Readings of GPUs and NPUs, and their faults. Each kind of device has a [`Reader`], which a
//! thread of its own polls.

mod figures;
mod graveyard;
pub mod kernel_log;
pub mod npu;
mod nvml;
mod reading;
mod supervisor;

use std::io;
use std::sync::Arc;

pub use figures::{Figure, Figures};
pub use nvml::{POLLER_COMMAND, serve_as_poller};
pub use reading::{Condition, Device, Identity, Instance, Placement, Resident, Witness, Xid};
pub use supervisor::Bells;

use self::supervisor::{Reader, Scope, Supervisor, summarize};
use crate::config::Options;
use crate::host::Tenants;
use crate::pause::Pause;
use crate::pipeline::Inbox;
use crate::source::{Source, Status};

/// Starts polling. The bells are NVML's.
pub fn start(
    options: &Options,
    inbox: &Inbox,
    tenants: &Arc<Tenants>,
    pause: &Pause,
) -> io::Result<Arc<Bells>> {
    let supervise = |source: Source, reader: Box<dyn Reader>| {
        let gate = pause.gate(source)?;
        Supervisor::new(source, reader, options.device_interval, inbox, tenants).start(gate)
    };
    supervise(Source::Rebellions, Box::new(npu::Rebellions::new(options)))?;
    supervise(Source::Accel, Box::new(npu::Accel::new(options)))?;
    supervise(Source::Nvml, Box::new(nvml::Nvml::new(options, inbox.clone())))
}

/// Polls once. Returns what NVML says, and whether there are NPUs.
pub fn try_out(options: &Options) -> io::Result<(Status, bool)> {
    let options =
        &Options { device_interval: std::time::Duration::from_secs(5), ..options.clone() };
    let mut nvml = nvml::Nvml::new(options, crate::pipeline::new()?.0);
    let summary = |gpus: Vec<Device>| {
        summarize(Source::Nvml, &gpus)
            .unwrap_or_else(|| Status::degraded("slow", "the GPUs answer slowly"))
    };
    let gpus = nvml.read(Scope::Everything).map_or_else(|status| status, summary);
    nvml.release();
    let readers: [&mut dyn Reader; 2] =
        [&mut npu::Rebellions::new(options), &mut npu::Accel::new(options)];
    Ok((gpus, readers.into_iter().any(|reader| reader.read(Scope::Everything).is_ok())))
}
