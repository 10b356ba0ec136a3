//! Limits the rate and the connections of each sender on the records socket. A sender is a user in
//! a workload and not a process, since anyone can make more processes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use warpwatch_model::records::RecordSender;
use warpwatch_model::workload::Workload;
use warpwatch_runtime::sys::lock;

const TOKENS_PER_SECOND: u32 = 50_000;
/// A sender that has been quiet may use the tokens of this much time at once.
const BURST: Duration = Duration::from_secs(4);
const MAX_CONNECTIONS_PER_SENDER: usize = 16;
const MAX_CONNECTIONS: usize = 256;
const MAX_SENDERS: usize = 4096;

/// A token bucket, kept as the time at which it will be full again.
pub struct SenderRateLimiter {
    full_at: Mutex<Instant>,
}

impl SenderRateLimiter {
    fn new(now: Instant) -> Self {
        Self { full_at: Mutex::new(now) }
    }

    /// Returns false if the sender is over its rate. A refused request uses no tokens.
    pub fn try_acquire(&self, tokens: usize, now: Instant) -> bool {
        let mut full_at = lock(&self.full_at);
        if *full_at >= now + BURST {
            return false;
        }
        *full_at = now.max(*full_at) + Duration::from_secs(1) * tokens as u32 / TOKENS_PER_SECOND;
        true
    }

    fn is_full(&self) -> bool {
        *lock(&self.full_at) <= Instant::now()
    }
}

#[derive(PartialEq, Eq, Hash)]
struct SenderKey {
    workload: Arc<Workload>,
    user: u32,
}

#[derive(Default)]
pub struct SenderLimits(Mutex<HashMap<SenderKey, Arc<SenderRateLimiter>>>);

impl SenderLimits {
    /// Counts one connection until the result is dropped. Returns `None` if there are too many.
    pub fn connect(&self, sender: &RecordSender) -> Option<Arc<SenderRateLimiter>> {
        let mut table = lock(&self.0);
        let connections = |limiter: &Arc<SenderRateLimiter>| Arc::strong_count(limiter) - 1;
        // A sender is kept until its bucket is full, so that reconnecting gains it no tokens.
        table.retain(|_, limiter| connections(limiter) > 0 || !limiter.is_full());
        if table.len() >= MAX_SENDERS
            || table.values().map(connections).sum::<usize>() >= MAX_CONNECTIONS
        {
            return None;
        }
        // All users of a pod, a container or a job are one sender, since a container can choose
        // its users.
        let user = if sender.workload.can_recur() { sender.user } else { 0 };
        let own = table.entry(SenderKey { workload: sender.workload.clone(), user });
        let own = own.or_insert_with(|| Arc::new(SenderRateLimiter::new(Instant::now())));
        (connections(own) < MAX_CONNECTIONS_PER_SENDER).then(|| own.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_allowed_and_then_the_rate() {
        let now = Instant::now();
        let limiter = SenderRateLimiter::new(now);
        let granted = |at| (0..1000).take_while(|_| limiter.try_acquire(1000, at)).count();
        assert_eq!(
            [granted(now), granted(now), granted(now + Duration::from_secs(1))],
            [200, 0, 50]
        );
    }
}
