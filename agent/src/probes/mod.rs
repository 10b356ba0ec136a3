//! Loads the probes, keeps them attached to every copy of libcuda, and drains what they report.
//! The only user of aya and libbpf.

mod canary;
mod discovery;
mod drain;
mod elf;
mod explain;
mod kernel_layout;
mod libraries;
mod links;
mod mapping_events;
mod objects;
mod same_file;
mod startup;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

pub use canary::{CANARY_COMMAND, serve_as_canary};
pub use drain::Drain;
#[cfg(test)]
pub use elf::attach_points;

use self::discovery::Discovery;
use crate::config::Options;
use crate::pipeline::{Inbox, Reporter};
use crate::source::{Source, Status};
use crate::sys::Bell;

/// How the probes are attached, and to how much.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attachments {
    pub links: &'static str,
    pub results: &'static str,
    pub libraries: u64,
    /// By reason.
    pub skipped: BTreeMap<&'static str, u64>,
}

pub struct Handle {
    stop: Arc<Bell>,
    /// Closes when the thread has detached everything.
    running: Receiver<()>,
}

impl Handle {
    pub fn stop(self, limit: Duration) {
        self.stop.ring();
        let _ = self.running.recv_timeout(limit);
    }
}

pub fn start(options: Options, inbox: Inbox) -> io::Result<Handle> {
    let stop = Arc::new(Bell::new()?);
    let (alive, running) = sync_channel(0);
    let handle = Handle { stop: stop.clone(), running };
    std::thread::Builder::new().name("probes".into()).spawn(move || {
        let _alive = alive;
        let mut probes = Reporter::new(Source::Probes, &inbox);
        let mut discovery = Reporter::new(Source::Discovery, &inbox);
        let progress = || [&probes, &discovery].into_iter().for_each(Reporter::progress);
        let started = startup::start(&options, &inbox, &progress);
        crate::sys::release_free_memory();
        match started {
            Ok(started) => Discovery::new(options, started, inbox, probes, discovery).run(&stop),
            Err(status) => {
                probes.report(status);
                discovery.report(Status::disabled("probes_off", "there are no probes to attach"));
            }
        }
    })?;
    Ok(handle)
}
