//! Sends the queued log events in batches. Unlike a counter, an event is not made up for by the next
//! one, so a batch is tried again for as long as the receiver's failure is a passing one.

use std::io;
use std::time::{Duration, Instant, UNIX_EPOCH};

use warpwatch_export::otlp::{self, LogBatch, LogLimits, SendFailure};
use warpwatch_model::exports::{ExportAttempt, ExportSize};
use warpwatch_model::messages::Input;
use warpwatch_model::source::{Source, SourceStatus};
use warpwatch_runtime::collector::{Collector, CollectorSpec, Mailbox};
use warpwatch_runtime::context::CollectorContext;

use super::queue::{LogQueue, QueueState};

pub const SOURCE: Source = Source::new("otlp_logs");
const FIX: &str = "check the receiver, or set OTEL_LOGS_EXPORTER=none to send no logs";
/// The wait between tries while the agent stops.
const FLUSH_RETRY_DELAY: Duration = Duration::from_millis(200);

pub struct LogSender {
    pub queue: LogQueue,
    sender: otlp::Sender,
    limits: LogLimits,
    hostname: String,
    timeout: Duration,
    is_asked_for: bool,
}

impl LogSender {
    pub fn new(settings: otlp::Settings, limits: LogLimits, hostname: String) -> io::Result<Self> {
        let otlp::Settings { timeout, is_asked_for, .. } = settings;
        let (queue, sender) = (LogQueue::new(limits.queue_size), otlp::Sender::new(settings)?);
        Ok(Self { queue, sender, limits, hostname, timeout, is_asked_for })
    }

    fn next_batch(&self, context: &CollectorContext) -> LogBatch {
        let LogLimits { batch_size, delay, .. } = self.limits;
        context.idle(|| {
            drop(self.queue.wait_until(Duration::MAX, |state| !state.waiting.is_empty()));
            let is_due =
                |state: &QueueState| state.is_flushing || state.waiting.len() >= batch_size;
            drop(self.queue.wait_until(delay, is_due));
        });
        // The engine's thread takes the same lock, so it is not held while an event is converted.
        let events = std::iter::from_fn(|| self.queue.change(|state| state.waiting.pop_front()));
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        LogBatch::new(&self.hostname, events.take(batch_size), now)
    }

    /// Returns how many of the records are lost.
    fn deliver(&mut self, batch: &LogBatch, context: &CollectorContext) -> usize {
        let (endpoint, mut attempt) = (self.sender.shown_endpoint(), 0);
        loop {
            let began = Instant::now();
            let outcome = self.sender.send_logs_once(batch);
            context.report(&SOURCE, self.status(outcome.as_ref().err()));
            let size = ExportSize { families: 1, series: batch.records, took: began.elapsed() };
            context.send(Input::Export(ExportAttempt {
                exporter: SOURCE.name().to_owned(),
                endpoint: endpoint.clone(),
                delivered: outcome.is_ok().then_some(size),
                snapshot_taken_at: None,
            }));
            match outcome {
                Ok(()) => return 0,
                Err(SendFailure::Rejected { count, .. }) => return count.min(batch.records),
                Err(SendFailure::Permanent(_) | SendFailure::UnknownSignal(_)) => {
                    return batch.records;
                }
                Err(SendFailure::Retryable { .. }) => attempt += 1,
            }
            self.report_dropped(0, context);
            let wait = self.sender.wait_before_retry(attempt);
            context.idle(|| {
                if self.queue.wait_until(wait, |state| state.is_flushing).is_flushing {
                    std::thread::sleep(self.sender.remaining_throttle().max(FLUSH_RETRY_DELAY));
                }
            });
        }
    }

    fn status(&self, failure: Option<&SendFailure>) -> SourceStatus {
        let endpoint = self.sender.shown_endpoint();
        let Some(failure) = failure else {
            return self.sender.healthy(format!("finished jobs and incidents go to {endpoint}"));
        };
        let error = failure.error();
        match failure {
            // The general endpoint may be that of a backend for metrics, which is no fault.
            SendFailure::UnknownSignal(_) if !self.is_asked_for => SourceStatus::unsupported(
                "no_logs",
                format!("{endpoint} does not accept logs: {error:#}"),
            )
            .with_fix("set OTEL_EXPORTER_OTLP_LOGS_ENDPOINT, or OTEL_LOGS_EXPORTER=none"),
            _ => SourceStatus::failed(
                "export_failed",
                format!("cannot export to {endpoint}: {error:#}"),
            )
            .with_fix(FIX),
        }
    }

    fn report_dropped(&self, refused: usize, context: &CollectorContext) {
        let records =
            refused as u64 + self.queue.change(|state| std::mem::take(&mut state.dropped));
        context.send(Input::ExportDropped { exporter: SOURCE.name().to_owned(), records });
    }
}

impl Collector for LogSender {
    fn spec(&self) -> CollectorSpec {
        let spec = CollectorSpec::new("otlp-logs", [SOURCE]);
        CollectorSpec { heartbeat_limit: spec.heartbeat_limit + self.timeout, ..spec }
    }

    fn mailbox(&mut self) -> Option<Box<dyn Mailbox>> {
        Some(Box::new(self.queue.clone()))
    }

    fn run(&mut self, context: &CollectorContext) {
        let (exporter, endpoint) = (SOURCE.name().to_owned(), self.sender.shown_endpoint());
        context.send(Input::ExporterStarted { exporter, endpoint });
        self.report_dropped(0, context);
        context.report(&SOURCE, self.status(None));
        while context.should_run() {
            let batch = self.next_batch(context);
            let lost = self.deliver(&batch, context);
            self.report_dropped(lost, context);
            self.queue.change(|state| state.unfinished -= batch.records);
        }
    }
}
