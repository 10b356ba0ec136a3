//! What the routes of profiles and of traces share: opening a recording, and wording the engine's
//! refusals. No route takes a path, since the command writes the files.

use hyper::StatusCode;
use tokio::time::sleep;
use warpwatch_analysis::trace::ids;
use warpwatch_model::capture::{
    MAX_DESCENDANTS, RecordingDiagnosis, RecordingError, RecordingInfo, RecordingRequest,
    RecordingScope, RootProcess, SETTLING_TIME, Selector, SelectorChoices,
};
use warpwatch_model::control::check_correlation_id;
use warpwatch_model::messages::{Answer, Query};
use warpwatch_model::process::ProcessInfo;
use warpwatch_model::text;

use super::ControlServer;
use super::request::{ControlError, ControlResult};
use super::root_watcher::RootWatcher;

/// What a message calls a recording.
#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum RecordingKind {
    Profile,
    Trace,
}

pub(super) struct RecordingIds {
    /// This is random, and has the form of a span id.
    pub id: String,
    /// This equals `id` unless the request gave one.
    pub correlation_id: String,
}

impl RecordingIds {
    pub fn new(correlation_id: Option<&str>) -> ControlResult<Self> {
        check_correlation_id(correlation_id).map_err(ControlError::bad_request)?;
        let mut bytes = [0; 8];
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
            .map_err(|error| ControlError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
        let id = ids::hex(&bytes);
        Ok(Self { correlation_id: text::label(correlation_id.unwrap_or(&id).as_bytes()), id })
    }
}

fn explain(error: RecordingError, kind: RecordingKind, id: &str) -> ControlError {
    let id = text::label(id.as_bytes());
    match error {
        RecordingError::TooMany(limit) => ControlError::new(
            StatusCode::TOO_MANY_REQUESTS,
            format!("{limit} {kind}s are open, which is the limit"),
        ),
        RecordingError::Unknown => ControlError::new(
            StatusCode::NOT_FOUND,
            format!(
                "no {kind} {id} is open: it was finished, was never started, or the agent has restarted"
            ),
        ),
        RecordingError::Expired => ControlError::new(
            StatusCode::GONE,
            format!("the {kind} {id} was abandoned, and has expired"),
        ),
        RecordingError::Ambiguous => ControlError::new(
            StatusCode::CONFLICT,
            format!(
                "several {kind}s have the id {id}; give the id that was printed when yours started"
            ),
        ),
    }
}

impl ControlServer {
    /// `kind` and `id` name the recording in a refusal.
    pub(super) async fn ask_engine(
        &self,
        query: Query,
        kind: RecordingKind,
        id: &str,
    ) -> ControlResult<Answer> {
        match self.engine.ask(query).await.ok_or_else(ControlError::engine_stuck)? {
            Answer::Refused(error) => Err(explain(error, kind, id)),
            answer => Ok(answer),
        }
    }

    /// Returns what the diagnosis says now about a recording that has just ended.
    pub(super) async fn diagnose(&self, recording: &RecordingInfo) -> Option<RecordingDiagnosis> {
        Some(warpwatch_analysis::recording_diagnosis(&self.engine.snapshot().await?, recording))
    }

    /// Looks up the process that the selector names, if it names one, with its descendants.
    pub(super) async fn resolve_scope(
        &self,
        mut selector: Selector,
        caller_pid: u32,
    ) -> ControlResult<RecordingScope> {
        self.tenants.add_sluids(&mut selector);
        let root_pid = if selector.caller { Some(caller_pid) } else { selector.pid };
        let Some(pid) = root_pid else { return Ok(RecordingScope { selector, root: None }) };
        if pid == 0 {
            return Err(ControlError::bad_request(
                "the agent cannot see this process: it is in another pid namespace",
            ));
        }
        let tenants = self.tenants.clone();
        let look_up = move || {
            let ProcessInfo { id, workload, .. } = warpwatch_host::read_process(pid, &tenants)?;
            Some(RootProcess {
                processes: warpwatch_host::with_descendants(id, MAX_DESCENDANTS),
                workload,
                user: warpwatch_host::user_of(id),
            })
        };
        match tokio::task::spawn_blocking(look_up).await {
            Ok(root @ Some(_)) => Ok(RecordingScope { selector, root }),
            _ => {
                let snapshot =
                    self.engine.snapshot().await.ok_or_else(ControlError::engine_stuck)?;
                let on_gpus = snapshot.observations.iter();
                let on_gpus = on_gpus.map(|one| (Some(one.id.pid), &*one.labels.workload));
                let choices = SelectorChoices::new(&selector, on_gpus).list();
                let message = format!("there is no process {pid}; on the GPUs {choices}");
                Err(ControlError::new(StatusCode::NOT_FOUND, message))
            }
        }
    }

    /// Returns once the recording sees every call that is made from then on.
    pub(super) async fn open_recording(
        &self,
        kind: RecordingKind,
        request: RecordingRequest,
    ) -> ControlResult<RecordingInfo> {
        let id = request.id.clone();
        let root = request.scope.root.as_ref().and_then(|root| root.processes.first().copied());
        let opened = self.ask_engine(Query::OpenRecording(Box::new(request)), kind, &id).await;
        self.recordings_changed.notify_waiters();
        // The root is watched even after a failure: a slow engine may still open the recording.
        if let Some(root) = root {
            let watcher = RootWatcher {
                engine: self.engine.clone(),
                recordings_changed: self.recordings_changed.clone(),
                recording_id: id.clone(),
                root,
            };
            tokio::spawn(watcher.run());
        }
        opened?;
        loop {
            let query = Query::RecordingStart { id: id.clone() };
            let answer = self.ask_engine(query, kind, &id).await?;
            sleep(SETTLING_TIME).await;
            if let Answer::RecordingStart(Some(info)) = answer {
                log::info!("the {kind} {id} has begun");
                return Ok(info);
            }
        }
    }
}
