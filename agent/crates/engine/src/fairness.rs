//! Decides who gives way when a table that all tenants share is full: the user who holds most of it,
//! then that user's largest workload, and then that workload's largest process. Users come first
//! because anyone can make more processes and units. Workloads come next because most containers
//! run as root.

use std::hash::Hash;

use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    /// All processes whose user is not known count as one user.
    pub user: Option<u32>,
    /// Any number that tells the user's workloads apart.
    pub workload: u64,
}

/// An amount of a shared table, and the item that holds it.
pub struct Holding<T> {
    pub owner: Owner,
    pub amount: usize,
    pub item: T,
}

/// Sorts so that the last holding is the first to give way, and so on for the rest. Among equals of
/// one owner the order stays.
pub fn by_precedence<T>(holdings: impl Iterator<Item = Holding<T>>) -> Vec<Holding<T>> {
    let mut holdings: Vec<_> = holdings.filter(|holding| holding.amount > 0).collect();
    holdings.sort_by_key(|holding| holding.amount);
    let holdings = by_running_total(holdings, |owner| owner);
    by_running_total(holdings, |owner| owner.user)
}

/// The key of a holding is what its group has left when that holding is the group's next to go.
fn by_running_total<T, Group: Hash + Eq>(
    holdings: Vec<Holding<T>>,
    group: impl Fn(Owner) -> Group,
) -> Vec<Holding<T>> {
    let mut totals = FxHashMap::<Group, usize>::default();
    let mut keyed = Vec::with_capacity(holdings.len());
    for holding in holdings {
        let total = totals.entry(group(holding.owner)).or_default();
        *total += holding.amount;
        keyed.push((*total, holding));
    }
    keyed.sort_by_key(|(total, _)| *total);
    keyed.into_iter().map(|(_, holding)| holding).collect()
}

/// The items that have to give way for the rest to hold no more than `limit`.
pub fn excess<T>(holdings: impl Iterator<Item = Holding<T>>, limit: usize) -> Vec<T> {
    let mut total = 0;
    let over_limit = by_precedence(holdings).into_iter().skip_while(|holding| {
        total += holding.amount;
        total <= limit
    });
    over_limit.map(|holding| holding.item).collect()
}

#[derive(Default)]
struct UserCount {
    total: usize,
    by_workload: FxHashMap<u64, usize>,
}

/// How many entries of a table each owner has.
#[derive(Default)]
pub struct OwnerCounts {
    users: FxHashMap<Option<u32>, UserCount>,
    total: usize,
}

impl OwnerCounts {
    #[inline]
    pub fn total(&self) -> usize {
        self.total
    }

    pub fn add(&mut self, owner: Owner) {
        let user = self.users.entry(owner.user).or_default();
        *user.by_workload.entry(owner.workload).or_default() += 1;
        user.total += 1;
        self.total += 1;
    }

    pub fn remove(&mut self, owner: Owner) {
        let Some(user) = self.users.get_mut(&owner.user) else { return };
        let Some(count) = user.by_workload.get_mut(&owner.workload) else { return };
        *count -= 1;
        user.total -= 1;
        self.total -= 1;
        if *count == 0 {
            user.by_workload.remove(&owner.workload);
        }
        if user.total == 0 {
            self.users.remove(&owner.user);
        }
    }

    /// The owner that has to give an entry to `asker`. It must have at least two more, or the two
    /// would take turns for ever. An unknown user displaces nobody, since it may be anyone.
    pub fn donor_for(&self, asker: Owner) -> Option<Owner> {
        self.donor_among(asker, |_| true)
    }

    /// This leaves out the entries of unknown users, which may be the asker's own.
    pub fn known_donor_for(&self, asker: Owner) -> Option<Owner> {
        self.donor_among(asker, |user| user.is_some())
    }

    fn donor_among(&self, asker: Owner, may_give: fn(Option<u32>) -> bool) -> Option<Owner> {
        asker.user?;
        let own = self.users.get(&asker.user);
        let largest_workload = |user: Option<u32>, counts: &UserCount| {
            let workloads = counts.by_workload.iter();
            workloads.map(|(id, count)| (*count, Owner { user, workload: *id })).max()
        };
        let users = self.users.iter().filter(|(user, _)| may_give(**user));
        let (user, counts) = users.max_by_key(|(user, counts)| (counts.total, **user))?;
        if counts.total > own.map_or(0, |own| own.total) + 1 {
            return largest_workload(*user, counts).map(|(_, owner)| owner);
        }
        let own = own?;
        let (count, owner) = largest_workload(asker.user, own)?;
        (count > own.by_workload.get(&asker.workload).unwrap_or(&0) + 1).then_some(owner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_user_gives_way_first_and_within_it_the_largest_workload() {
        let holdings = [(1, 1, 50, 'a'), (2, 1, 30, 'b'), (2, 2, 20, 'c'), (2, 2, 25, 'd')];
        let over = |limit| {
            let holdings = holdings.into_iter().map(|(user, workload, amount, item)| Holding {
                owner: Owner { user: Some(user), workload },
                amount,
                item,
            });
            String::from_iter(excess(holdings, limit))
        };
        assert_eq!([125, 124, 20].map(over), ["", "d", "bad"]);
    }
}
