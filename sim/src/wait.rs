//! Polls for a condition, so that no test depends on a fixed sleep.

use std::time::{Duration, Instant};

/// The timeout of every wait, which is far longer than anything should take. In a guest on a slow
/// host, an agent can take a minute to start.
pub const PATIENCE: Duration = Duration::from_secs(180);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Tries again and again until `attempt` succeeds, or returns its last error.
pub fn eventually<T>(mut attempt: impl FnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let began = Instant::now();
    // The pause grows, because on an emulated machine fast polling takes the CPU from the process
    // under test.
    let pause = || (began.elapsed() / 5).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    loop {
        match attempt() {
            Err(_) if began.elapsed() < PATIENCE => std::thread::sleep(pause()),
            outcome => return outcome,
        }
    }
}
