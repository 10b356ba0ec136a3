//! Decides which files to trace: the named ones, or else the host's libcuda and every other copy
//! that a process maps.

use std::io::ErrorKind;
use std::os::fd::AsFd as _;
use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;
use std::time::{Duration, Instant};

use super::Attachments;
use super::explain::explain;
use super::libraries::{Libraries, UNUSABLE, open_regular};
use super::mapping_events::MappingEvents;
use super::objects::Diagnostics;
use super::same_file::Stamp;
use super::startup::Started;
use crate::config::Options;
use crate::engine::Input;
use crate::pipeline::{Inbox, Reporter};
use crate::source::{State, Status};
use crate::sys::{self, Bell};
use crate::{host, text};

const HOST_LIBRARY: &str = "libcuda.so.1";
/// How often the host's files are looked at, and the shortest time between scans of /proc.
const ROUND: Duration = Duration::from_secs(1);
/// A job that starts again at once is then seen from its first call.
const RELEASE_AFTER: Duration = Duration::from_secs(2);
/// Bounds the wake-ups on a host that starts thousands of programs a second.
const SHORTEST_TURN: Duration = Duration::from_millis(5);

/// `libcuda.so.1`, `libcuda.so.595.45.04` or `libcuda-1a2b.so.1`, but not `libcudart.so.12`.
fn is_libcuda(path: &[u8]) -> bool {
    let name = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    let name = name.strip_prefix(b"memfd:").unwrap_or(name);
    name.strip_prefix(b"libcuda")
        .is_some_and(|rest| !rest.first().is_some_and(u8::is_ascii_alphabetic))
}

pub struct Discovery {
    options: Options,
    libraries: Libraries,
    diagnostics: Diagnostics,
    events: Option<MappingEvents>,
    scan_due: bool,
    inbox: Inbox,
    probes: Reporter,
    discovery: Reporter,
    told: Attachments,
    caveat: Option<Status>,
    /// Why a named or host library is not traced.
    pin_failure: Option<Status>,
    /// Why mapping events cannot be had.
    events_failure: Option<Status>,
    /// Why a mapped copy is not traced, as of the last scan and since.
    copy_failure: Option<Status>,
}

impl Discovery {
    pub fn new(
        options: Options,
        started: Started,
        inbox: Inbox,
        probes: Reporter,
        discovery: Reporter,
    ) -> Self {
        Self {
            options,
            libraries: Libraries::new(started.linker, started.return_probes),
            diagnostics: started.diagnostics,
            events: None,
            scan_due: false,
            inbox,
            probes,
            discovery,
            told: Attachments::default(),
            caveat: started.caveat,
            pin_failure: None,
            events_failure: None,
            copy_failure: None,
        }
    }

    fn discovers(&self) -> bool {
        self.options.libcuda.is_empty()
    }

    pub fn run(mut self, stop: &Bell) {
        let mut next_round = Instant::now();
        while !stop.was_rung() {
            self.scan_due |= self.libraries.release_changed() && self.discovers();
            if let Some(events) = &mut self.events {
                let news = events.read(is_libcuda);
                self.scan_due |= news.some_were_lost;
                news.pids.into_iter().for_each(|pid| self.examine(pid));
            }
            if Instant::now() >= next_round {
                self.round();
                next_round = Instant::now() + ROUND;
            }
            self.report();

            let events = self.events.iter().flat_map(MappingEvents::descriptors);
            let descriptors = events.chain(self.libraries.write_alarm()).chain([stop.as_fd()]);
            let asleep = Instant::now();
            sys::wait_readable(descriptors, next_round.saturating_duration_since(asleep));
            std::thread::sleep(SHORTEST_TURN.saturating_sub(asleep.elapsed()));
        }
        self.libraries.release_all();
    }

    fn round(&mut self) {
        self.diagnostics.write_to_log();
        // Events first and the scan after, so that no mapping falls between the two.
        if self.discovers() && !self.events.as_ref().is_some_and(MappingEvents::covers_every_cpu) {
            let opened = MappingEvents::open();
            self.events_failure = opened.as_ref().err().map(|error| {
                let cause = explain(error, host::perf_event_paranoid()).detail;
                Status::degraded(
                    "scanning",
                    format!("reading all of /proc every second instead: {cause}"),
                )
            });
            self.events = opened.ok();
            self.scan_due = true;
        }
        self.pin();

        // A forked child has the library without having mapped it, so only a scan can show that
        // there is no user left.
        let libraries = self.libraries.attached.iter_mut();
        let longest_unused = libraries.map(|library| library.unused_for()).max();
        let release_due = longest_unused.is_some_and(|time| time >= RELEASE_AFTER);
        if std::mem::take(&mut self.scan_due) || release_due {
            self.copy_failure = None;
            host::all_pids().for_each(|pid| self.examine(pid));
        }
        let made_room = self.libraries.release("its last user has gone", |library| {
            release_due && library.unused_for() >= RELEASE_AFTER
        });
        self.scan_due |= made_room && self.copy_failure.is_some();
    }

