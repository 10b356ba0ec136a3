//! The links on one copy of libtorch. One serves all processes until some process must go without
//! it. Each of the others then gets its own, and the shared one is removed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use warpwatch_runtime::sys;

use super::sites::RangeSites;
use crate::links::{Link, Linker};
use crate::switching::{LibraryId, Remover, SharedFile, Urgency};

/// The link is shared again only this long after the last process that had to go without it.
const SHARE_AFTER: Duration = Duration::from_secs(10);

/// What the processes that have a library mapped need.
#[derive(Default)]
pub struct RangeUsers {
    pub all: BTreeSet<u32>,
    /// Those that get a link of their own, if none can be shared.
    pub linkable: BTreeSet<u32>,
    /// Whether any must go without the probes.
    pub has_exempt: bool,
}

pub struct RangeLibrary {
    pub id: LibraryId,
    pub inode: u64,
    pub name: String,
    pub file: Arc<SharedFile>,
    pub sites: RangeSites,
    /// The key is `None` for the shared links.
    links: BTreeMap<Option<NonZeroU32>, Vec<Link>>,
    exempted_at: Option<Instant>,
    generation: u16,
}

impl RangeLibrary {
    pub fn new(id: LibraryId, inode: u64, name: String, file: File, sites: RangeSites) -> Self {
        let (file, links) = (Arc::new(SharedFile::new(file)), BTreeMap::new());
        Self { id, inode, name, file, sites, links, exempted_at: None, generation: 0 }
    }

    pub fn is_shared(&self) -> bool {
        self.links.contains_key(&None)
    }

    pub fn has_link_for(&self, pid: u32) -> bool {
        self.is_shared() || self.links.contains_key(&NonZeroU32::new(pid))
    }

    pub fn linked_processes(&self) -> usize {
        self.links.keys().flatten().count()
    }

    /// Attaches the missing links, and then removes the others, so that no range is missed. Returns
    /// the processes whose own links failed. Nothing changes while a user holds its mmap lock.
    pub fn update(
        &mut self,
        users: &RangeUsers,
        linker: &Mutex<Linker>,
        remover: &Remover,
    ) -> Result<Vec<u32>> {
        if users.has_exempt {
            self.exempted_at = Some(Instant::now());
        }
        self.exempted_at.take_if(|at| at.elapsed() >= SHARE_AFTER);
        let wanted: BTreeSet<_> = match self.exempted_at {
            _ if self.sites.points.is_empty() => BTreeSet::new(),
            None => [None].into(),
            Some(_) => {
                users.linkable.iter().filter_map(|pid| NonZeroU32::new(*pid)).map(Some).collect()
            }
        };
        self.file.set_users(users.all.iter().map(|pid| pid.cast_signed()).collect());
        let mut failed = Vec::new();
        if wanted.iter().eq(self.links.keys()) || !self.file.may_change_links() {
            return Ok(failed);
        }
        self.generation = self.generation.wrapping_add(1);
        for pid in &wanted {
            if self.links.contains_key(pid) {
                continue;
            }
            match (self.attach(*pid, linker), pid) {
                (Ok(links), _) => drop(self.links.insert(*pid, links)),
                (Err(error), None) => return Err(error),
                (Err(_), Some(pid)) => failed.push(pid.get()),
            }
        }
        for (pid, links) in self.links.extract_if(.., |pid, _| !wanted.contains(pid)) {
            let is_live = pid.is_none_or(|pid| users.all.contains(&pid.get()));
            remover.remove(links, &self.file, if is_live { Urgency::Now } else { Urgency::Later });
        }
        Ok(failed)
    }

    fn attach(&self, pid: Option<NonZeroU32>, linker: &Mutex<Linker>) -> Result<Vec<Link>> {
        let links =
            sys::lock(linker).attach(&self.file.file, &self.sites.points, pid, self.generation);
        Ok(std::mem::take(&mut links?.0))
    }

    pub fn remove_links_of(&mut self, pid: u32, remover: &Remover) {
        let links = NonZeroU32::new(pid).and_then(|pid| self.links.remove(&Some(pid)));
        remover.remove(links.unwrap_or_default(), &self.file, Urgency::Now);
    }

    /// When any link is removed, the kernel takes its breakpoints out of every process that no other
    /// link wants them in. That is the only way to spare a child that has inherited its parent's.
    pub fn clear_inherited_breakpoints(&self, linker: &Mutex<Linker>, remover: &Remover) {
        if self.linked_processes() > 0
            && self.file.may_change_links()
            && let Ok(links) = self.attach(NonZeroU32::new(std::process::id()), linker)
        {
            remover.remove(links, &self.file, Urgency::Now);
        }
    }

    pub fn into_links(self) -> (Vec<Link>, Arc<SharedFile>) {
        (self.links.into_values().flatten().collect(), self.file)
    }
}
