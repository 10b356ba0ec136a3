//! Notifies systemd that the agent is ready, and feeds its watchdog for as long as the engine works.

use std::convert::Infallible;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::time::sleep;

use crate::engine_handle::EngineHandle;

/// Without systemd, this does nothing.
fn notify_systemd(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        log::debug!("cannot notify systemd: {error}");
    }
}

pub async fn report_readiness_and_progress(engine: EngineHandle) -> Infallible {
    while !engine.is_ready() {
        sleep(Duration::from_millis(50)).await;
    }
    notify_systemd(NotifyState::Ready);
    let Some(watchdog_timeout) = sd_notify::watchdog_enabled() else {
        return std::future::pending().await;
    };
    loop {
        if engine.is_making_progress() {
            notify_systemd(NotifyState::Watchdog);
        }
        sleep(watchdog_timeout / 4).await;
    }
}

pub fn report_stopping() {
    notify_systemd(NotifyState::Stopping);
}
