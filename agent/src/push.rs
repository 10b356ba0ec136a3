//! The one loop behind every exporter that delivers on a timer.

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
        let (exporter, endpoint) = (E::SOURCE.name().to_owned(), self.exporter.endpoint());
        context.send(Input::ExporterStarted {
            exporter: exporter.clone(),
            endpoint: endpoint.clone(),
        });
        // The first delivery would otherwise lack every source that is still starting.
        while !self.engine.is_ready() {
            context.sleep(READINESS_POLL_INTERVAL);
        }
        while context.should_run() {
            let began = Instant::now();
            if let Some(snapshot) = context.idle(|| self.engine.blocking_snapshot()) {
                let snapshot_taken_at = Some(snapshot.taken_at);
                let outcome =
                    self.exporter.deliver(snapshot, &|status| context.report(&E::SOURCE, status));
                let delivered =
                    outcome.as_ref().ok().map(|size| ExportSize { took: began.elapsed(), ..*size });
                context
                    .report(&E::SOURCE, outcome.err().unwrap_or_else(|| self.exporter.healthy()));
                let (exporter, endpoint) = (exporter.clone(), endpoint.clone());
                context.send(Input::Export(ExportAttempt {
                    exporter,
                    endpoint,
                    delivered,
                    snapshot_taken_at,
                }));
            }
            context.sleep(self.exporter.wait_after(began.elapsed()));
        }
    }
}
