//! Decides which files to trace: the named ones, or else the host's libcuda and every other wanted
//! library that a process maps.

use std::io::ErrorKind;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use warpwatch_model::probes::ResultsMode;
use warpwatch_model::source::{SourceState, SourceStatus};
use warpwatch_model::text;

use crate::config::ProbeConfig;
use crate::explain::explain;
use crate::libraries::{BUSY, Libraries, UNUSABLE};
use crate::library_file::open_regular;
use crate::links::Linker;
use crate::mapping_events::MappingEvents;
use crate::same_file::Stamp;
use crate::targets::Targets;

const HOST_LIBRARY: &str = "libcuda.so.1";
/// A job that starts again at once is then seen from its first call.
const RELEASE_AFTER: Duration = Duration::from_secs(2);
/// While the host's copies are all still there. The search is most of what an idle agent does.
const SEARCH_INTERVAL: Duration = Duration::from_secs(5);

pub struct Discovery {
    named: Vec<PathBuf>,
    host_root: PathBuf,
    /// The host's own copies.
    found: Vec<PathBuf>,
    searched_at: Instant,
    pub libraries: Libraries,
    events: Option<MappingEvents>,
    scan_due: bool,
    /// Why a named or host library is not traced.
    pub pin_failure: Option<SourceStatus>,
    /// Why mapping events cannot be had.
    events_failure: Option<SourceStatus>,
    /// Why a mapped copy is not traced, as of the last scan and since.
    copy_failure: Option<SourceStatus>,
}

impl Discovery {
    pub fn new(config: &ProbeConfig, results: ResultsMode) -> Self {
        for metric in config
            .custom_metrics
            .iter()
            .filter(|metric| metric.path().is_none() && !config.named_libraries.is_empty())
        {
            log::warn!(
                "with --libcuda nothing is discovered, so custom metric {} needs its library named too",
                metric.name
            );
        }
        Self {
            named: config.named_libraries.clone(),
            host_root: config.host_root.clone(),
            found: Vec::new(),
            searched_at: Instant::now(),
            libraries: Libraries::new(Targets::new(results, config.custom_metrics)),
            events: None,
            scan_due: false,
            pin_failure: None,
            events_failure: None,
            copy_failure: None,
        }
    }

    fn discovers(&self) -> bool {
        self.named.is_empty()
    }

