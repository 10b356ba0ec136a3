//! Gives each process its NCCL rank, from the same series that /metrics has.

use rustc_hash::FxHashMap;
use warpwatch_model::overview::ProcessRow;
use warpwatch_model::ranks::CommunicatorIdentity;
use warpwatch_model::snapshot::Snapshot;

/// Returns each open communicator with the pid of the process that has it.
pub fn open_communicators(
    snapshot: &Snapshot,
) -> impl Iterator<Item = (u32, &CommunicatorIdentity)> {
    let open = snapshot.rank_series.iter().filter(|series| series.is_open);
    open.filter_map(|series| Some((series.labels.pid?, &series.identity)))
}

pub fn add_ranks(processes: &mut [ProcessRow], snapshot: &Snapshot) {
    let mut largest = FxHashMap::<u32, &CommunicatorIdentity>::default();
    for (pid, communicator) in open_communicators(snapshot) {
        let known = largest.entry(pid).or_insert(communicator);
        if communicator.size > known.size {
            *known = communicator;
        }
    }
    // A communicator of only some ranks numbers them in a way that the job's logs do not.
    for rank in snapshot.ranks.iter().filter(|rank| rank.exited_at.is_none()) {
        let size = largest.get(&rank.id.pid).map(|communicator| communicator.size);
        if size < rank.launcher.world_size {
            largest.remove(&rank.id.pid);
        }
    }
    for row in processes {
        row.rank = largest.get(&row.pid).map(|communicator| communicator.rank);
    }
}
