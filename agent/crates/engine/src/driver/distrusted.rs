//! The drivers whose handles have led to a wrong name, for each user. A process can corrupt its own
//! handles, so its mismatch proves nothing about another user's.

use std::collections::VecDeque;

use warpwatch_model::handle_names::DriverFile;

use crate::fairness::{self, Holding, Owner};

/// An entry that makes way for newer ones is added again at its user's next mismatch.
const MAX_ENTRIES: usize = 256;

struct DistrustedDriver {
    user: Option<u32>,
    /// All the copies of libcuda that one process had mapped. Which of them made the handle is not
    /// known, so a process that maps its own beside the host's condemns only that pair.
    files: Vec<DriverFile>,
}

#[derive(Default)]
pub struct DistrustedDrivers {
    /// The newest entry is the first.
    entries: VecDeque<DistrustedDriver>,
    /// How many were ever added, which tells a process when to look again.
    pub additions: u64,
}

impl DistrustedDrivers {
    /// Returns whether the entry is new. In a full table it replaces the oldest entry of the user
    /// who has most.
    pub fn insert(&mut self, user: Option<u32>, driver: &[DriverFile]) -> bool {
        if self.contains(user, driver) {
            return false;
        }
        self.entries.push_front(DistrustedDriver { user, files: driver.to_vec() });
        self.additions += 1;
        let holdings = self.entries.iter().enumerate().map(|(index, entry)| Holding {
            owner: Owner { user: entry.user, workload: 0 },
            amount: 1,
            item: index,
        });
        if let Some(index) = fairness::excess(holdings, MAX_ENTRIES).pop() {
            self.entries.remove(index);
        }
        true
    }

    /// A library that `--libcuda` names can have any name, and its users then list no file.
    pub fn contains(&self, user: Option<u32>, driver: &[DriverFile]) -> bool {
        self.entries.iter().any(|entry| {
            entry.user == user
                && entry.files.is_empty() == driver.is_empty()
                && entry.files.iter().all(|file| driver.contains(file))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_with_endless_drivers_displaces_only_its_own_oldest() {
        let driver = |inode| [DriverFile { path: String::new(), device: 1, inode, modified_ns: 0 }];
        let mut distrusted = DistrustedDrivers::default();
        distrusted.insert(Some(1), &driver(0));
        for inode in 0..300 {
            distrusted.insert(Some(2), &driver(inode));
        }
        assert!(distrusted.contains(Some(1), &driver(0)));
        let kept = (0..300).filter(|inode| distrusted.contains(Some(2), &driver(*inode)));
        assert!(kept.eq(45..300));
    }
}
