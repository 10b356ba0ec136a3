//! Sends OTLP requests from a blocking thread, and retries them with exponential backoff.

use std::hash::{BuildHasher as _, RandomState};
use std::io;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};
use hyper::body::Bytes;
use prost::Message;
use serde::Serialize;

use super::logs::LogBatch;
use super::reply::{self, SendFailure};
use super::settings::Settings;
use super::transport;

const MAX_ATTEMPTS: u32 = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
/// A receiver that asks for a longer wait than this gets only this.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

pub struct Sender {
    settings: Settings,
    runtime: tokio::runtime::Runtime,
    /// The end of the wait that the receiver has last asked for.
    throttled_until: Instant,
}

impl Sender {
    pub fn new(settings: Settings) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(1)
            .build()?;
        Ok(Self { settings, runtime, throttled_until: Instant::now() })
    }

    /// The endpoint in a form that can be shown to anyone.
    pub fn shown_endpoint(&self) -> String {
        self.settings.shown_endpoint()
    }

    /// What is left of the wait that the receiver has asked for.
    pub fn remaining_throttle(&self) -> Duration {
        self.throttled_until.saturating_duration_since(Instant::now())
    }

    /// Sends the batches in order, and stops at the first that fails for good. No retry begins
    /// after `retry_limit`. `on_retry` is called with each failure that is going to be retried.
    pub fn send(
        &mut self,
        batches: impl Iterator<Item = impl Message + Serialize>,
        retry_limit: Duration,
        mut on_retry: impl FnMut(&Error),
    ) -> Result<()> {
        let deadline = Instant::now() + retry_limit;
        for batch in batches {
            let body = transport::encode_body(&self.settings, &batch)?;
            for attempt in 1.. {
                let (error, retry_after) = match self.runtime.block_on(self.try_once(body.clone()))
                {
                    Ok(()) => break,
                    Err(
                        SendFailure::Permanent(error)
                        | SendFailure::UnknownSignal(error)
                        | SendFailure::Rejected { error, .. },
                    ) => return Err(error),
                    Err(SendFailure::Retryable { error, retry_after }) => {
                        (error, retry_after.unwrap_or_default().min(MAX_RETRY_AFTER))
                    }
                };
                self.throttled_until = Instant::now() + retry_after;
                let wait = backoff_after(attempt).max(retry_after);
                if attempt == MAX_ATTEMPTS || Instant::now() + wait > deadline {
                    return Err(error);
                }
                on_retry(&error);
                std::thread::sleep(wait);
            }
        }
        Ok(())
    }

    /// Leaves retries to the caller, who has to be able to cut a wait short.
    pub fn send_logs_once(&mut self, batch: &LogBatch) -> Result<(), SendFailure> {
        let body = transport::encode_body(&self.settings, &batch.request)
            .map_err(SendFailure::Permanent)?;
        let outcome = self.runtime.block_on(self.try_once(body));
        if let Err(SendFailure::Retryable { retry_after: Some(wait), .. }) = &outcome {
            self.throttled_until = Instant::now() + MAX_RETRY_AFTER.min(*wait);
        }
        outcome
    }

    /// The wait after this many failures in a row. It stops growing at about half a minute.
    pub fn wait_before_retry(&self, failures: u32) -> Duration {
        backoff_after(failures.clamp(1, 7)).max(self.remaining_throttle())
    }

    async fn try_once(&self, body: Bytes) -> Result<(), SendFailure> {
        let timeout = self.settings.timeout;
        let reply = tokio::time::timeout(timeout, transport::post(&self.settings, body))
            .await
            .unwrap_or_else(|_| Err(anyhow!("no answer within {timeout:?}")))
            .map_err(|error| SendFailure::Retryable { error, retry_after: None })?;
        reply::check(&reply, self.settings.protocol)
    }
}

/// The wait varies at random by a quarter each way, or a fleet of agents would retry all at once.
fn backoff_after(attempt: u32) -> Duration {
    let jitter = 0.75 + (RandomState::new().hash_one(attempt) % 512) as f64 / 1024.0;
    (FIRST_BACKOFF * (1 << (attempt - 1))).mul_f64(jitter)
}