    /// Attaches to whatever the named or the host's paths lead to now. A file that was replaced
    /// stays attached for as long as it has users.
    fn pin(&mut self) {
        let paths = match self.options.libcuda.as_slice() {
            [] => host::find_library(&self.options.host_root, HOST_LIBRARY),
            named => named.to_vec(),
        };
        self.libraries.attached.iter_mut().for_each(|library| library.pinned = false);
        self.pin_failure = None;
        for path in paths {
            let failure = self.pin_one(&path).err();
            // Beside the real driver, a host may have a 32-bit one under the same name.
            let matters = |why: &Status| !self.discovers() || why.reason != UNUSABLE;
            self.pin_failure = self.pin_failure.clone().or(failure.filter(matters));
            self.show_progress();
        }
    }

    fn pin_one(&mut self, path: &Path) -> Result<(), Status> {
        let name = text::label(path.as_os_str().as_bytes());
        let file = open_regular(path).map_err(|error| {
            Status::failed(
                "library_not_found",
                format!("cannot open {name}: {error}; waiting for it"),
            )
        })?;
        self.libraries.trace(file, &name, true).map(drop)
    }

    fn show_progress(&self) {
        self.probes.progress();
        self.discovery.progress();
    }

    /// Notes the process as a user of each libcuda that it has mapped, attaching where needed.
    fn examine(&mut self, pid: i32) {
        let is_wanted = |inode, path: &[u8]| {
            (self.discovers() && is_libcuda(path))
                || self.libraries.attached.iter().any(|library| library.stamp.inode == inode)
        };
        let mappings = match host::executable_mappings(pid, &is_wanted) {
            Ok(mappings) => mappings,
            Err(error) => return self.note_denial(&error.into()),
        };
        for mapping in mappings {
            let file = match open_regular(&mapping.link()) {
                Ok(file) => file,
                Err(error) => {
                    self.note_denial(&error);
                    continue;
                }
            };
            let inode = Stamp::of(&file).map_or(0, |stamp| stamp.inode);
            if !(self.discovers() && mapping.is_named(is_libcuda))
                && self.libraries.find(&file).is_none()
            {
                continue;
            }
            match self.libraries.trace(file, &mapping.shown_path(), false) {
                Ok(library) => library.add_user(mapping, inode),
                // Anyone can map a file with that name, which is no fault of the agent's.
                Err(why) if why.reason == UNUSABLE => {}
                Err(why) => {
                    self.copy_failure.get_or_insert(Status { state: State::Degraded, ..why });
                }
            }
            self.show_progress();
        }
    }

    /// Other errors mean that the process has gone.
    fn note_denial(&mut self, error: &anyhow::Error) {
        if error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == ErrorKind::PermissionDenied)
        {
            self.copy_failure = Some(Status::degraded(
                "no_permission",
                "cannot see which libcuda some processes use; that needs CAP_SYS_PTRACE, \
                 CAP_DAC_READ_SEARCH and CAP_SYS_ADMIN",
            ));
        }
    }

    fn report(&mut self) {
        let summary = self.libraries.summary();
        let probes = match self.pin_failure.clone() {
            Some(why) if summary.libraries == 0 => why,
            Some(why) => Status { state: State::Degraded, ..why },
            None => self.caveat.clone().unwrap_or_else(|| {
                Status::healthy(format!(
                    "using {} links, with results {}",
                    summary.links, summary.results
                ))
            }),
        };
        let discovery = match self.events_failure.as_ref().or(self.copy_failure.as_ref()) {
            _ if !self.discovers() => {
                Status::disabled("libraries_named", "--libcuda names the files to trace")
            }
            Some(why) => why.clone(),
            None => Status::healthy("following new mappings of libcuda"),
        };
        if summary != self.told {
            self.inbox.send(Input::Attachments(summary.clone()));
            self.told = summary;
        }
        self.probes.report(probes);
        self.discovery.report(discovery);
    }
}

#[cfg(test)]
mod tests {
    use super::is_libcuda;

    #[test]
    fn the_driver_is_told_from_its_namesakes() {
        for path in [
            "/a b/libcuda.so.1",
            "/libcuda.so.595.45.04 (deleted)",
            "/libcuda-1a2b.so",
            "/memfd:libcuda (deleted)",
        ] {
            assert!(is_libcuda(path.as_bytes()), "{path}");
        }
        for path in ["/libcudart.so.12", "/libcudadebugger.so.1", "/libcuda.so.1/libc.so"] {
            assert!(!is_libcuda(path.as_bytes()), "{path}");
        }
    }
}