    /// These become readable when there is something for [`Self::turn`] to do.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.events.iter().flat_map(MappingEvents::descriptors)
    }

    /// In a round, which comes about once a second, it also looks at files and scans if need be.
    pub fn turn(&mut self, linker: &mut Linker, is_round: bool, progress: &dyn Fn()) {
        let news = self
            .events
            .as_mut()
            .map(|events| events.read(|path| self.libraries.targets.has_wanted_name(path)));
        let news = news.unwrap_or_default();
        if is_round || !news.pids.is_empty() {
            self.scan_due |= self.libraries.release_changing() && self.discovers();
        }
        self.scan_due |= news.some_were_lost;
        news.pids.into_iter().for_each(|pid| self.examine(linker, pid, progress));
        if is_round {
            self.round(linker, progress);
        }
    }

    fn round(&mut self, linker: &mut Linker, progress: &dyn Fn()) {
        // Events first and the scan after, so that no mapping falls between the two.
        if self.discovers() && !self.events.as_ref().is_some_and(MappingEvents::covers_every_cpu) {
            let opened = MappingEvents::open();
            self.events_failure = opened.as_ref().err().map(|error| {
                let cause = explain(error, warpwatch_host::perf_event_paranoid()).message();
                SourceStatus::degraded(
                    "scanning",
                    format!("reading all of /proc every second instead: {cause}"),
                )
            });
            self.events = opened.ok();
            self.scan_due = true;
        }
        self.pin(linker, progress);

        // A forked child has the library without having mapped it, so only a scan can show that
        // there is no user left.
        let libraries = self.libraries.attached.iter_mut();
        let longest_unused = libraries.map(|library| library.unused_for()).max();
        let release_due = longest_unused.is_some_and(|time| time >= RELEASE_AFTER);
        if std::mem::take(&mut self.scan_due) || release_due {
            self.copy_failure = None;
            warpwatch_host::all_pids().for_each(|pid| self.examine(linker, pid, progress));
        }
        let made_room = self.libraries.release("its last user has gone", |library, _| {
            release_due && library.unused_for() >= RELEASE_AFTER
        });
        self.scan_due |= made_room && self.copy_failure.is_some();
    }

    /// Attaches to whatever the named or the host's paths lead to now. A file that was replaced
    /// stays attached for as long as it has users.
    fn pin(&mut self, linker: &mut Linker, progress: &dyn Fn()) {
        let is_settled = !self.found.is_empty()
            && self.found.iter().all(|path| path.exists())
            && self.searched_at.elapsed() < SEARCH_INTERVAL;
        if self.discovers() && !is_settled {
            self.found = warpwatch_host::find_library(&self.host_root, HOST_LIBRARY);
            self.searched_at = Instant::now();
        }
        let named = self
            .named
            .iter()
            .cloned()
            .chain(self.libraries.targets.named_paths().map(Path::to_owned));
        let paths: Vec<_> = (self.found.iter())
            .map(|path| (path.clone(), false))
            .chain(named.map(|path| (path, true)))
            .collect();
        self.libraries.attached.iter_mut().for_each(|library| library.pinned = false);
        self.pin_failure = None;
        for (path, is_named) in paths {
            // Beside the real driver, a host may have a 32-bit one under the same name.
            let failure =
                self.pin_one(linker, &path).err().filter(|why| is_named || why.reason != UNUSABLE);
            self.pin_failure = self.pin_failure.take().or(failure);
            progress();
        }
    }

    fn pin_one(&mut self, linker: &mut Linker, path: &Path) -> Result<(), SourceStatus> {
        let bytes = path.as_os_str().as_bytes();
        let file = open_regular(path).map_err(|error| {
            SourceStatus::failed(
                "library_not_found",
                format!("cannot open {}: {error}", text::label(bytes)),
            )
            .waiting_for("it")
        })?;
        self.libraries.trace(linker, file, bytes, true).map(drop)
    }

    /// Notes the process as a user of each wanted library that it has mapped, attaching if needed.
    fn examine(&mut self, linker: &mut Linker, pid: i32, progress: &dyn Fn()) {
        let may_attach = |this: &Self, path: &[u8]| {
            this.discovers() && this.libraries.targets.has_wanted_name(path)
        };
        let is_wanted = |inode, path: &[u8]| {
            may_attach(self, path)
                || self.libraries.attached.iter().any(|library| library.stamp.inode == inode)
        };
        let mappings = match warpwatch_host::executable_mappings(pid, &is_wanted) {
            Ok(mappings) => mappings,
            Err(error) => return self.note_denial(&error.into()),
        };
        for mapping in mappings {
            let Ok(file) =
                open_regular(&mapping.link()).inspect_err(|error| self.note_denial(error))
            else {
                continue;
            };
            if !may_attach(self, &mapping.path) && self.libraries.find(&file).is_none() {
                continue;
            }
            let inode = Stamp::of(&file).map_or(0, |stamp| stamp.inode);
            match self.libraries.trace(linker, file, &mapping.path, false) {
                Ok(library) => library.add_user(mapping, inode),
                // Anyone can map a file with that name, which is no fault of the agent's.
                Err(why) if why.reason == UNUSABLE => {}
                Err(why) => {
                    self.scan_due |= why.reason == BUSY;
                    self.copy_failure
                        .get_or_insert(SourceStatus { state: SourceState::Degraded, ..why });
                }
            }
            progress();
        }
    }

    /// Other errors mean that the process has gone.
    fn note_denial(&mut self, error: &anyhow::Error) {
        if error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == ErrorKind::PermissionDenied)
        {
            self.copy_failure = Some(
                SourceStatus::degraded(
                    "no_permission",
                    "cannot see which libcuda some processes use",
                )
                .with_fix("that needs CAP_SYS_PTRACE, CAP_DAC_READ_SEARCH and CAP_SYS_ADMIN"),
            );
        }
    }

    pub fn status(&self) -> SourceStatus {
        match self.events_failure.as_ref().or(self.copy_failure.as_ref()) {
            _ if !self.discovers() => {
                SourceStatus::disabled("libraries_named", "--libcuda names the files to trace")
            }
            Some(why) => why.clone(),
            None => SourceStatus::healthy("following new mappings of libcuda"),
        }
    }
}
