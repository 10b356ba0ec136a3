//! The thread that owns the probes. A pause unloads them all, and they are loaded anew after it.

use std::os::fd::AsFd as _;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::discovery::Discovery;
use super::ioctls::Ioctls;
use super::links::Linker;
use super::startup::{self, Started};
use super::{Attachments, GpuWork, ReturnDemand, Returns};
use crate::config::{Options, Results};
use crate::engine::Input;
use crate::host;
use crate::pause::Gate;
use crate::pipeline::{Inbox, Reporter};
use crate::source::{Source, State, Status};
use crate::sys::{self, Bell};

/// How often the host's files and modules are looked at.
const ROUND: Duration = Duration::from_secs(1);
/// Bounds the wake-ups on a host that starts thousands of programs a second.
const SHORTEST_TURN: Duration = Duration::from_millis(5);

pub struct Tracer<'a> {
    options: &'a Options,
    inbox: &'a Inbox,
    gate: &'a Gate,
    stop: &'a Bell,
    gpu_work: &'a GpuWork,
    returns: &'a ReturnDemand,
    is_stopping: bool,
    reporters: [Reporter; 3],
    told: Option<Attachments>,
}

impl<'a> Tracer<'a> {
    pub fn new(
        options: &'a Options,
        inbox: &'a Inbox,
        gate: &'a Gate,
        stop: &'a Bell,
        gpu_work: &'a GpuWork,
        returns: &'a ReturnDemand,
    ) -> Self {
        let reporters = [Source::Probes, Source::Discovery, Source::Ioctls]
            .map(|source| Reporter::new(source, inbox));
        Self {
            options,
            inbox,
            gate,
            stop,
            gpu_work,
            returns,
            is_stopping: false,
            reporters,
            told: None,
        }
    }

    pub fn run(mut self) {
        while !self.must_stop() {
            if self.gate.enter() {
                self.work();
            } else {
                self.report([(); 3].map(|()| Status::paused()));
                self.gate.confirm_released();
                sys::wait_readable([self.stop.as_fd(), self.gate.as_fd()], self.gate.time_left());
            }
        }
    }

    fn must_stop(&mut self) -> bool {
        self.is_stopping |= self.stop.was_rung();
        self.is_stopping
    }

    fn may_go_on(&mut self) -> bool {
        !self.must_stop() && !self.gate.is_closed()
    }

    fn progress(&self) {
        self.reporters.iter().for_each(Reporter::progress);
    }

    fn report(&mut self, statuses: [Status; 3]) {
        self.reporters
            .iter_mut()
            .zip(statuses)
            .for_each(|(reporter, status)| reporter.report(status));
    }

    fn tell(&mut self, now: Attachments) {
        if self.told.as_ref() != Some(&now) {
            self.inbox.send(Input::Attachments(self.told.insert(now).clone()));
        }
    }

    fn work(&mut self) {
        let started = startup::start(self.options, &|| self.progress());
        sys::release_free_memory();
        match started {
            Ok((started, drain)) => {
                self.inbox.hand_over(drain);
                self.trace(started);
            }
            Err(status) => {
                let off = Status::disabled("probes_off", "there are no probes to attach");
                self.report([status, off.clone(), off]);
                self.gate.confirm_working();
                while self.may_go_on() {
                    sys::wait_readable([self.stop.as_fd(), self.gate.as_fd()], 3600 * ROUND);
                }
            }
        }
        self.inbox.take_back_drain();
        if let Some(last) = self.told.clone() {
            self.tell(Attachments { libraries: 0, ioctls: None, map_bytes: None, ..last });
        }
    }

    fn trace(&mut self, started: Started) {
        let Started { mut linker, mut diagnostics, results, costs, caveat } = started;
        let map_bytes = host::own_bpf_map_bytes();
        let mut discovery = Discovery::new(self.options, results);
        discovery.libraries.skipped.extend(self.told.iter().flat_map(|told| &told.skipped));
        let mut ioctls = Ioctls::new(self.options.ioctls);
        let (mut since_boot, mut next_round) = (None, Instant::now());
        while self.may_go_on() {
            let is_round = Instant::now() >= next_round;
            discovery.turn(&mut linker, is_round, &|| self.progress());
            // At the first turn, being older than the probes says as much.
            for (inode, gap) in
                discovery.libraries.interrupted.drain(..).filter(|_| since_boot.is_some())
            {
                self.inbox.send(Input::Interrupted(host::users_of(inode), gap));
            }
            if self.gpu_work.begun.was_rung() || is_round {
                ioctls.update(linker.classic(), self.gpu_work.exists.load(Ordering::Relaxed));
            }
            self.returns.changed.was_rung();
            self.serve_returns(results, &mut discovery, &mut linker);
            if is_round {
                diagnostics.write_to_log();
                next_round = Instant::now() + ROUND;
            }

            let libraries = discovery.libraries.attached.len() as u64;
            self.tell(Attachments {
                links: linker.kind(),
                results,
                ioctls: ioctls.method(),
                since_boot: *since_boot.get_or_insert_with(sys::since_boot),
                costs,
                map_bytes,
                libraries,
                skipped: discovery.libraries.skipped.clone(),
            });
            let probes = match discovery.pin_failure.clone() {
                Some(why) if libraries == 0 => why,
                Some(why) => Status { state: State::Degraded, ..why },
                None => caveat.clone().unwrap_or_else(|| {
                    let (links, results) = (linker.kind(), results.name());
                    Status::healthy(format!("using {links} links, with results {results}"))
                }),
            };
            self.report([probes, discovery.status(), ioctls.status.clone()]);
            self.gate.confirm_working();

            let asleep = Instant::now();
            let bells = [
                self.stop.as_fd(),
                self.gate.as_fd(),
                self.gpu_work.begun.as_fd(),
                self.returns.changed.as_fd(),
            ];
            sys::wait_readable(
                discovery.descriptors().chain(bells),
                next_round.saturating_duration_since(asleep),
            );
            std::thread::sleep(SHORTEST_TURN.saturating_sub(asleep.elapsed()));
        }
        if !self.is_stopping {
            self.report([(); 3].map(|()| Status::paused()));
        }
        self.returns.answer(Returns::NotYet);
        discovery.libraries.release_all();
    }

    fn serve_returns(&self, results: Results, discovery: &mut Discovery, linker: &mut Linker) {
        match results {
            Results::Adaptive | Results::All => self.returns.answer(Returns::Ready),
            Results::None => self.returns.answer(Returns::Impossible),
            Results::Off if !self.returns.is_still_wanted() => discovery.libraries.remove_returns(),
            Results::Off => {
                let is_ready = discovery.libraries.add_returns(linker);
                self.returns.answer(if is_ready { Returns::Ready } else { Returns::Impossible });
            }
        }
    }
}

impl Drop for Tracer<'_> {
    /// After a panic, what the maps last said would pass for the present.
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.inbox.take_back_drain();
        }
    }
}
