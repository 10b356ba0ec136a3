//! The route that reads stacks. They show tenants' code, so the HTTP port does not have it.

use std::collections::HashMap;
use std::time::Duration;

use hyper::StatusCode;
use tokio::sync::Semaphore;
use warpwatch_host::Tenants;
use warpwatch_model::capture::{Selector, SelectorChoices};
use warpwatch_model::process::ProcfsId;
use warpwatch_model::stack::{STACK_DOCUMENT_VERSION, StackDocument, StackMode};
use warpwatch_stacks::StackTarget;

use super::ControlServer;
use super::request::{ControlError, ControlResult, ok_json};
use crate::server::own_thread::on_own_thread;

const READ_LIMIT: Duration = Duration::from_secs(8);
const MAX_PROCESSES: usize = 64;
/// No more of a process's descendants are even looked at.
pub(super) const MAX_DESCENDANTS: usize = 4096;

/// Each request holds its whole answer in memory, so further ones wait.
static OPEN_REQUESTS: Semaphore = Semaphore::const_new(2);

impl ControlServer {
    pub(super) async fn stacks(&self, mut selector: Selector) -> ControlResult {
        if self.stack_mode == StackMode::Off {
            let refusal = "this agent reads no stacks, since it runs with --stacks off";
            return Err(ControlError::new(StatusCode::FORBIDDEN, refusal));
        }
        if selector.caller {
            return Err(ControlError::bad_request("stacks cannot be selected by caller"));
        }
        self.tenants.add_sluids(&mut selector);
        let permit = OPEN_REQUESTS.acquire().await.map_err(cannot_read)?;
        let snapshot = self.engine.snapshot().await.ok_or_else(ControlError::engine_stuck)?;
        let on_gpus = snapshot.observations.iter().map(StackTarget::of).collect();
        let hostname = snapshot.hostname.to_string();
        let (reader, tenants) = (self.stack_reader.clone(), self.tenants.clone());
        let read = move || {
            let _permit = permit;
            let mut targets = select(&selector, on_gpus, &tenants)?;
            let mut caveats = Vec::new();
            if targets.len() > MAX_PROCESSES {
                let count = targets.len();
                caveats.push(format!("only {MAX_PROCESSES} of {count} processes were read"));
                targets.truncate(MAX_PROCESSES);
            }
            let processes = reader.read(&targets, READ_LIMIT);
            ok_json(&StackDocument {
                version: STACK_DOCUMENT_VERSION,
                hostname,
                processes,
                caveats,
            })
        };
        on_own_thread("stacks", read).await.map_err(cannot_read)?
    }
}

fn cannot_read(error: impl std::fmt::Display) -> ControlError {
    ControlError::new(StatusCode::SERVICE_UNAVAILABLE, format!("cannot read stacks: {error}"))
}

/// Returns the processes that match, with those on GPUs first.
fn select(
    selector: &Selector,
    on_gpus: Vec<StackTarget>,
    tenants: &Tenants,
) -> ControlResult<Vec<StackTarget>> {
    let not_found = |message: &str| ControlError::new(StatusCode::NOT_FOUND, message);
    let existing = on_gpus.iter().map(|target| (Some(target.id.pid), &target.workload));
    let choices = SelectorChoices::new(selector, existing);
    let on_gpus_text = format!("on the GPUs {}", choices.list());
    let mut targets = match selector.pid {
        Some(pid) => {
            let root = warpwatch_host::read_process(pid, tenants);
            let root = root.ok_or_else(|| {
                not_found(&format!("the agent sees no process {pid}; {on_gpus_text}"))
            })?;
            process_tree(root.id, on_gpus, tenants)
        }
        None => on_gpus,
    };
    targets.retain(|target| selector.matches(&target.workload));
    match selector.pid {
        _ if !targets.is_empty() => Ok(targets),
        Some(pid) => Err(not_found(&format!(
            "neither process {pid} nor a descendant matches; {on_gpus_text}"
        ))),
        None if *selector == Selector::default() => {
            Err(not_found("no process uses a GPU; use --pid to read a process that has no GPU"))
        }
        None => Err(not_found(&format!(
            "{}; use --pid to read a process that has no GPU",
            choices.explain("process on a GPU")
        ))),
    }
}

fn process_tree(root: ProcfsId, on_gpus: Vec<StackTarget>, tenants: &Tenants) -> Vec<StackTarget> {
    let mut on_gpus: HashMap<_, _> = on_gpus.into_iter().map(|one| (one.id, one)).collect();
    let (mut targets, mut others) = (Vec::new(), Vec::new());
    for id in warpwatch_host::with_descendants(root, MAX_DESCENDANTS) {
        match on_gpus.remove(&id) {
            Some(target) => targets.push(target),
            None => others
                .extend(warpwatch_host::read_process(id.pid, tenants).filter(|now| now.id == id)),
        }
    }
    targets.extend(others.iter().map(StackTarget::without_gpu));
    targets
}
