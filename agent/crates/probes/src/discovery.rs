//! Decides which files to trace: the named ones, or else the host's libcuda and every other wanted
//! library that a process maps, whether it is known by its name or by the NCCL in it.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use warpwatch_host::{Mapping, ReadBlocked};
use warpwatch_model::source::{SourceState, SourceStatus};
use warpwatch_model::text;

use crate::config::ProbeConfig;
use crate::denied_file::{Mount, explain_denial, is_denial};
use crate::explain::explain;
use crate::libraries::{Libraries, reason};
use crate::library::{KeepAttached, LibraryUser};
use crate::library_file::open_regular;
use crate::mapping_events::MappingEvents;
use crate::nccl_search::NcclSearch;
use crate::path_stamp::PathStamp;
use crate::same_file::FileVersion;
use crate::targets::is_driver;

const HOST_LIBRARY: &str = "libcuda.so.1";
/// A library keeps its probes for this long after its last user, so that a job which restarts at
/// once is seen from its first call.
const RELEASE_AFTER: Duration = Duration::from_secs(2);
/// The host is searched this rarely while its copies are all still there, because the search is
/// most of what an idle agent does.
const SEARCH_INTERVAL: Duration = Duration::from_secs(5);

pub struct Discovery {
    /// The files that `--libcuda` names.
    named: Vec<PathBuf>,
    host_root: PathBuf,
    /// The host's own copies of libcuda.
    host_copies: Vec<PathBuf>,
    searched_at: Instant,
    /// The named and the host's files, as they were when they were last attached.
    attached_stamps: Vec<Option<PathStamp>>,
    pub libraries: Libraries,
    /// With named libraries, new mappings matter only to processes that need links of their own.
    follows_mappings: bool,
    events: Option<MappingEvents>,
    /// This is started for the first process that maps libcuda.
    nccl_search: Option<NcclSearch>,
    /// Whether the next periodic pass has to read the mappings of every process.
    scan_due: bool,
    /// The processes whose mappings could not be read. Each periodic pass tries them again.
    stuck_pids: BTreeSet<i32>,
    /// Since when every periodic pass has found some process stuck.
    stuck_since: Option<Instant>,
    /// Why a named or host library is not traced.
    pub permanent_failure: Option<SourceStatus>,
    /// Why mapping events are not available.
    events_failure: Option<SourceStatus>,
    /// Why a mapped copy is not traced, as of the last scan and since.
    discovered_failure: Option<SourceStatus>,
    /// One process whose library may not be read, and why. Each periodic pass tries it again, and
    /// a scan looks for others once it has gone or can be read.
    denial: Option<(i32, SourceStatus)>,
}

impl Discovery {
    pub fn new(config: &ProbeConfig, libraries: Libraries) -> Self {
        for metric in config
            .custom_metrics
            .iter()
            .filter(|metric| metric.path().is_none() && !config.named_libraries.is_empty())
            .filter(|metric| {
                let mut names = config
                    .named_nccl
                    .iter()
                    .chain(&config.named_torch)
                    .filter_map(|path| path.file_name());
                !names.any(|name| metric.matches_file_name(name.as_bytes()))
            })
        {
            log::warn!(
                "with --libcuda nothing is discovered, so custom metric {} needs its library named too",
                metric.name
            );
        }
        Self {
            named: config.named_libraries.clone(),
            host_root: config.host_root.clone(),
            host_copies: Vec::new(),
            searched_at: Instant::now(),
            libraries,
            follows_mappings: config.named_libraries.is_empty()
                || config.switches_entries()
                || !config.named_torch.is_empty(),
            attached_stamps: Vec::new(),
            events: None,
            nccl_search: None,
            scan_due: false,
            stuck_pids: BTreeSet::new(),
            stuck_since: None,
            permanent_failure: None,
            events_failure: None,
            discovered_failure: None,
            denial: None,
        }
    }

    /// Processes may need links of their own from now on. The next periodic pass opens the events.
    pub fn begin_following_mappings(&mut self) {
        self.follows_mappings = true;
    }

    fn discovers(&self) -> bool {
        self.named.is_empty()
    }

