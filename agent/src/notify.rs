//! Tells systemd that the agent is ready, and feeds its watchdog for as long as the engine works.

use std::convert::Infallible;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::time::sleep;

use crate::engine_handle::EngineHandle;

/// Without systemd, this does nothing.
fn tell(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        log::debug!("cannot notify systemd: {error}");
    }
}

pub async fn keep_informed(engine: EngineHandle) -> Infallible {
    while !engine.is_ready() {
        sleep(Duration::from_millis(50)).await;
    }
    tell(NotifyState::Ready);
    let Some(limit) = sd_notify::watchdog_enabled() else { return std::future::pending().await };
    loop {
        if engine.is_making_progress() {
            tell(NotifyState::Watchdog);
        }
        sleep(limit / 4).await;
    }
}

pub fn stopping() {
    tell(NotifyState::Stopping);
}
