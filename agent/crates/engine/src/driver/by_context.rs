//! Finds what goes with a context without a look at what does not.

use std::collections::BTreeSet;

use crate::work;

/// Each entry is a context and the address or handle of something in it.
#[derive(Default)]
pub struct ContextIndex(BTreeSet<(u64, u64)>);

impl ContextIndex {
    /// What has the context 0 goes with none.
    pub fn insert(&mut self, context: u64, member: u64) {
        if context != 0 {
            self.0.insert((context, member));
        }
    }

    pub fn remove(&mut self, context: u64, member: u64) {
        self.0.remove(&(context, member));
    }

    /// Removes and returns all that is in the context.
    pub fn take(&mut self, context: u64) -> Vec<u64> {
        let members = self.0.extract_if((context, 0)..=(context, u64::MAX), |_| {
            work::note_steps(1);
            true
        });
        members.map(|(_, member)| member).collect()
    }
}
