//! One library file that has probes on it, and the processes that are known to use it.

use std::time::{Duration, Instant};

use warpwatch_host::{Mapping, ReadBlocked};

use crate::function::TracedFunction;
use crate::library_file::LeasedFile;
use crate::links::Links;
use crate::ranges::sites::RangeSites;
use crate::same_file::FileVersion;
use crate::switching::LibraryId;
use crate::targets::Targets;

/// One user is enough to keep a library attached, and a scan finds more when these have gone.
const MAX_USERS: usize = 16;

/// How long a library keeps its probes.
#[derive(Clone, Copy, PartialEq)]
pub enum KeepAttached {
    /// The host's own and named files stay attached even with no users.
    Always,
    /// A file that was found through a process is released after its last user has gone.
    WhileUsed,
}

/// A process's mapping of the library.
pub struct LibraryUser {
    pub mapping: Mapping,
    /// The inode number that the mapping led to. It can differ from one overlay mount to another.
    pub inode: u64,
}

impl LibraryUser {
    /// A stuck process cannot be checked, and so still counts as a user.
    fn has_gone(&self) -> bool {
        match self.mapping.current_inode() {
            Ok(inode) => inode != Some(self.inode),
            Err(ReadBlocked) => false,
        }
    }
}

pub struct AttachedLibrary {
    pub leased: LeasedFile,
    pub version: FileVersion,
    /// The path under which the file was first found.
    pub path: Vec<u8>,
    pub functions: Vec<TracedFunction>,
    /// The links that every user has, for as long as the library is traced.
    pub links: Links,
    /// This is set if it has links that not every process may have.
    pub switched: Option<LibraryId>,
    /// This is set if it is a copy of libtorch.
    pub ranges: Option<(LibraryId, RangeSites)>,
    pub keep_attached: KeepAttached,
    /// The user of the process that it was first found in. It counts against that user's share.
    pub first_mapper_uid: Option<u32>,
    /// Whether it is a libcuda, and not a compiler or the library of a custom metric.
    pub is_driver: bool,
    pub users: Vec<LibraryUser>,
    pub used_at: Instant,
}

impl AttachedLibrary {
    pub fn has_nccl(&self) -> bool {
        self.functions.iter().any(TracedFunction::is_nccl_call)
    }

    pub fn add_user(&mut self, user: LibraryUser) {
        self.used_at = Instant::now();
        let is_known = self.users.iter().any(|known| known.mapping == user.mapping);
        if self.users.len() < MAX_USERS && !is_known {
            self.users.push(user);
        }
    }

    pub fn has_known_user(&self, pid: i32) -> bool {
        self.users.iter().any(|user| user.mapping.pid() == pid)
    }

    /// Whether it may have users for which its list had no room.
    pub fn is_user_list_full(&self) -> bool {
        self.users.len() >= MAX_USERS
    }

    /// Returns for how long no known user has had it mapped.
    pub fn unused_for(&mut self) -> Duration {
        if self.is_user_list_full() {
            self.users.retain(|user| !user.has_gone());
        }
        while self.users.pop_if(|user| user.has_gone()).is_some() {}
        if self.keep_attached == KeepAttached::Always || !self.users.is_empty() {
            self.used_at = Instant::now();
        }
        self.used_at.elapsed()
    }

    /// Whether a write to the file has moved the probed instructions, or is about to.
    pub fn is_changing(&mut self, targets: &Targets) -> bool {
        if self.leased.has_waiting_writer() {
            return true;
        }
        let version = FileVersion::of(&self.leased.file);
        let Some(version) = version.filter(|version| *version != self.version) else {
            return false;
        };
        self.version = version;
        let sites = targets.range_sites(&self.leased.file, &self.path);
        sites.as_ref() != self.ranges.as_ref().map(|(_, sites)| sites)
            || !targets
                .functions(&self.leased.file, &self.path)
                .is_ok_and(|functions| functions == self.functions)
    }
}
