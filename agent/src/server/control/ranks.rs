//! The route that gives `warpwatch why` this host's report, with its stacks.

use warpwatch_host::Tenants;
use warpwatch_model::capture::Selector;
use warpwatch_model::host_report::SelectedHostReport;

use super::ControlServer;
use super::request::{ControlError, ControlResult, ok_json};
use super::stacks::MAX_DESCENDANTS;

impl ControlServer {
    pub(super) async fn ranks(&self, selector: Selector) -> ControlResult {
        let tenants = self.tenants.clone();
        let answer = self.reporter.with_report(move |report| {
            let selected_pids = selector.pid.map(|pid| process_tree(pid, &tenants));
            ok_json(&SelectedHostReport {
                report,
                selected_pids: selected_pids.unwrap_or_default(),
            })
        });
        answer.await.ok_or_else(ControlError::engine_stuck)?
    }
}

/// A process that has exited can still be asked about.
fn process_tree(pid: u32, tenants: &Tenants) -> Vec<u32> {
    let Some(root) = warpwatch_host::read_process(pid, tenants) else { return vec![pid] };
    warpwatch_host::with_descendants(root.id, MAX_DESCENDANTS).iter().map(|id| id.pid).collect()
}
