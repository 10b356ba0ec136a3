//! Decides which stuck processes a library's probes cannot be removed without. A stuck process's
//! mappings cannot be read, so this goes by what was seen of it before.

use crate::library::AttachedLibrary;

struct StuckProcess {
    pid: i32,
    /// Whether discovery had read its mappings, and found a library in them, before it got stuck.
    was_examined: bool,
}

pub struct StuckProcesses(Vec<StuckProcess>);

impl StuckProcesses {
    pub fn find<'a>(libraries: impl Iterator<Item = &'a AttachedLibrary> + Clone) -> Self {
        let stuck = warpwatch_host::find_stuck_processes().into_iter().map(|pid| StuckProcess {
            pid,
            was_examined: libraries.clone().any(|library| library.has_known_user(pid)),
        });
        Self(stuck.collect())
    }

    /// In doubt a process counts as a user, since a removal that waits for one stops every fork.
    pub fn possible_users_of(&self, library: &AttachedLibrary) -> Vec<i32> {
        let may_use = |process: &&StuckProcess| {
            library.has_known_user(process.pid)
                || !process.was_examined
                || library.is_user_list_full()
        };
        self.0.iter().filter(may_use).map(|process| process.pid).collect()
    }
}
