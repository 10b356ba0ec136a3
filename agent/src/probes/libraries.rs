//! The library files that have probes on them: one attachment for each, however it is reached.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use agent_common::cookie::Cookie;
use anyhow::{Result, ensure};
use rustix::fs::{Mode, OFlags, inotify};

use super::explain::explain;
use super::links::{Linker, Links};
use super::same_file::{Stamp, is_same_file};
use super::{Attachments, elf};
use crate::host::{self, Mapping};
use crate::source::Status;
use crate::sys;

/// Files that processes brought with them. The host's own and named ones are always attached.
const MAX_DISCOVERED: usize = 64;
/// Any one is enough to keep a library; a scan finds more when these have gone.
const MAX_USERS: usize = 16;
const MAX_REFUSALS: usize = 1024;
const RETRY_AFTER: Duration = Duration::from_secs(30);

const LIMIT_REACHED: &str = "library_limit";
pub const UNUSABLE: &str = "library_unusable";
const ATTACH_FAILED: &str = "attach_failed";

pub struct Library {
    file: File,
    pub stamp: Stamp,
    name: String,
    links: Links,
    watch: Option<i32>,
    /// The host's own or a named file, which stays attached with no users.
    pub pinned: bool,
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
}

pub struct Libraries {
    linker: Linker,
    return_probes: bool,
    pub attached: Vec<Library>,
    /// Detaching takes seconds with classic links, so each has a thread of its own.
    detaching: Vec<(File, JoinHandle<()>)>,
    /// Why a file could not be traced, so that it is not parsed and logged again and again.
    refusals: HashMap<Stamp, (Instant, Status)>,
    skipped: BTreeMap<&'static str, u64>,
    /// Becomes readable when an attached file is written to.
    writes: Option<OwnedFd>,
}

/// Opens a path only if it is a regular file: opening a device or a FIFO can block, or worse.
pub fn open_regular(path: &Path) -> Result<File> {
    let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let handle = File::from(handle.map_err(std::io::Error::from)?);
    ensure!(handle.metadata()?.is_file(), "it is not a regular file");
    // Without this flag, a lease that the file's owner holds would make the open wait.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let file = rustix::fs::open(sys::descriptor_path(&handle), flags, Mode::empty());
    Ok(file.map_err(std::io::Error::from)?.into())
}

impl Libraries {
    pub fn new(linker: Linker, return_probes: bool) -> Self {
        Self {
            linker,
            return_probes,
            attached: Vec::new(),
            detaching: Vec::new(),
            refusals: HashMap::new(),
            skipped: [LIMIT_REACHED, UNUSABLE, ATTACH_FAILED].map(|reason| (reason, 0)).into(),
            writes: inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)
                .ok(),
        }
    }

    pub fn write_alarm(&self) -> Option<BorrowedFd<'_>> {
        self.writes.as_ref().map(AsFd::as_fd)
    }

    pub fn find(&self, file: &File) -> Option<usize> {
        self.attached.iter().position(|known| is_same_file(&known.file, file))
    }

    /// Attaches to a file, unless that is done already.
    pub fn trace(&mut self, file: File, name: &str, pinned: bool) -> Result<&mut Library, Status> {
        if let Some(index) = self.find(&file) {
            self.attached[index].pinned |= pinned;
            return Ok(&mut self.attached[index]);
        }
        let stamp = Stamp::of(&file)
            .ok_or_else(|| Status::failed(UNUSABLE, format!("cannot read {name}")))?;
        if let Some((_, why)) =
            self.refusals.get(&stamp).filter(|(at, _)| at.elapsed() < RETRY_AFTER)
        {
            return Err(why.clone());
        }
        let links = self
            .attach(&file, name, pinned)
            .map_err(|(reason, why)| self.refuse(stamp, reason, why))?;
        let path = sys::descriptor_path(&file);
        let watch = self
            .writes
            .as_ref()
            .and_then(|writes| inotify::add_watch(writes, path, inotify::WatchFlags::MODIFY).ok());
        let name = name.to_owned();
        Ok(self.attached.push_mut(Library {
            file,
            stamp,
            name,
            links,
            watch,
            pinned,
            users: Vec::new(),
            used_at: Instant::now(),
        }))
    }

    fn attach(
        &mut self,
        file: &File,
        name: &str,
        pinned: bool,
    ) -> Result<Links, (&'static str, Status)> {
        let refusal = |reason, cause: String| {
            (reason, Status::failed(reason, format!("cannot trace {name}: {cause}")))
        };
        if !pinned
            && self.attached.iter().filter(|library| !library.pinned).count() >= MAX_DISCOVERED
        {
            return Err(refusal(
                LIMIT_REACHED,
                format!("{MAX_DISCOVERED} other copies are traced already"),
            ));
        }
        let mut points =
            elf::attach_points(file).map_err(|error| refusal(UNUSABLE, format!("{error:#}")))?;
        if self.return_probes {
            points.iter_mut().for_each(|point| point.cookie.flags |= Cookie::AWAITS_RETURN);
        }
        // Old and new probes on one file would count each call twice.
        for (_, thread) in self.detaching.extract_if(.., |(old, _)| is_same_file(old, file)) {
            let _ = thread.join();
        }
        let links = self.linker.attach(file, &points, None).map_err(|error| {
            let error = error.context(format!("cannot trace {name}"));
            (ATTACH_FAILED, explain(&error, host::perf_event_paranoid()))
        })?;
        log::info!("tracing {} functions in {name}", points.len());
        Ok(links)
    }

    fn refuse(&mut self, stamp: Stamp, reason: &'static str, why: Status) -> Status {
        *self.skipped.entry(reason).or_default() += 1;
        if self.refusals.len() >= MAX_REFUSALS {
            self.refusals.clear();
        }
        if self.refusals.insert(stamp, (Instant::now(), why.clone())).is_none() {
            log::warn!("{}", why.detail);
        }
        why
    }

    /// Detaches from files that were written to, since a breakpoint at an old offset could land
    /// inside a new instruction. Returns whether there were any.
    pub fn release_changed(&mut self) -> bool {
        while self
            .writes
            .as_ref()
            .is_some_and(|writes| rustix::io::read(writes, &mut [0; 1024]).is_ok())
        {}
        self.release("it was written to", |library| Stamp::of(&library.file) != Some(library.stamp))
    }

    /// Returns whether any library was released.
    pub fn release(&mut self, why: &str, is_due: impl FnMut(&mut Library) -> bool) -> bool {
        self.detaching.retain(|(_, thread)| !thread.is_finished());
        let mut any = false;
        for Library { file, name, links, watch, .. } in self.attached.extract_if(.., is_due) {
            log::info!("releasing {name}: {why}");
            if let Some((writes, watch)) = self.writes.as_ref().zip(watch) {
                let _ = inotify::remove_watch(writes, watch);
            }
            // If no thread can be had, the links are dropped here instead.
            let thread =
                std::thread::Builder::new().name("detach".into()).spawn(move || drop(links));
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
        self.release("the agent is stopping", |_| true);
        for (_, thread) in self.detaching {
            let _ = thread.join();
        }
    }

    pub fn summary(&self) -> Attachments {
        Attachments {
            links: self.linker.kind(),
            results: if self.return_probes { "all" } else { "off" },
            libraries: self.attached.len() as u64,
            skipped: self.skipped.clone(),
        }
    }
}