    /// These become readable when there is something for [`Self::follow_events`] to do.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let events = self.events.iter().flat_map(MappingEvents::descriptors);
        events.chain(self.nccl_search.iter().map(NcclSearch::descriptor))
    }

    /// Attaches to the wanted libraries that processes have mapped since the last call.
    pub fn follow_events(&mut self, progress: &dyn Fn()) {
        self.follow_mappings(progress);
        for mapping in self.nccl_search.as_ref().map(NcclSearch::take_found).unwrap_or_default() {
            let (pid, uid) = (mapping.pid(), warpwatch_host::real_user_of(mapping.pid()));
            match self.open_mapped(&mapping) {
                Ok(Some(file)) => self.trace_mapped(file, mapping, uid),
                Ok(None) => {}
                Err(ReadBlocked) => drop(self.stuck_pids.insert(pid)),
            }
            progress();
        }
    }

    fn follow_mappings(&mut self, progress: &dyn Fn()) {
        let Some(events) = &mut self.events else { return };
        let Libraries { targets, attached, .. } = &self.libraries;
        let has_wanted_name = targets.name_filter();
        let new_mappings = events.read(|inode, path| {
            has_wanted_name(path) || attached.iter().any(|library| library.version.inode == inode)
        });
        if !new_mappings.pids.is_empty() {
            self.release_changing();
        }
        self.scan_due |= new_mappings.some_were_lost;
        new_mappings.pids.into_iter().for_each(|pid| self.examine(pid, progress));
        if let Some(search) = &self.nccl_search {
            search.note_mappers(new_mappings.pids_of_any_file);
        }
    }

    fn release_changing(&mut self) {
        if self.libraries.release_changing() {
            self.scan_due |= self.discovers();
            self.attached_stamps.clear();
        }
    }

    /// Checks the files, scans every process if need be, and releases the unused libraries. It is
    /// called about once a second.
    pub fn periodic_pass(&mut self, progress: &dyn Fn()) {
        self.release_changing();
        // The events are opened before the scan, so that no mapping falls between the two.
        if self.follows_mappings
            && !self.events.as_ref().is_some_and(MappingEvents::covers_every_cpu)
        {
            let opened = MappingEvents::open();
            self.events_failure = opened.as_ref().err().map(|error| {
                let cause = explain(error).message();
                SourceStatus::degraded(
                    "scanning",
                    format!(
                        "the agent is not told when a library is loaded, so it scans /proc every \
                         second: {cause}"
                    ),
                )
            });
            self.events = opened.ok();
            self.scan_due = true;
        }
        self.attach_permanent(progress);

        // A forked child has the library without having mapped it, so only a scan can show that
        // there is no user left.
        let libraries = self.libraries.attached.iter_mut();
        let longest_unused = libraries.map(|library| library.unused_for()).max();
        self.stuck_pids.extend(warpwatch_host::stuck_pids());
        for pid in std::mem::take(&mut self.stuck_pids) {
            self.examine(pid, progress);
        }
        if let Some((pid, _)) = self.denial.take() {
            self.examine(pid, progress);
            self.scan_due |= self.denial.is_none();
        }
        if self.stuck_pids.is_empty() {
            self.stuck_since = None;
        } else {
            self.stuck_since.get_or_insert_with(Instant::now);
        }
        // A stuck process may be using any library, so none is released while there is one.
        let release_due =
            self.stuck_pids.is_empty() && longest_unused.is_some_and(|time| time >= RELEASE_AFTER);
        if std::mem::take(&mut self.scan_due) || release_due {
            self.discovered_failure = None;
            warpwatch_host::all_pids().for_each(|pid| self.examine(pid, progress));
        }
        let release_due = release_due && self.stuck_pids.is_empty();
        let made_room = self.libraries.release("no process uses it any more", |library, _| {
            release_due && library.unused_for() >= RELEASE_AFTER
        });
        self.scan_due |= made_room && self.discovered_failure.is_some();
    }

    /// Attaches to whatever the named or the host's paths lead to now. A file that was replaced
    /// stays attached for as long as it has users.
    fn attach_permanent(&mut self, progress: &dyn Fn()) {
        let is_settled = !self.host_copies.is_empty()
            && self.host_copies.iter().all(|path| path.exists())
            && self.searched_at.elapsed() < SEARCH_INTERVAL;
        if self.discovers() && !is_settled {
            self.host_copies = warpwatch_host::find_library(&self.host_root, HOST_LIBRARY);
            self.searched_at = Instant::now();
        }
        let named = self
            .named
            .iter()
            .cloned()
            .chain(self.libraries.targets.other_named_paths().map(Path::to_owned));
        let named: Vec<_> = named.collect();
        // Opening each file and comparing its page cache would be most of an idle agent's work.
        let stamps = self.host_copies.iter().chain(&named).map(|path| PathStamp::of(path));
        let stamps: Vec<_> = stamps.collect();
        if !stamps.is_empty() && stamps == self.attached_stamps && self.permanent_failure.is_none()
        {
            return;
        }
        self.attached_stamps = stamps;
        for library in &mut self.libraries.attached {
            library.keep_attached = KeepAttached::WhileUsed;
        }
        self.permanent_failure = None;
        for path in [self.host_copies.clone(), named.clone()].concat() {
            // Beside the real driver, a host may have a 32-bit one under the same name.
            if let Err(why) = self.attach_path(&path)
                && (named.contains(&path) || why.reason != reason::UNUSABLE)
            {
                self.permanent_failure.get_or_insert(why);
            }
            progress();
        }
    }

    fn attach_path(&mut self, path: &Path) -> Result<(), SourceStatus> {
        let bytes = path.as_os_str().as_bytes();
        let file = open_regular(path).map_err(|error| {
            if is_denial(&error) {
                return explain_denial(&text::label(bytes), Mount::of(path));
            }
            SourceStatus::failed(
                "library_not_found",
                format!("cannot open {}: {error}", text::label(bytes)),
            )
            .waiting_for("it")
        })?;
        self.libraries.trace(file, bytes, KeepAttached::Always, None).map(drop)
    }

    /// Notes the process as a user of each wanted library that it has mapped, attaching if needed.
    fn examine(&mut self, pid: i32, progress: &dyn Fn()) {
        if self.try_examine(pid, progress) == Err(ReadBlocked) {
            self.stuck_pids.insert(pid);
            progress();
        }
    }

    fn try_examine(&mut self, pid: i32, progress: &dyn Fn()) -> Result<(), ReadBlocked> {
        let discovers = self.discovers();
        let has_wanted_name = self.libraries.targets.name_filter();
        let may_attach = move |path: &[u8]| discovers && has_wanted_name(path);
        let attached_inodes: Vec<_> =
            self.libraries.attached.iter().map(|library| library.version.inode).collect();
        let is_wanted =
            move |inode, path: &[u8]| may_attach(path) || attached_inodes.contains(&inode);
        let mappings =
            warpwatch_host::executable_mappings(pid, is_wanted)?.unwrap_or_else(|error| {
                if is_denial(&error.into()) {
                    let what = format!("the mappings of process {pid}");
                    self.note_denial(pid, explain_denial(&what, Mount::Other));
                }
                Vec::new()
            });
        if mappings.is_empty() {
            return Ok(());
        }
        // This is read before the files are opened, so that a process cannot hide its user by ending.
        let uid = warpwatch_host::real_user_of(pid);
        let maps_driver = mappings.iter().any(|mapping| is_driver(&mapping.path));
        for mapping in mappings {
            // A file without a wanted name may have only its inode number in common with a library.
            let file = if may_attach(&mapping.path) {
                self.open_mapped(&mapping)?
            } else {
                let file = mapping.with_link(open_regular)?.ok();
                file.filter(|file| self.libraries.find(file).is_some())
            };
            let Some(file) = file else { continue };
            self.trace_mapped(file, mapping, uid);
            progress();
        }
        if discovers && maps_driver {
            self.search_for_nccl(pid);
        }
        Ok(())
    }

    fn trace_mapped(&mut self, file: File, mapping: Mapping, uid: Option<u32>) {
        let pid = mapping.pid();
        let inode = FileVersion::of(&file).map_or(0, |version| version.inode);
        match self.libraries.trace(file, &mapping.path, KeepAttached::WhileUsed, uid) {
            Ok(library) => {
                library.add_user(LibraryUser { mapping, inode });
                let has_ranges = library.ranges.is_some();
                if library.switched.is_some()
                    && let Some(manager) = &self.libraries.manager
                {
                    manager.note_mapper(pid.cast_unsigned());
                }
                if has_ranges {
                    self.libraries.ranges.note_mapper(pid.cast_unsigned());
                }
            }
            // Anyone can map a file with that name, which is no fault of the agent's.
            Err(why) if why.reason == reason::UNUSABLE => {}
            Err(why) => {
                self.scan_due |= why.reason == reason::BUSY;
                self.discovered_failure
                    .get_or_insert(SourceStatus { state: SourceState::Degraded, ..why });
            }
        }
    }

    fn search_for_nccl(&mut self, pid: i32) {
        if self.nccl_search.is_none() {
            let started = NcclSearch::start(self.libraries.targets.name_filter());
            self.nccl_search = started
                .inspect_err(|error| log::warn!("cannot search files for NCCL: {error}"))
                .ok();
        }
        if let Some(search) = &self.nccl_search {
            search.add_process(pid);
        }
    }

    /// Notes a lack of permission. Any other error means that the process has gone.
    fn open_mapped(&mut self, mapping: &Mapping) -> Result<Option<File>, ReadBlocked> {
        let open = |link: &Path| {
            open_regular(link).map_err(|error| is_denial(&error).then(|| Mount::of(link)))
        };
        let opened = mapping.with_link(open)?;
        if let Err(Some(mount)) = opened {
            let what = format!("{} of process {}", text::label(&mapping.path), mapping.pid());
            self.note_denial(mapping.pid(), explain_denial(&what, mount));
        }
        Ok(opened.ok())
    }

    fn note_denial(&mut self, pid: i32, why: SourceStatus) {
        self.denial.get_or_insert((pid, SourceStatus { state: SourceState::Degraded, ..why }));
    }

    pub fn status(&self) -> SourceStatus {
        if !self.discovers() {
            return SourceStatus::disabled("libraries_named", "--libcuda names the files to trace");
        }
        let has_lasted =
            self.stuck_since.is_some_and(|since| since.elapsed() >= warpwatch_host::STUCK_AFTER);
        if has_lasted && let Some(pid) = self.stuck_pids.first() {
            let detail = format!(
                "reading the mappings of process {pid} hangs, so its libraries may not be traced"
            );
            return SourceStatus::degraded("process_stuck", detail)
                .waiting_for("it to recover or end");
        }
        let denial = self.denial.as_ref().map(|(_, why)| why);
        let failure = self.events_failure.as_ref().or(self.discovered_failure.as_ref());
        let failure = failure.or(denial).cloned();
        failure.unwrap_or_else(|| SourceStatus::healthy("watching for processes that load libcuda"))
    }
}
