//! Polls for a condition, so that no test depends on a fixed sleep.

use std::time::{Duration, Instant};

/// Far longer than anything should take: reaching it is a failure, not a measurement. In a guest
/// on a slow host, an agent can take a minute to start.
pub const PATIENCE: Duration = Duration::from_secs(180);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Tries again and again until `attempt` succeeds, or returns its last error.
pub fn eventually<T>(mut attempt: impl FnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let began = Instant::now();
    // On an emulated machine, asking without rest would take the CPU from what is awaited.
    let pause = || (began.elapsed() / 5).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    loop {
        match attempt() {
            Err(_) if began.elapsed() < PATIENCE => std::thread::sleep(pause()),
            outcome => return outcome,
        }
    }
}
