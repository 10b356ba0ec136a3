//! Brings the links on every copy of libtorch in line with the scope and the engine's plan.

use std::fs::File;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use warpwatch_host::Tenants;
use warpwatch_model::scope::TraceScope;
use warpwatch_model::source::SourceStatus;
use warpwatch_model::steps::{RangeCoverage, RangePlan};
use warpwatch_model::text;

use super::library::{RangeLibrary, RangeUsers};
use super::sites::{RangeSites, is_libtorch};
use crate::links::Linker;
use crate::switching::{self, LibraryId, MAX_LINKED, ProcessList, Remover};

const CLEARING_INTERVAL: Duration = Duration::from_secs(1);
/// With this many links waiting to be removed, no further process gets one.
const MAX_REMOVAL_BACKLOG: usize = 1024;

pub struct RangeLinks {
    scope: TraceScope,
    tenants: Arc<Tenants>,
    linker: Arc<Mutex<Linker>>,
    /// Its thread is started for the first library.
    remover: Option<Remover>,
    libraries: Vec<RangeLibrary>,
    libraries_added: u64,
    users: ProcessList,
    plan: RangePlan,
    pub has_new_mappers: bool,
    /// The plan's number of forks when inherited breakpoints were last cleared, and that time.
    cleared: (u64, Instant),
    failure: Option<String>,
}

impl RangeLinks {
    pub fn new(scope: TraceScope, tenants: Arc<Tenants>, linker: Arc<Mutex<Linker>>) -> Self {
        Self {
            scope,
            tenants,
            linker,
            remover: None,
            libraries: Vec::new(),
            libraries_added: 0,
            users: ProcessList::default(),
            plan: RangePlan::default(),
            has_new_mappers: false,
            cleared: (0, Instant::now()),
            failure: None,
        }
    }

    pub fn add_library(
        &mut self,
        file: &File,
        inode: u64,
        path: &[u8],
        sites: RangeSites,
    ) -> Result<LibraryId> {
        if self.remover.is_none() {
            self.remover = Some(Remover::start(self.linker.clone())?);
        }
        self.libraries_added += 1;
        let (id, name) = (LibraryId(self.libraries_added), text::label(path));
        if let Some(limitation) = &sites.limitation {
            log::warn!("{name} {limitation}");
        }
        self.libraries.push(RangeLibrary::new(id, inode, name, file.try_clone()?, sites));
        self.users.forget_searches();
        // A process that the scope leaves out must not trap even for a moment.
        if self.scope.has_rules() {
            warpwatch_host::users_of(inode).iter().for_each(|user| self.note_mapper(user.pid));
        }
        self.update(self.plan.clone());
        Ok(id)
    }

    /// Returns the slow part of the work, which ends when the last of the library's links is gone.
    pub fn remove_library(&mut self, id: LibraryId) -> impl FnOnce() + Send + use<> {
        self.users.0.values_mut().for_each(|user| user.libraries.retain(|used| *used != id));
        let index = self.libraries.iter().position(|library| library.id == id);
        switching::removal_of(index.map(|index| self.libraries.remove(index).into_links()))
    }

    pub fn set_scope(&mut self, scope: TraceScope) {
        self.scope = scope;
        let inodes: Vec<_> = self.libraries.iter().map(|library| library.inode).collect();
        for user in inodes.into_iter().flat_map(warpwatch_host::users_of) {
            self.note_mapper(user.pid);
        }
    }

    pub fn note_mapper(&mut self, pid: u32) {
        if let Some(info) = warpwatch_host::read_process(pid, &self.tenants) {
            self.users.add_mapper(&info, &self.scope);
            self.has_new_mappers = true;
        }
    }

