//! Pause and resume. Each answers once it is done.

use std::time::Duration;

use hyper::StatusCode;
use serde_json::json;
use tokio::time::{Instant, sleep};
use warpwatch_model::control::{PauseRequest, SETTLE_LIMIT};
use warpwatch_runtime::pause::PauseProgress;

use super::{Control, Handled, Refused, duration, ok};

impl Control {
    pub(super) async fn pause(&self, order: PauseRequest) -> Handled {
        let length = duration("seconds", order.seconds)?;
        let end = length.map_or("resumed".into(), |length| {
            format!("{} have passed", humantime::format_duration(length))
        });
        log::info!("pausing until {end}");
        self.pause.begin(length);
        self.settle(true).await
    }

    pub(super) async fn resume(&self) -> Handled {
        log::info!("resuming");
        self.pause.end();
        self.settle(false).await
    }

    async fn settle(&self, wants_pause: bool) -> Handled {
        let deadline = Instant::now() + SETTLE_LIMIT;
        let failure = loop {
            let PauseProgress { is_paused, lagging } = self.pause.progress();
            let behind = lagging.join(" and ");
            match (wants_pause, is_paused) {
                (true, false) => break "the pause ended before everything was released".to_owned(),
                (false, true) => break "the agent has been paused again".to_owned(),
                _ if behind.is_empty() => return ok(&json!({ "paused": is_paused })),
                _ if Instant::now() < deadline => sleep(Duration::from_millis(20)).await,
                (true, _) => {
                    break format!(
                        "the agent is paused, but {behind} has not let go of its driver yet"
                    );
                }
                (false, _) => {
                    break format!("the agent has resumed, but {behind} is still starting");
                }
            }
        };
        Err(Refused(StatusCode::CONFLICT, failure))
    }
}
