//! Loads the probes, keeps them attached to every copy of libcuda, and drains what they report.
//! The only user of aya and libbpf.

mod canary;
mod discovery;
mod drain;
mod elf;
mod explain;
mod ioctls;
mod kernel_layout;
mod libraries;
mod library_file;
mod links;
mod mapping_events;
mod objects;
mod same_file;
mod startup;
mod targets;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

pub use canary::{CANARY_COMMAND, serve_as_canary};
pub use drain::Drain;
#[cfg(test)]
pub use targets::Targets;
pub use targets::check_custom_library;

use self::discovery::Discovery;
use self::ioctls::Ioctls;
use self::startup::Started;
use crate::config::{Options, Results};
use crate::engine::Input;
use crate::host;
use crate::pipeline::{Inbox, Reporter};
use crate::source::{Source, State, Status};
use crate::sys::{self, Bell};

/// How often the host's files and modules are looked at.
const ROUND: Duration = Duration::from_secs(1);
/// Bounds the wake-ups on a host that starts thousands of programs a second.
const SHORTEST_TURN: Duration = Duration::from_millis(5);

/// How the probes are attached, and to how much.
#[derive(Clone, Debug, PartialEq)]
pub struct Attachments {
    pub links: &'static str,
    pub results: Results,
    /// How ioctls are traced now, if they are.
    pub ioctls: Option<&'static str>,
    /// When the host's libraries were first attached.
    pub since_boot: Duration,
    pub libraries: u64,
    /// By reason.
    pub skipped: BTreeMap<&'static str, u64>,
}

/// Whether any process uses a GPU, which is when the costly way to trace ioctls is worth it.
pub struct GpuWork {
    exists: AtomicBool,
    begun: Bell,
}

impl GpuWork {
    pub fn set(&self, exists: bool) {
        if !self.exists.swap(exists, Ordering::Relaxed) && exists {
            self.begun.ring();
        }
    }
}

pub struct Handle {
    stop: Arc<Bell>,
    gpu_work: Arc<GpuWork>,
    /// Closes when the thread has detached everything.
    running: Receiver<()>,
}

impl Handle {
    pub fn gpu_work(&self) -> Arc<GpuWork> {
        self.gpu_work.clone()
    }

    pub fn stop(self, limit: Duration) {
        self.stop.ring();
        let _ = self.running.recv_timeout(limit);
    }
}

pub fn start(options: Options, inbox: Inbox) -> io::Result<Handle> {
    let stop = Arc::new(Bell::new()?);
    let gpu_work = Arc::new(GpuWork { exists: false.into(), begun: Bell::new()? });
    let (alive, running) = sync_channel(0);
    let handle = Handle { stop: stop.clone(), gpu_work: gpu_work.clone(), running };
    std::thread::Builder::new().name("probes".into()).spawn(move || {
        let _alive = alive;
        let mut reporters = [Source::Probes, Source::Discovery, Source::Ioctls]
            .map(|source| Reporter::new(source, &inbox));
        let started =
            startup::start(&options, &inbox, &|| reporters.iter().for_each(Reporter::progress));
        sys::release_free_memory();
        match started {
            Ok(started) => run(&options, started, &inbox, &mut reporters, &stop, &gpu_work),
            Err(status) => {
                let off = Status::disabled("probes_off", "there are no probes to attach");
                reporters
                    .iter_mut()
                    .zip([status, off.clone(), off])
                    .for_each(|(reporter, status)| reporter.report(status));
            }
        }
    })?;
    Ok(handle)
}

fn run(
    options: &Options,
    started: Started,
    inbox: &Inbox,
    reporters: &mut [Reporter; 3],
    stop: &Bell,
    gpu_work: &GpuWork,
) {
    let Started { mut linker, mut diagnostics, results, caveat } = started;
    let mut discovery = Discovery::new(options, results);
    let mut ioctls = Ioctls::new(options.ioctls);
    let mut told: Option<Attachments> = None;
    let mut next_round = Instant::now();
    while !stop.was_rung() {
        let is_round = Instant::now() >= next_round;
        discovery.turn(&mut linker, is_round, &|| reporters.iter().for_each(Reporter::progress));
        // At the first turn, being older than the agent says as much.
        for (inode, at) in discovery.libraries.interrupted.drain(..).filter(|_| told.is_some()) {
            inbox.send(Input::Interrupted(host::users_of(inode), at));
        }
        if gpu_work.begun.was_rung() || is_round {
            ioctls.update(linker.classic(), gpu_work.exists.load(Ordering::Relaxed));
        }
        if is_round {
            diagnostics.write_to_log();
            next_round = Instant::now() + ROUND;
        }

        let now = Attachments {
            links: linker.kind(),
            results,
            ioctls: ioctls.method(),
            since_boot: told.as_ref().map_or_else(sys::since_boot, |told| told.since_boot),
            libraries: discovery.libraries.attached.len() as u64,
            skipped: discovery.libraries.skipped.clone(),
        };
        let probes = match discovery.pin_failure.clone() {
            Some(why) if now.libraries == 0 => why,
            Some(why) => Status { state: State::Degraded, ..why },
            None => caveat.clone().unwrap_or_else(|| {
                Status::healthy(format!(
                    "using {} links, with results {}",
                    now.links,
                    results.name()
                ))
            }),
        };
        if told.as_ref() != Some(&now) {
            inbox.send(Input::Attachments(told.insert(now).clone()));
        }
        let statuses = [probes, discovery.status(), ioctls.status.clone()];
        reporters.iter_mut().zip(statuses).for_each(|(reporter, status)| reporter.report(status));

        let asleep = Instant::now();
        let descriptors = discovery.descriptors().chain([stop.as_fd(), gpu_work.begun.as_fd()]);
        sys::wait_readable(descriptors, next_round.saturating_duration_since(asleep));
        std::thread::sleep(SHORTEST_TURN.saturating_sub(asleep.elapsed()));
    }
    discovery.libraries.release_all();
}
