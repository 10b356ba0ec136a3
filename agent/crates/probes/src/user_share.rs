//! Shares a limit out by user without taking anything back. To detach from a library that is in use
//! would lose a running job's calls, and would let tenants cause detachments at will.

/// How many entries a user may have while the others have few.
const MAX_EACH: usize = 64;

/// Whether `user` may have one more of `limit` entries. `holders` has the user of each entry, and
/// all unknown users count as one. A user gets at most half of what the others have left.
pub fn has_room(
    user: Option<u32>,
    holders: impl Iterator<Item = Option<u32>>,
    limit: usize,
) -> bool {
    let (mut own, mut of_others) = (0, 0);
    for holder in holders {
        if holder == user {
            own += 1;
        } else {
            of_others += 1;
        }
    }
    own < MAX_EACH && 2 * own < limit.saturating_sub(of_others)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_greedy_user_leaves_half_and_together_they_keep_to_the_limit() {
        let mut holders = Vec::new();
        let taken = [1, 2, 3, 4, 5, 6, 7, 8, 9].map(|user| {
            let before = holders.len();
            while has_room(Some(user), holders.iter().copied(), 128) {
                holders.push(Some(user));
            }
            holders.len() - before
        });
        assert_eq!(taken, [64, 32, 16, 8, 4, 2, 1, 1, 0]);
    }
}
