//! Incidents, on the simulated node of the scenarios.

mod folding;
mod gpu_faults;
mod hangs;
mod out_of_memory;
mod retries;

use warpwatch_model::incident::{Incident, IncidentKind};

use super::scenarios::node::{GIB, MIB, Node, Work};
use super::*;

const OUT_OF_MEMORY: i32 = 2;
const ILLEGAL_ADDRESS: i32 = 700;

impl Node {
    /// Starts a process that has a context on this GPU, and has not allocated anything.
    fn start_on(&mut self, name: &str, job: &str, gpu: usize) -> u32 {
        let pid = self.start(name, Some(job), gpu, Work::IDLE);
        self.process(pid).listed.memory_bytes = Some(500 * MIB);
        self.call(pid, "cuDevicePrimaryCtxRetain", &[0x1000, 0], 0);
        self.place(pid, gpu, None);
        pid
    }

    /// NVML's quick poll, which has no figures, lists the process.
    fn place(&mut self, pid: u32, gpu: usize, gpu_instance: Option<u32>) {
        let (process, uuid) = (Self::id(pid).procfs_id(), Some(format!("GPU-{gpu}")));
        self.replay.engine.apply(Input::Placements {
            polled_at: self.replay.now,
            placements: vec![ProcessPlacement { process, uuid, gpu_instance }],
            unlisted: Vec::new(),
        });
    }

    /// Gives the process a context on a further GPU, which it numbers as the host does.
    fn add_gpu(&mut self, pid: u32, gpu: u64) {
        self.call_on(pid, gpu, "cuDevicePrimaryCtxRetain", &[context_on(gpu), gpu], 0);
        self.place(pid, gpu as usize, None);
    }

    fn call_on(&mut self, pid: u32, gpu: u64, symbol: &str, operands: &[u64], result: i32) {
        let call = self.event(pid, symbol, operands);
        self.report(Call { result, context: context_on(gpu), ..call });
    }

    #[track_caller]
    fn only_incident(&self) -> Incident {
        let [incident] = &self.incidents()[..] else { panic!("{:#?}", self.incidents()) };
        let announcements = self.incident_updates.iter().filter(|update| update.is_announcement);
        assert_eq!(announcements.count(), 1);
        incident.clone()
    }

    fn unix_seconds(&self) -> f64 {
        (self.replay.now + UNIX_OFFSET).as_secs_f64()
    }
}

fn context_on(gpu: u64) -> u64 {
    0x1000 * (gpu + 1)
}

/// A node whose agent has its history.
fn new_node() -> Node {
    let mut node = Node::new();
    node.replay.engine.apply(Input::RecentIncidents(Vec::new()));
    node
}

#[track_caller]
fn expect_evidence(incident: &Incident, words: &str) {
    assert!(incident.evidence.iter().any(|line| line.contains(words)), "{incident:#?}");
}
