//! Which processes belong to a recording.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Scope;
use crate::capture::Selector;
use crate::engine::process::{Process, Stage};
use crate::host::{ListedId, Workload};
use crate::records::Sender;

/// Live processes in one recording's family.
pub const MAX_FAMILY: usize = 2048;
/// A dying thread's last call can arrive after the exit event.
const STRAGGLER_TIME: Duration = Duration::from_secs(2);

/// The process that a recording names.
pub struct Root {
    /// It comes first, and its descendants after it.
    pub family: Vec<ListedId>,
    pub workload: Arc<Workload>,
    pub user: Option<u32>,
}

pub struct Selection {
    pub selector: Selector,
    root: Option<Root>,
    /// With the time that each exited.
    family: FxHashMap<ListedId, Option<Duration>>,
    pub has_overflowed: bool,
}

impl Selection {
    pub fn new(Scope { selector, root }: Scope) -> Self {
        let family = root.iter().flat_map(|root| &root.family).map(|id| (*id, None)).collect();
        Self { selector, root, family, has_overflowed: false }
    }

    fn is_kin(&self, id: ListedId) -> bool {
        self.root.is_none() || self.family.contains_key(&id)
    }

    /// `None` while that depends on labels which are being looked up.
    pub fn judge(&self, process: &Process) -> Option<bool> {
        if !self.is_kin(process.id.listed()) {
            return Some(false);
        }
        let is_admitted = self.selector.admits(&process.labels);
        (is_admitted || process.stage == Stage::Identified).then_some(is_admitted)
    }

    pub fn includes(&self, sender: &Sender) -> bool {
        self.is_kin(sender.id) && self.selector.admits(&sender.workload)
    }

    /// Whether the sender is the same tenant as the process that the recording names.
    pub fn is_of_tenant(&self, sender: &Sender) -> bool {
        let is_alike =
            |root: &Root| root.workload == sender.workload && root.user == Some(sender.user);
        sender.id.pid != 0 && self.root.as_ref().is_some_and(is_alike)
    }

    pub fn add_child(&mut self, parent: ListedId, child: ListedId) {
        if !self.family.contains_key(&parent) {
            return;
        }
        if self.family.len() >= MAX_FAMILY {
            self.family.retain(|_, exited_at| exited_at.is_none());
        }
        self.has_overflowed |= self.family.len() >= MAX_FAMILY;
        self.family.extend((self.family.len() < MAX_FAMILY).then_some((child, None)));
    }

    pub fn note_exit(&mut self, id: ListedId, now: Duration) {
        self.family.entry(id).and_modify(|exited_at| *exited_at = Some(now));
    }

    pub fn forget_the_dead(&mut self, now: Duration) {
        self.family.retain(|_, exited_at| exited_at.is_none_or(|at| now < at + STRAGGLER_TIME));
    }

    pub fn live_family(&self) -> impl Iterator<Item = ListedId> {
        self.family.iter().filter(|(_, exited_at)| exited_at.is_none()).map(|(id, _)| *id)
    }

    pub fn has_died_out(&self) -> bool {
        self.root.is_some() && self.live_family().next().is_none()
    }

    /// Whether the command that opened the recording for its own children has gone.
    pub fn has_lost_its_caller(&self) -> bool {
        let caller = self.root.as_ref().and_then(|root| root.family.first());
        self.selector.caller && caller.is_some_and(|id| self.family.get(id) != Some(&None))
    }
}
