//! What each sender may use of the records socket. A sender is a user in a workload, since anyone
//! can make more processes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use warpwatch_model::records::RecordSender;
use warpwatch_model::workload::Workload;

/// A line of up to 256 bytes costs one.
const UNITS_PER_SECOND: u32 = 50_000;
const BURST: Duration = Duration::from_secs(4);
const MAX_OWN_CONNECTIONS: usize = 16;
const MAX_CONNECTIONS: usize = 256;
const MAX_SENDERS: usize = 4096;

/// When all that it has used is paid for.
pub struct Allowance(Mutex<Instant>);

impl Allowance {
    /// Returns whether that was within its means. A sender that asks when it has none pays nothing.
    pub fn spend(&self, units: usize, now: Instant) -> bool {
        let mut paid_at = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let has_means = *paid_at < now + BURST;
        if has_means {
            *paid_at = now.max(*paid_at) + Duration::from_secs(1) * units as u32 / UNITS_PER_SECOND;
        }
        has_means
    }

    fn is_in_debt(&self) -> bool {
        self.0.lock().is_ok_and(|paid_at| *paid_at > Instant::now())
    }
}

type Table = HashMap<(Arc<Workload>, u32), Arc<Allowance>>;

#[derive(Default)]
pub struct Allowances(Mutex<Table>);

impl Allowances {
    /// For one connection, which lasts until this is dropped. `None` if there are too many.
    pub fn connect(&self, sender: &RecordSender) -> Option<Arc<Allowance>> {
        let mut table = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let connections = |allowance: &Arc<Allowance>| Arc::strong_count(allowance) - 1;
        table.retain(|_, allowance| connections(allowance) > 0 || allowance.is_in_debt());
        if table.len() >= MAX_SENDERS
            || table.values().map(connections).sum::<usize>() >= MAX_CONNECTIONS
        {
            return None;
        }
        // A container chooses its users as well.
        let user = if sender.workload.can_recur() { sender.user } else { 0 };
        let own = table.entry((sender.workload.clone(), user));
        let own = own.or_insert_with(|| Arc::new(Allowance(Instant::now().into())));
        (connections(own) < MAX_OWN_CONNECTIONS).then(|| own.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_allowed_and_then_the_rate() {
        let now = Instant::now();
        let allowance = Allowance(now.into());
        let spendable = |at| (0..1000).take_while(|_| allowance.spend(1000, at)).count();
        assert_eq!(
            [spendable(now), spendable(now), spendable(now + Duration::from_secs(1))],
            [200, 0, 50]
        );
    }
}
