//! Says why a list in the overview is empty or incomplete, so that no view takes that for good news.

use warpwatch_model::overview::{ProcessRow, ProcessState};
use warpwatch_model::snapshot::Snapshot;
use warpwatch_model::source::Source;

pub fn of_processes(snapshot: &Snapshot) -> Option<&'static str> {
    let is_down = |source| !snapshot.is_up(source);
    if snapshot.is_paused() {
        Some("The agent is paused, so it does not know which processes use a device.")
    } else if [Source::PROBES, Source::NVML, Source::NPU].iter().all(is_down) {
        Some("The agent can read neither the probes nor a device, so it sees no process.")
    } else if snapshot.gauges.iter().any(|(labels, _)| labels.pid.is_none()) {
        Some("Some processes are not listed. They are beyond --max-processes, or have no pid here.")
    } else {
        None
    }
}

/// Says why nothing is known of the process's calls from now on.
fn of_calls(row: &ProcessRow) -> Option<&'static str> {
    match row.state {
        ProcessState::Excluded => {
            Some("--include or --exclude leaves this process out, so its calls are not seen.")
        }
        ProcessState::NotTraced => Some("This process is not traced, so its calls are not seen."),
        _ if row.launches.is_none() => Some("The calls of this process are not being counted."),
        _ => None,
    }
}

/// Says why a failed call of the process would not be seen at all.
pub fn of_unknown_errors(row: &ProcessRow, snapshot: &Snapshot) -> Option<&'static str> {
    let no_results = "No call has a return probe, so the results of calls are not seen.";
    of_calls(row).or((!snapshot.agent.sees_returns()).then_some(no_results))
}

pub const UNCOUNTED_CALLS: &str =
    "For a time the calls of this process were not counted, so its totals may be too low.";

pub const UNSEEN_RESULTS: &str =
    "The results of some calls were not seen, so more calls may have failed.";

pub fn of_kernels(row: &ProcessRow) -> Option<&'static str> {
    let graphs = "This process replays CUDA graphs. The kernels inside a graph are not seen.";
    of_calls(row).or((row.graph_launches > Some(0)).then_some(graphs))
}
