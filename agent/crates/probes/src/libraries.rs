//! The library files that have probes on them: one attachment for each, however it is reached.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::os::unix::ffi::OsStrExt as _;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use strum::VariantArray as _;
use warpwatch_host::Mapping;
use warpwatch_model::probes::{ProbeChange, SkipReason};
use warpwatch_model::source::SourceStatus;
use warpwatch_model::text;
use warpwatch_runtime::sys;

use crate::explain::explain;
use crate::library_file::HeldFile;
use crate::links::{AttachPoint, Linker, Links};
use crate::raw;
use crate::same_file::{Stamp, is_same_file};
use crate::targets::{self, Targets};

/// Copies of libcuda, and as many other files, that processes brought with them. The host's own
/// and named ones are always attached.
const MAX_DISCOVERED: usize = 64;
/// Any one is enough to keep a library; a scan finds more when these have gone.
const MAX_USERS: usize = 16;
const MAX_REFUSALS: usize = 1024;
const RETRY_AFTER: Duration = Duration::from_secs(30);

const LIMIT_REACHED: &str = "library_limit";
pub const UNUSABLE: &str = "library_unusable";
/// It will be tried again soon.
pub const BUSY: &str = "library_busy";

pub struct Library {
    held: HeldFile,
    pub stamp: Stamp,
    path: Vec<u8>,
    points: Vec<AttachPoint>,
    links: Links,
    /// Only during a profile, and without session probes.
    returns: Option<Links>,
    /// The host's own or a named file, which stays attached with no users.
    pub pinned: bool,
    is_driver: bool,
    users: Vec<(Mapping, u64)>,
    used_at: Instant,
}

impl Library {
    pub fn add_user(&mut self, mapping: Mapping, inode: u64) {
        self.used_at = Instant::now();
        if self.users.len() < MAX_USERS && !self.users.iter().any(|(known, _)| *known == mapping) {
            self.users.push((mapping, inode));
        }
    }

    /// For how long no known user has had it mapped.
    pub fn unused_for(&mut self) -> Duration {
        while self.users.pop_if(|(mapping, inode)| !mapping.is_still_of(*inode)).is_some() {}
        if self.pinned || !self.users.is_empty() {
            self.used_at = Instant::now();
        }
        self.used_at.elapsed()
    }

    /// Whether its probes are, or are about to be, in the wrong places.
    fn is_changing(&mut self, targets: &Targets) -> bool {
        if self.held.has_waiting_writer() {
            return true;
        }
        let Some(stamp) = Stamp::of(&self.held.file).filter(|stamp| *stamp != self.stamp) else {
            return false;
        };
        self.stamp = stamp;
        !targets
            .attach_points(&self.held.file, &self.path)
            .is_ok_and(|points| points == self.points)
    }
}

pub struct Libraries {
    pub targets: Targets,
    pub attached: Vec<Library>,
    /// Detaching takes seconds with classic links, so each has a thread of its own.
    detaching: Vec<(Arc<File>, JoinHandle<()>)>,
    /// Why a file could not be traced, so that it is not parsed and logged again and again.
    refusals: HashMap<Stamp, (Instant, SourceStatus)>,
    pub skipped: BTreeMap<SkipReason, u64>,
    /// The inode of each libcuda that has just got or lost its probes.
    pub interrupted: Vec<(u64, ProbeChange)>,
    /// While a profile wants return probes, whether every library took them.
    has_returns: Option<bool>,
}

impl Libraries {
    pub fn new(targets: Targets) -> Self {
        Self {
            targets,
            attached: Vec::new(),
            detaching: Vec::new(),
            refusals: HashMap::new(),
            skipped: SkipReason::VARIANTS.iter().map(|reason| (*reason, 0)).collect(),
            interrupted: Vec::new(),
            has_returns: None,
        }
    }

    pub fn find(&self, file: &File) -> Option<usize> {
        self.attached.iter().position(|known| is_same_file(&known.held.file, file))
    }

