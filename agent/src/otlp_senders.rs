//! Makes the OTLP senders that the `OTEL_*` variables ask for. A mistake in those variables never
//! stops the agent, since other programs share them and /metrics does not depend on them.

use anyhow::{Error, Result};
use warpwatch_export::Exporter as _;
use warpwatch_export::otlp::{self, LogLimits, OtelVariables, OtlpExporter, Settings};
use warpwatch_model::source::{Source, SourceStatus};
use warpwatch_runtime::collector::{Collector, CollectorSpec};
use warpwatch_runtime::context::CollectorContext;

use crate::engine_handle::EngineHandle;
use crate::log_export::{self, LogQueue, LogSender};
use crate::push::PushLoop;
use crate::trace_export::{TraceQueue, TraceSender};

/// A working sender of traces has no source, because each trace says how its export went.
const TRACES_SOURCE: Source = Source::new("otlp_traces");

#[derive(Default)]
pub struct OtlpSenders {
    pub collectors: Vec<Box<dyn Collector>>,
    pub traces: Option<TraceQueue>,
    pub logs: Option<LogQueue>,
}

impl OtlpSenders {
    pub fn new(engine: &EngineHandle, hostname: String) -> Result<Self> {
        let (variables, mut senders) = (OtelVariables::of_process(), Self::default());
        let mut read = |signal, source| {
            Settings::read(&variables, signal).unwrap_or_else(|error| {
                senders.collectors.push(Box::new(Misconfigured { source, error }));
                None
            })
        };
        let metrics = read(otlp::METRICS, OtlpExporter::SOURCE);
        let traces = read(otlp::TRACES, TRACES_SOURCE);
        let logs = read(otlp::LOGS, log_export::SOURCE);

        if let Some(settings) = metrics {
            let exporter = OtlpExporter::new(settings)?;
            senders.collectors.push(Box::new(PushLoop { exporter, engine: engine.clone() }));
        }
        if let Some(settings) = traces {
            let sender = TraceSender::new(settings)?;
            senders.traces = Some(sender.queue.clone());
            senders.collectors.push(Box::new(sender));
        }
        if let Some(settings) = logs {
            let sender = LogSender::new(settings, LogLimits::read(&variables), hostname)?;
            senders.logs = Some(sender.queue.clone());
            senders.collectors.push(Box::new(sender));
        }
        for mistake in variables.ignored() {
            log::warn!("{mistake}; that setting is ignored");
        }
        Ok(senders)
    }
}

/// Stands in for a sender that has no usable endpoint, headers or certificates, and says so.
struct Misconfigured {
    source: Source,
    error: Error,
}

impl Collector for Misconfigured {
    fn spec(&self) -> CollectorSpec {
        CollectorSpec::new(self.source.name(), [self.source.clone()])
    }

    fn run(&mut self, context: &CollectorContext) {
        let status = SourceStatus::failed("misconfigured", format!("{:#}", self.error));
        context
            .report(&self.source, status.with_fix("correct that setting, and restart the agent"));
        while context.should_run() {
            context.idle(std::thread::park);
        }
    }
}
