//! Makes up NCCL's events for a replay.

use agent_common::communicator::{CommunicationArgs, Identity};
use warpwatch_model::ranks::{Communicator, RankObservation};

use super::*;

pub const COLLECTIVES: &str = "gpu_process_collectives_total";
pub const RANK_INFO: &str = "gpu_process_rank_info";
const FLOAT32: u16 = 7;

/// The arguments of an operation on 256 floats. A `hash` of 0 gives no identity.
pub fn communicator(address: u64, hash: u64, rank: u32, size: u32) -> CommunicationArgs {
    let identity =
        if hash == 0 { Identity::default() } else { Identity { hash, rank, size, device: 0 } };
    CommunicationArgs { count: 256, address, identity, data_type: FLOAT32, peer: 0 }
}

impl Replay {
    /// One of NCCL's operations, made now on the default stream.
    pub fn operation(&self, id: ProcessId, symbol: &str, arguments: CommunicationArgs) -> Call {
        Call { flags: 0, args: bytemuck::cast(arguments), ..self.success(id, symbol, 0, &[]) }
    }

    pub fn communicate(&mut self, id: ProcessId, symbol: &str, arguments: CommunicationArgs) {
        self.engine.observe(Event::Call(&self.operation(id, symbol, arguments)));
    }

    pub fn all_reduce(&mut self, id: ProcessId, arguments: CommunicationArgs, times: u32) {
        (0..times).for_each(|_| self.communicate(id, "ncclAllReduce", arguments));
    }

    pub fn create_communicator(&mut self, id: ProcessId) {
        self.communicate(id, "ncclCommInitRankConfig", CommunicationArgs::default());
    }

    pub fn destroy_communicator(&mut self, id: ProcessId, communicator: CommunicationArgs) {
        let call = self.success(id, "ncclCommDestroy", 0, &[communicator.address]);
        self.engine.observe(Event::Call(&Call { flags: 0, ..call }));
    }

    /// The process as a rank, once no call waits for its labels any more.
    pub fn rank(&mut self, id: ProcessId) -> Option<RankObservation> {
        self.pass(Duration::from_millis(250));
        self.engine.snapshot().ranks.into_iter().find(|rank| rank.id == id.procfs_id())
    }

    pub fn communicators(&mut self, id: ProcessId) -> Vec<Communicator> {
        self.rank(id).unwrap().communicators
    }
}
