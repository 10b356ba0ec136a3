//! The launchers' variables of the processes that a GPU lists and that have made no call. The ranks
//! of a job that hung before the agent started are among those.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashMap;
use warpwatch_model::messages::Output;
use warpwatch_model::process::{Lookup, ProcfsId};
use warpwatch_model::ranks::LauncherVariables;

/// A lookup is lost if its queue is full, or if an earlier read of the process still hangs.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(30);

enum LauncherLookup {
    AskedAt(Duration),
    Answered(LauncherVariables),
}

#[derive(Default)]
pub struct ListedLaunchers(FxHashMap<ProcfsId, LauncherLookup>);

impl ListedLaunchers {
    /// Asks about those of `silent` that are new, and forgets all others.
    pub fn follow(
        &mut self,
        silent: &BTreeSet<ProcfsId>,
        now: Duration,
        outputs: &mut Vec<Output>,
    ) {
        self.0.retain(|id, lookup| {
            let is_overdue =
                matches!(lookup, LauncherLookup::AskedAt(at) if now >= *at + ASK_AGAIN_AFTER);
            silent.contains(id) && !is_overdue
        });
        for id in silent {
            self.0.entry(*id).or_insert_with(|| {
                outputs.push(Output::Lookup(Lookup::Launcher(*id)));
                LauncherLookup::AskedAt(now)
            });
        }
    }

    pub fn take_answer(&mut self, id: ProcfsId, launcher: LauncherVariables) {
        if let Some(lookup) = self.0.get_mut(&id) {
            *lookup = LauncherLookup::Answered(launcher);
        }
    }

    /// The process's variables, if they give it a rank.
    pub fn with_rank(&self, id: ProcfsId) -> Option<&LauncherVariables> {
        match self.0.get(&id)? {
            LauncherLookup::Answered(launcher) if launcher.rank.is_some() => Some(launcher),
            _ => None,
        }
    }
}
