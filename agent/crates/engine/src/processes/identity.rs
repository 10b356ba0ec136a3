//! What is known about who a process is: its name and its workload.

use std::sync::Arc;

use agent_common::event::{Comm, ExitDetails};
use warpwatch_model::scope::ScopeSubject;
use warpwatch_model::text;
use warpwatch_model::workload::{Workload, WorkloadInstance};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum LookupStage {
    /// A traced process has forked it, and it has not made a call yet. Most never do.
    #[default]
    NotNeeded,
    /// Its workload is being looked up.
    Pending,
    /// Nothing more is expected, whether or not the lookup found anything.
    Done,
}

#[derive(Default)]
pub struct ProcessIdentity {
    pub lookup: LookupStage,
    pub comm: Option<Comm>,
    /// The real user id. Until its own lookup, a forked child has its parent's.
    pub uid: Option<u32>,
    pub user_name: Option<Arc<str>>,
    pub process_group: Option<u32>,
    pub workload: Arc<Workload>,
    pub instance: Arc<WorkloadInstance>,
    /// Whether /proc has given its workload, or the cgroups that it exited in are about to.
    pub is_workload_known_or_coming: bool,
}

impl ProcessIdentity {
    pub fn comm_label(&self) -> String {
        comm_label(self.comm)
    }

    /// What /proc has said holds. A user that is only the parent's gives way.
    pub fn fill_from_exit(&mut self, exit: &ExitDetails) {
        if self.uid.is_none() || !self.is_workload_known_or_coming {
            self.uid = exit.known_uid().or(self.uid);
        }
        self.process_group = self.process_group.or(exit.known_process_group());
    }

    pub fn scope_subject(&self) -> ScopeSubject<'_> {
        ScopeSubject {
            workload: &self.workload,
            comm: self.comm.as_ref(),
            uid: self.uid,
            user_name: self.user_name.as_deref(),
        }
    }
}

pub fn comm_label(comm: Option<Comm>) -> String {
    comm.map_or_else(|| "unknown".to_owned(), |comm| text::label_until_nul(&comm))
}
