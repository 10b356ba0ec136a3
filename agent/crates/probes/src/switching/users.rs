//! The processes that use the libraries with switched links, and whether the scope leaves them out.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::time::{Duration, Instant};

use warpwatch_host::{ProcessLineage, ReadBlocked, Tenants};
use warpwatch_model::process::{ProcessInfo, ProcfsId};
use warpwatch_model::scope::{Coverage, TraceScope};

use super::layout::Exemption;
use super::shared_file::LibraryId;
use crate::library_file::open_regular;
use crate::same_file::is_same_file;

/// This many processes can have links of their own. Each one slows every other's traps.
pub const MAX_LINKED: usize = 128;
/// This many are followed that have only mapped a library. Any other is found at its first call.
const MAX_USERS_WITHOUT_CALLS: usize = 1024;
/// A process can change its name and its cgroup, so it is read again this often.
pub const READ_INTERVAL: Duration = Duration::from_secs(1);
const READS_PER_PASS: usize = 256;
/// A process in which no library was found is searched again, and a failed attach is tried again.
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// Of the processes that have made no call for this long after mapping a library, only a few keep
/// their links. The others get them again at their first call.
const IDLE_AFTER: Duration = Duration::from_secs(30);
const MAX_IDLE_LINKED: usize = 8;

pub struct SwitchedProcess {
    /// Whether it has made a call, or a GPU lists it.
    pub uses_gpu: bool,
    pub exemption: Exemption,
    pub libraries: Vec<LibraryId>,
    /// Whether it is among those that get links of their own where they need any.
    pub has_room: bool,
    pub failed_at: Option<Instant>,
    /// This is `None` until its links have first been seen to.
    pub coverage: Option<Coverage>,
    /// Whether it has run exec since its links were last seen to, so that they may be dead.
    pub has_new_program: bool,
    /// The libraries with NCCL in which it has had all its probes, as of the last pass.
    pub linked_nccl: Vec<LibraryId>,
    mapped_at: Instant,
    /// This is `None` if it has gone, or is in another pid namespace.
    lineage: Option<ProcessLineage>,
    uid: Option<u32>,
    read_at: Option<Instant>,
    searched_at: Option<Instant>,
}

impl SwitchedProcess {
    fn new() -> Self {
        Self {
            uses_gpu: false,
            exemption: Exemption::default(),
            libraries: Vec::new(),
            has_room: false,
            failed_at: None,
            coverage: None,
            has_new_program: false,
            linked_nccl: Vec::new(),
            mapped_at: Instant::now(),
            lineage: None,
            uid: None,
            read_at: None,
            searched_at: None,
        }
    }

    pub fn is_fork(&self) -> bool {
        self.lineage.is_some_and(|lineage| lineage.is_fork)
    }

    pub fn is_readable(&self) -> bool {
        self.lineage.is_some()
    }

    /// A loader's workers are forks that never call the driver, and their links would slow the others.
    pub fn can_take_links(&self) -> bool {
        self.lineage.is_some_and(|lineage| lineage.has_first_thread)
            && !self.exemption.is_excluded
            && !self.libraries.is_empty()
            && (self.uses_gpu || !self.is_fork())
            && self.failed_at.is_none_or(|at| at.elapsed() >= RETRY_AFTER)
    }

    fn is_idle(&self) -> bool {
        !self.uses_gpu && self.mapped_at.elapsed() >= IDLE_AFTER
    }

    fn take_reading(&mut self, info: Option<&ProcessInfo>, scope: &TraceScope) {
        self.read_at = Some(Instant::now());
        let lineage = info.and_then(|info| warpwatch_host::lineage(info.id.pid));
        if let (Some(before), Some(now)) = (self.lineage, lineage)
            && now.has_first_thread
            && before.stack_start != now.stack_start
        {
            (self.has_new_program, self.mapped_at) = (true, Instant::now());
        }
        self.lineage = lineage;
        if let Some(info) = info {
            self.uid = info.uid;
            self.exemption.is_excluded = scope.leaves_out(info.into());
        }
    }
}

#[derive(Default)]
pub struct ProcessList(pub BTreeMap<ProcfsId, SwitchedProcess>);

impl ProcessList {
    /// Takes a process that has mapped a library, perhaps after an exec.
    pub fn add_mapper(&mut self, info: &ProcessInfo, scope: &TraceScope) {
        let without_calls = self.0.values().filter(|user| !user.uses_gpu).count();
        if without_calls < MAX_USERS_WITHOUT_CALLS || self.0.contains_key(&info.id) {
            let user = self.0.entry(info.id).or_insert_with(SwitchedProcess::new);
            user.take_reading(Some(info), scope);
            user.searched_at = None;
        }
    }

    pub fn set_gpu_processes(&mut self, processes: &BTreeSet<ProcfsId>) {
        for id in processes {
            self.0.entry(*id).or_insert_with(SwitchedProcess::new);
        }
        for (id, user) in &mut self.0 {
            let uses_gpu = processes.contains(id);
            if std::mem::replace(&mut user.uses_gpu, uses_gpu) != uses_gpu {
                user.read_at = None;
            }
        }
    }

    /// Has every process searched again, because the libraries have changed.
    pub fn forget_searches(&mut self) {
        self.0.values_mut().for_each(|user| user.searched_at = None);
    }

