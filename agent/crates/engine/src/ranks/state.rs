//! What one traced process's current program has done as a rank.

use std::time::Duration;

use agent_common::event::Call;
use warpwatch_model::cuda::{Api, Effect};
use warpwatch_model::losses::Losses;
use warpwatch_model::ranks::LauncherVariables;

use super::communicator_table::CommunicatorTable;
use super::completeness::Completeness;

/// Whether a call's stream runs it, or is capturing it into a graph.
#[derive(Clone, Copy, PartialEq)]
pub enum StreamMode {
    Running,
    Capturing,
}

#[derive(Default)]
pub struct RankState {
    pub launcher: LauncherVariables,
    pub completeness: Completeness,
    /// Most processes never have one.
    pub communicators: Option<Box<CommunicatorTable>>,
}

impl RankState {
    pub fn new(completeness: Completeness) -> Self {
        Self { completeness, ..Self::default() }
    }

    pub fn take_call(
        &mut self,
        api: &Api,
        call: &Call,
        stream: StreamMode,
        now: Duration,
        losses: &mut Losses,
    ) {
        self.completeness.note_nccl_call(api.effect == Effect::CreateCommunicator);
        match api.effect {
            Effect::CreateCommunicator => {}
            _ if call.flags & Call::INCOMPLETE != 0 => self.completeness.note_gap(),
            Effect::DestroyCommunicator => {
                if let Some(table) = &mut self.communicators {
                    table.close(call.args[0], now);
                }
            }
            // NCCL refuses a null communicator.
            _ if call.communication().address == 0 => {}
            _ => {
                let table = self.communicators.get_or_insert_default();
                match table.find_or_add(call.communication(), now, losses) {
                    Some(found) if stream == StreamMode::Capturing => found.is_in_graph = true,
                    Some(found) => found.count(api, call, losses),
                    None => {}
                }
            }
        }
    }

    /// A call that spilled has no communicator.
    pub fn take_spilled_call(&mut self) {
        self.completeness.note_nccl_call(false);
        self.completeness.note_gap();
    }
}
