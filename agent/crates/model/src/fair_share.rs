//! Divides a limit whose units cannot be taken back, such as connections.

/// How much of `limit` one holder may have: three quarters of what the others have left. So the
/// first to come can use most of it, and a later one still finds room.
pub fn fair_share(limit: usize, held_by_others: usize) -> usize {
    let left = limit.saturating_sub(held_by_others);
    left - left / 4
}
