//! The loop that takes snapshots from the engine and gives them to an exporter, on that exporter's
//! timer. The textfile and OTLP's metrics each run in one.

use std::time::{Duration, Instant};

use warpwatch_export::Exporter;
use warpwatch_model::exports::{ExportAttempt, ExportSize};
use warpwatch_model::messages::Input;
use warpwatch_runtime::collector::{Collector, CollectorSpec};
use warpwatch_runtime::context::CollectorContext;

use crate::engine_handle::EngineHandle;

const READINESS_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct PushLoop<E> {
    pub exporter: E,
    pub engine: EngineHandle,
}

impl<E: Exporter> Collector for PushLoop<E> {
    fn spec(&self) -> CollectorSpec {
        CollectorSpec {
            delays_readiness: false,
            heartbeat_limit: self.exporter.longest_delivery(),
            ..CollectorSpec::new(E::SOURCE.name(), [E::SOURCE])
        }
    }

    fn run(&mut self, context: &CollectorContext) {
        context.send(Input::ExporterStarted {
            exporter: E::SOURCE.name().to_owned(),
            endpoint: self.exporter.endpoint(),
        });
        // The first delivery would otherwise lack every source that is still starting.
        while !self.engine.is_ready() {
            context.sleep(READINESS_POLL_INTERVAL);
        }
        while context.should_run() {
            let began = Instant::now();
            if let Some(snapshot) = context.idle(|| self.engine.blocking_snapshot()) {
                let snapshot_taken_at = Some(snapshot.taken_at);
                let on_retry = |status| context.report(&E::SOURCE, status);
                let (status, delivered) = match self.exporter.deliver(snapshot, &on_retry) {
                    Ok(size) => (
                        self.exporter.healthy(),
                        Some(ExportSize { took: began.elapsed(), ..size }),
                    ),
                    Err(status) => (status, None),
                };
                context.report(&E::SOURCE, status);
                context.send(Input::Export(ExportAttempt {
                    exporter: E::SOURCE.name().to_owned(),
                    endpoint: self.exporter.endpoint(),
                    delivered,
                    snapshot_taken_at,
                }));
            }
            context.sleep(self.exporter.wait_after(began.elapsed()));
        }
    }
}