    /// Reads the processes that are new or due, and forgets those that have gone.
    pub fn read(&mut self, tenants: &Tenants, scope: &TraceScope) {
        let is_due =
            |user: &SwitchedProcess| user.read_at.is_none_or(|at| at.elapsed() >= READ_INTERVAL);
        let mut due: Vec<_> = self.0.iter_mut().filter(|(_, user)| is_due(user)).collect();
        due.sort_by_key(|(_, user)| user.read_at);
        for (id, user) in due.into_iter().take(READS_PER_PASS) {
            let info = warpwatch_host::read_process(id.pid, tenants).filter(|info| info.id == *id);
            user.take_reading(info.as_ref(), scope);
        }
        self.0.retain(|_, user| user.uses_gpu || user.is_readable() || user.read_at.is_none());
    }

    /// `search` lists the libraries that a process has mapped. One that cannot be read is taken to
    /// use `all` of them.
    pub fn find_libraries(
        &mut self,
        all: &[LibraryId],
        search: impl Fn(u32) -> Result<Vec<LibraryId>, ReadBlocked>,
    ) {
        for (id, user) in self.0.iter_mut().filter(|(_, user)| user.read_at.is_some()) {
            let is_due = |at: Instant| user.libraries.is_empty() && at.elapsed() >= RETRY_AFTER;
            if !user.searched_at.is_none_or(is_due) {
                continue;
            }
            match user.is_readable().then(|| search(id.pid)) {
                Some(Ok(found)) => {
                    user.libraries = found;
                    user.searched_at = Some(Instant::now());
                }
                _ if user.libraries.is_empty() => user.libraries = all.to_vec(),
                _ => {}
            }
        }
    }

    /// Shares the room for links out, and returns how many processes that use a GPU get none.
    ///
    /// Those that use a GPU come first. Among them each user's oldest process comes before anyone's
    /// second, so that no user can crowd out another.
    pub fn share_out_room(&mut self) -> usize {
        self.share_out_room_with_idle(MAX_IDLE_LINKED)
    }

    pub fn share_out_room_with_idle(&mut self, max_idle: usize) -> usize {
        self.0.values_mut().for_each(|user| user.has_room = false);
        let mut candidates: Vec<_> =
            self.0.iter_mut().filter(|(_, user)| user.can_take_links()).collect();
        candidates.sort_by_key(|(id, user)| (!user.uses_gpu, id.start_ticks));
        let mut turns = HashMap::<_, usize>::new();
        candidates.sort_by_cached_key(|(_, user)| {
            let turn = turns.entry(user.uid).or_default();
            *turn += 1;
            (!user.uses_gpu, *turn)
        });
        let mut idle = 0;
        candidates.retain(|(_, user)| {
            idle += usize::from(user.is_idle());
            idle <= max_idle || !user.is_idle()
        });
        candidates.iter_mut().take(MAX_LINKED).for_each(|(_, user)| user.has_room = true);
        candidates.iter().skip(MAX_LINKED).filter(|(_, user)| user.uses_gpu).count()
    }
}

/// Those of the libraries, each given with its inode number, that a process has mapped. An overlay
/// can show a file under another number, so a library is also known by its name.
pub fn libraries_of(
    pid: u32,
    libraries: &[(LibraryId, u64, &File)],
    has_name: fn(&[u8]) -> bool,
) -> Result<Vec<LibraryId>, ReadBlocked> {
    let inodes: Vec<_> = libraries.iter().map(|(_, inode, _)| *inode).collect();
    let is_wanted = move |inode, path: &[u8]| inodes.contains(&inode) || has_name(path);
    let mut found = Vec::new();
    for mapping in
        warpwatch_host::executable_mappings(pid.cast_signed(), is_wanted)?.unwrap_or_default()
    {
        let Ok(file) = mapping.with_link(open_regular)? else { continue };
        let library = libraries.iter().find(|(.., known)| is_same_file(known, &file));
        found.extend(library.map(|(id, ..)| *id).filter(|id| !found.contains(id)));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(pid: u32) -> ProcfsId {
        ProcfsId { pid, start_ticks: pid.into() }
    }

    fn user(uid: u32, uses_gpu: bool) -> SwitchedProcess {
        SwitchedProcess {
            uses_gpu,
            libraries: vec![LibraryId(0)],
            lineage: Some(ProcessLineage {
                is_fork: false,
                has_first_thread: true,
                stack_start: 0,
            }),
            uid: Some(uid),
            ..SwitchedProcess::new()
        }
    }

    #[test]
    fn few_processes_keep_links_that_they_have_not_used_for_long() {
        let old = |uses_gpu| SwitchedProcess {
            mapped_at: Instant::now() - IDLE_AFTER,
            ..user(1000, uses_gpu)
        };
        let mut users = ProcessList::default();
        users.0.extend((100..220).map(|pid| (id(pid), old(pid == 200))));
        users.0.extend((300..364).map(|pid| (id(pid), user(1000, false))));
        assert_eq!(users.share_out_room(), 0);
        let linked = users.0.iter().filter(|(_, user)| user.has_room).map(|(id, _)| id.pid);
        assert!(linked.eq((100..108).chain([200]).chain(300..364)));
    }

    #[test]
    fn a_user_with_many_processes_leaves_room_for_a_later_user() {
        let mut users = ProcessList::default();
        users.0.insert(id(1), user(1002, false));
        users.0.extend((100..400).map(|pid| (id(pid), user(1000, true))));
        users.0.extend((500..508).map(|pid| (id(pid), user(1001, true))));
        assert_eq!(users.share_out_room(), 308 - MAX_LINKED);
        let linked = users.0.iter().filter(|(_, user)| user.has_room).map(|(id, _)| id.pid);
        assert!(linked.eq((100..220).chain(500..508)));
    }
}
