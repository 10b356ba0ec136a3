//! The routes that pause and resume the agent. Each answers once every collector has followed.

use std::time::Duration;

use hyper::StatusCode;
use tokio::time::{Instant, sleep};
use warpwatch_model::control::{PauseAnswer, PauseRequest, SETTLE_LIMIT};
use warpwatch_runtime::pause::PauseProgress;

use super::ControlServer;
use super::request::{ControlError, ControlResult, ok_json, parse_duration};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
enum WantedState {
    Paused,
    Running,
}

impl ControlServer {
    pub(super) async fn pause(&self, request: PauseRequest) -> ControlResult {
        let length = parse_duration("seconds", request.seconds)?;
        let end = length.map_or("resumed".into(), |length| {
            format!("{} have passed", humantime::format_duration(length))
        });
        log::info!("pausing until {end}");
        self.pause.begin(length);
        self.wait_until(WantedState::Paused).await
    }

    pub(super) async fn resume(&self) -> ControlResult {
        log::info!("resuming");
        self.pause.end();
        self.wait_until(WantedState::Running).await
    }

    async fn wait_until(&self, wanted: WantedState) -> ControlResult {
        let deadline = Instant::now() + SETTLE_LIMIT;
        let failure = loop {
            let PauseProgress { is_paused, lagging, left_behind } = self.pause.progress();
            let lagging = lagging.join(" and ");
            match wanted {
                WantedState::Paused if !is_paused => {
                    break "the pause ended before everything was released".to_owned();
                }
                WantedState::Running if is_paused => {
                    break "the agent has been paused again".to_owned();
                }
                _ if lagging.is_empty() => {
                    return ok_json(&PauseAnswer { paused: is_paused, left_behind });
                }
                _ if Instant::now() < deadline => sleep(POLL_INTERVAL).await,
                WantedState::Paused => {
                    break format!(
                        "the agent is paused, but {lagging} has not let go of its driver yet"
                    );
                }
                WantedState::Running => {
                    break format!("the agent has resumed, but {lagging} is still starting");
                }
            }
        };
        Err(ControlError::new(StatusCode::CONFLICT, failure))
    }
}