    /// Attaches to a file, unless that is done already.
    pub fn trace(
        &mut self,
        linker: &mut Linker,
        file: File,
        path: &[u8],
        pinned: bool,
    ) -> Result<&mut Library, SourceStatus> {
        if let Some(index) = self.find(&file) {
            self.attached[index].pinned |= pinned;
            return Ok(&mut self.attached[index]);
        }
        let name = text::label(path);
        let cannot = |reason, cause: &str| {
            SourceStatus::failed(reason, format!("cannot trace {name}: {cause}"))
        };
        let stamp = Stamp::of(&file).ok_or_else(|| cannot(UNUSABLE, "it cannot be read"))?;
        if let Some((_, why)) =
            self.refusals.get(&stamp).filter(|(at, _)| at.elapsed() < RETRY_AFTER)
        {
            return Err(why.clone());
        }
        // Old and new probes on one file would count each call twice.
        if self
            .detaching
            .iter()
            .any(|(old, thread)| !thread.is_finished() && is_same_file(old, &file))
        {
            return Err(cannot(BUSY, "its last probes are still being removed"));
        }
        let is_driver = targets::is_driver;
        let alike = self
            .attached
            .iter()
            .filter(|other| !other.pinned && is_driver(&other.path) == is_driver(path));
        // Otherwise a tenant could make copies faster than classic links can be removed.
        let detaching = self.detaching.iter().filter(|(_, thread)| !thread.is_finished()).count();
        if !pinned && detaching >= MAX_DISCOVERED {
            return Err(cannot(BUSY, "the probes of too many others are still being removed"));
        }
        if !pinned && alike.count() >= MAX_DISCOVERED {
            return Err(self.refuse(
                stamp,
                SkipReason::LibraryLimit,
                cannot(LIMIT_REACHED, "too many others are traced"),
            ));
        }

        let held = HeldFile::new(file).ok_or_else(|| cannot(BUSY, "it is open for writing"))?;
        let points = self.targets.attach_points(&held.file, path);
        let points = points.map_err(|error| {
            self.refuse(stamp, SkipReason::LibraryUnusable, cannot(UNUSABLE, &format!("{error:#}")))
        })?;
        let began = sys::monotonic_now();
        let wants_returns = self.has_returns == Some(true);
        let returns = wants_returns.then(|| linker.attach_returns(&held.file, &points)).transpose();
        let links =
            returns.and_then(|returns| Ok((returns, linker.attach(&held.file, &points, None)?)));
        let (returns, links) = links.map_err(|error| {
            let why = explain(
                &error.context(format!("cannot trace {name}")),
                warpwatch_host::perf_event_paranoid(),
            );
            self.refuse(stamp, SkipReason::AttachFailed, why)
        })?;
        let is_driver = is_driver(path)
            || (pinned && self.targets.named_paths().all(|own| own.as_os_str().as_bytes() != path));
        self.interrupted.extend(
            is_driver.then_some((stamp.inode, ProbeChange { at: began, has_probes_now: true })),
        );
        log::info!("tracing {} functions in {name}", points.len());
        let (path, users, used_at) = (path.to_vec(), Vec::new(), Instant::now());
        Ok(self.attached.push_mut(Library {
            held,
            stamp,
            path,
            points,
            links,
            returns,
            pinned,
            is_driver,
            users,
            used_at,
        }))
    }

    /// Returns whether every library has them.
    pub fn add_returns(&mut self, linker: &mut Linker) -> bool {
        *self.has_returns.get_or_insert_with(|| {
            self.attached.iter_mut().all(|library| {
                let links = linker.attach_returns(&library.held.file, &library.points);
                let warn = |error: &_| log::warn!("a profile goes without results: {error:#}");
                library.returns = links.inspect_err(warn).ok();
                library.returns.is_some()
            })
        })
    }

    pub fn remove_returns(&mut self) {
        self.has_returns = None;
        for library in &mut self.attached {
            let Some(returns) = library.returns.take() else { continue };
            let thread = std::thread::Builder::new().name("detach".into()).spawn(|| drop(returns));
            self.detaching
                .extend(library.held.file.try_clone().ok().map(Arc::new).zip(thread.ok()));
        }
    }

    fn refuse(&mut self, stamp: Stamp, reason: SkipReason, why: SourceStatus) -> SourceStatus {
        *self.skipped.entry(reason).or_default() += 1;
        if self.refusals.len() >= MAX_REFUSALS {
            self.refusals.clear();
        }
        if self.refusals.insert(stamp, (Instant::now(), why.clone())).is_none() {
            log::warn!("{}", why.message());
        }
        why
    }

    /// Returns whether any library was released.
    pub fn release_changing(&mut self) -> bool {
        let mut drivers = Vec::new();
        let any = self.release("it is being written to", |library, targets| {
            let is_changing = library.is_changing(targets);
            drivers.extend((is_changing && library.is_driver).then_some(library.stamp.inode));
            is_changing
        });
        let gap = ProbeChange { at: sys::monotonic_now(), has_probes_now: false };
        self.interrupted.extend(drivers.into_iter().map(|inode| (inode, gap)));
        any
    }

    /// Returns whether any library was released.
    pub fn release(
        &mut self,
        why: &str,
        mut is_due: impl FnMut(&mut Library, &Targets) -> bool,
    ) -> bool {
        self.detaching.retain(|(_, thread)| !thread.is_finished());
        let mut any = false;
        for Library { held, path, links, returns, .. } in
            self.attached.extract_if(.., |library| is_due(library, &self.targets))
        {
            log::info!("releasing {}: {why}", text::label(&path));
            let file = Arc::new(held.file);
            let leased = file.clone();
            let detach = move || {
                drop((links, returns));
                raw::give_up_lease(&leased);
            };
            // If no thread can be had, the links are dropped here instead.
            let thread = std::thread::Builder::new().name("detach".into()).spawn(detach);
            self.detaching.extend(thread.ok().map(|thread| (file, thread)));
            any = true;
        }
        if any {
            self.refusals.retain(|_, (_, why)| why.reason != LIMIT_REACHED);
        }
        any
    }

    /// Detaches from all at once, so that the waits for the kernel overlap.
    pub fn release_all(mut self) {
        self.release("the agent is stopping or pausing", |_, _| true);
        for (_, thread) in self.detaching {
            let _ = thread.join();
        }
    }
}
