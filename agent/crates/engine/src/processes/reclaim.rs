//! Brings the driver states of all processes back under their shared limits, at the cost of those
//! that hold most.

use std::sync::Arc;

use warpwatch_model::losses::Loss;

use super::process::TracedProcess;
use super::table::ProcessTable;
use crate::driver::interner::share_of_short_name;
use crate::driver::kernel_handles::NameBytesByTable;
use crate::driver::tables::SharedLimit;
use crate::fairness::{self, Holding};
use crate::shared::SharedState;
use crate::work;

#[inline]
pub fn reclaim_if_full(processes: &mut ProcessTable, shared: &mut SharedState) {
    for limit in [SharedLimit::Entries, SharedLimit::NameBytes] {
        if shared.driver_tables.may_be_over(limit) {
            reclaim(limit, processes, shared);
        }
    }
}

/// This leaves an eighth of the limit free, so that a count of all processes is rare. It takes
/// several rounds, since a process sheds only a part, and what it shares goes with the last holder.
#[cold]
fn reclaim(limit: SharedLimit, processes: &mut ProcessTable, shared: &mut SharedState) {
    loop {
        let mut known = NameBytesByTable::default();
        let holding = |process: &TracedProcess| Holding {
            owner: process.owner(),
            amount: held_by(process, limit, &mut known),
            item: process.id,
        };
        let holdings: Vec<_> = processes.iter().map(holding).collect();
        work::note_steps(holdings.len());
        let held = holdings.iter().map(|holding| holding.amount).sum();
        if held <= limit.size() / 8 * 7 {
            shared.driver_tables.note_reclaimed(limit, held);
            return;
        }
        for id in fairness::excess(holdings.into_iter(), limit.size() / 4 * 3) {
            if let Some(process) = processes.get_mut(id) {
                shared.losses.add(Loss::DriverTableFull, shed(process, limit) as u64);
            }
        }
    }
}

fn held_by(process: &TracedProcess, limit: SharedLimit, known: &mut NameBytesByTable) -> usize {
    match limit {
        SharedLimit::Entries => process.driver.entries(),
        SharedLimit::NameBytes => {
            let launched = process.activity.kernel_launches.names();
            process.driver.share_of_name_bytes(known)
                + launched.map(share_of_short_name).sum::<usize>()
        }
    }
}

/// Returns how many entries were dropped.
fn shed(process: &mut TracedProcess, limit: SharedLimit) -> usize {
    match limit {
        SharedLimit::Entries => process.driver.shed_entries(),
        SharedLimit::NameBytes => {
            Arc::make_mut(&mut process.activity.kernel_launches).drop_names();
            process.driver.shed_names()
        }
    }
}
