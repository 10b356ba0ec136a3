//! Limits the rate and the connections of each sender on the records socket. A sender is a user in
//! a workload and not a process, since anyone can make more processes. Anyone can make more units
//! too, so what all senders share is divided by user first.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use warpwatch_model::fair_share::fair_share;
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

struct Sender {
    limiter: Arc<SenderRateLimiter>,
    /// The first user that connected, whose share of the limits it uses.
    user: u32,
}

impl Sender {
    fn connections(&self) -> usize {
        Arc::strong_count(&self.limiter) - 1
    }
}

#[derive(Default)]
pub struct SenderLimits(Mutex<HashMap<SenderKey, Sender>>);

impl SenderLimits {
    /// Counts one connection until the result is dropped. Returns `None` if there are too many.
    pub fn connect(&self, sender: &RecordSender) -> Option<Arc<SenderRateLimiter>> {
        let mut table = lock(&self.0);
        // A sender is kept until its bucket is full, so that reconnecting gains it no tokens.
        table.retain(|_, known| known.connections() > 0 || !known.limiter.is_full());
        // All users of a pod, a container or a job are one sender, since a container can choose
        // its users.
        let user = if sender.workload.can_recur() { sender.user } else { 0 };
        let key = SenderKey { workload: sender.workload.clone(), user };
        let known = table.get(&key);
        let user = known.map_or(sender.user, |known| known.user);
        let (same_user, others): (Vec<_>, Vec<_>) =
            table.values().partition(|one| one.user == user);
        if known.is_none() && same_user.len() >= fair_share(MAX_SENDERS, others.len()) {
            return None;
        }

        let connections = |all: &[&Sender]| all.iter().map(|one| one.connections()).sum::<usize>();
        let own = known.map_or(0, Sender::connections);
        let users_share = fair_share(MAX_CONNECTIONS, connections(&others));
        let share = fair_share(users_share, connections(&same_user).saturating_sub(own));
        if own >= share.min(MAX_CONNECTIONS_PER_SENDER) {
            return None;
        }
        let new = || Sender { limiter: Arc::new(SenderRateLimiter::new(Instant::now())), user };
        Some(table.entry(key).or_insert_with(new).limiter.clone())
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

    #[test]
    fn each_user_leaves_connections_for_the_next_and_all_stay_within_the_limit() {
        let (limits, mut open) = (SenderLimits::default(), Vec::new());
        let granted = [1, 2, 3, 4, 5].map(|user| {
            let before = open.len();
            for unit in (0..16).flat_map(|unit| [unit; 16]) {
                let workload = Workload { unit: Some(format!("u{unit}")), ..Workload::default() };
                let id = warpwatch_model::process::ProcfsId::new(1, Duration::ZERO);
                let workload = Arc::new(workload);
                open.extend(limits.connect(&RecordSender {
                    id,
                    comm: String::new(),
                    workload,
                    user,
                }));
            }
            open.len() - before
        });
        assert_eq!(granted, [192, 48, 12, 3, 1]);
    }
}