    pub fn update(&mut self, plan: RangePlan) {
        (self.plan, self.has_new_mappers, self.failure) = (plan, false, None);
        let Some(remover) = self.remover.clone() else { return };
        self.update_users();
        let is_clearing_due =
            self.cleared.0 != self.plan.forks && self.cleared.1.elapsed() >= CLEARING_INTERVAL;
        if is_clearing_due {
            self.cleared = (self.plan.forks, Instant::now());
        }
        for library in &mut self.libraries {
            let mut needs = RangeUsers::default();
            for (id, user) in &self.users.0 {
                // A link follows its process's first thread, which an exec from any other thread ends.
                if user.has_new_program {
                    library.remove_links_of(id.pid, &remover);
                }
                // A process whose mappings cannot be read may be using any copy.
                let may_use_any = user.libraries.is_empty() && self.plan.over_budget.contains(id);
                if !user.libraries.contains(&library.id) && !may_use_any {
                    continue;
                }
                needs.all.insert(id.pid);
                let may_attach =
                    remover.backlog() < MAX_REMOVAL_BACKLOG || library.has_link_for(id.pid);
                if user.exemption.is_excluded || self.plan.over_budget.contains(id) {
                    needs.has_exempt = true;
                } else if user.has_room && may_attach {
                    needs.linkable.insert(id.pid);
                }
            }
            match library.update(&needs, &self.linker, &remover) {
                Ok(failed) => {
                    let users = self.users.0.iter_mut().filter(|(id, _)| failed.contains(&id.pid));
                    users.for_each(|(_, user)| user.failed_at = Some(Instant::now()));
                }
                Err(error) => {
                    self.failure = Some(format!("cannot attach to {}: {error:#}", library.name))
                }
            }
            if is_clearing_due {
                library.clear_inherited_breakpoints(&self.linker, &remover);
            }
        }
        self.users.0.values_mut().for_each(|user| user.has_new_program = false);
    }

    fn update_users(&mut self) {
        self.users.set_gpu_processes(&self.plan.users);
        self.users.read(&self.tenants, &self.scope);
        let files: Vec<_> =
            self.libraries.iter().map(|one| (one.id, one.inode, &one.file.file)).collect();
        let all: Vec<_> = files.iter().map(|(id, ..)| *id).collect();
        self.users.find_libraries(&all, |pid| switching::libraries_of(pid, &files, is_libtorch));
        // Nothing shows a process's first range but these links, so none loses them for being idle.
        self.users.share_out_room_with_idle(MAX_LINKED);
    }

    pub fn coverage(&self) -> RangeCoverage {
        let is_unlinked = |id| {
            // A process that has ended has lost its links, and missed nothing by that.
            let Some(user) = self.users.0.get(id).filter(|user| user.is_readable()) else {
                return false;
            };
            let may_use = |id| user.libraries.is_empty() || user.libraries.contains(&id);
            let mut used = self.libraries.iter().filter(|one| may_use(one.id));
            !self.plan.over_budget.contains(id) && !used.any(|one| one.has_link_for(id.pid))
        };
        let linked = self.libraries.iter().map(RangeLibrary::linked_processes);
        RangeCoverage {
            unlinked: self.plan.users.iter().filter(|id| is_unlinked(*id)).copied().collect(),
            linked_processes: linked.max().unwrap_or(0),
        }
    }

    /// Anyone can map a stripped copy or mark too many ranges, so neither makes the source degraded.
    pub fn status(&self) -> SourceStatus {
        if let Some(failure) = &self.failure {
            return SourceStatus::degraded("attach_failed", failure);
        }
        let limitation = self.libraries.iter().find_map(|library| {
            Some(format!("{} {}", library.name, library.sites.limitation.as_ref()?))
        });
        let usable =
            self.libraries.iter().filter(|library| !library.sites.points.is_empty()).count();
        let over_budget = self.plan.over_budget.first().map(|first| {
            let (pid, others) = (first.pid, self.plan.over_budget.len() - 1);
            let others = if others > 0 { format!(" and {others} more") } else { String::new() };
            format!(
                "process {pid}{others} went over --range-budget, so these probes are off there \
                 for now"
            )
        });
        match (usable, limitation) {
            (0, Some(limitation)) => SourceStatus::unsupported("no_symbols", limitation),
            (0, None) => SourceStatus::healthy("no copy of PyTorch is traced now"),
            (_, limitation) => {
                let copies = if usable == 1 { "copy" } else { "copies" };
                let traced = format!("following training steps in {usable} {copies} of PyTorch");
                let parts: Vec<_> =
                    [traced].into_iter().chain(limitation).chain(over_budget).collect();
                SourceStatus::healthy(parts.join("; "))
            }
        }
    }
}
