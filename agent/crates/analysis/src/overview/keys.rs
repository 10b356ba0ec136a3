//! Makes the keys by which a view follows a row from one overview to the next.

use std::hash::{BuildHasher as _, Hash, RandomState};
use std::sync::LazyLock;

/// Each agent has a secret of its own. A key then does not give away the user id or the process
/// group that it is made of, and no tenant can choose names whose keys collide.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

pub fn opaque_key(identity: impl Hash) -> String {
    format!("{:016x}", HASHER.hash_one(identity))
}
