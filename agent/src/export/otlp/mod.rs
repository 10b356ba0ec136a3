//! OTLP metrics and traces, as the standard `OTEL_*` variables configure them.

mod convert;
mod sender;
mod settings;
mod traces;

use std::io;
use std::time::{Duration, Instant};

pub use convert::{Request, batches, request};
pub use sender::Sender;
pub use settings::{METRICS, Settings, TRACES};
pub use traces::{TraceExporter, send_trace};

use crate::engine::{Delivered, Export, Input};
use crate::pipeline::{Inbox, Reporter};
use crate::source::{Source, Status};

/// Counters are cumulative, so the next collection makes up for one that is given up.
const LONGEST_TRY: Duration = Duration::from_secs(60);

pub fn start(settings: Settings, inbox: Inbox) -> io::Result<()> {
    let (endpoint, interval) = (settings.shown_endpoint(), settings.interval);
    let mut sender = Sender::new(settings)?;
    let run = move || {
        let mut reporter = Reporter::new(Source::Otlp, &inbox);
        inbox.send(Input::Exporter("otlp", endpoint.clone()));
        inbox.wait_until_ready();
        while let Some(snapshot) = inbox.blocking_snapshot() {
            let began = Instant::now();
            let converted = request(&snapshot);
            drop(snapshot);
            let failed = |error: &anyhow::Error| {
                Status::failed("export_failed", format!("cannot export to {endpoint}: {error:#}"))
            };
            let outcome = converted.and_then(|(request, size)| {
                sender.send(batches(request), interval.min(LONGEST_TRY), |error| {
                    reporter.report(failed(error))
                })?;
                Ok(Delivered { took: began.elapsed(), ..size })
            });
            reporter.report(
                outcome
                    .as_ref()
                    .map_or_else(failed, |_| Status::healthy(format!("exporting to {endpoint}"))),
            );
            let (endpoint, delivered) = (endpoint.clone(), outcome.ok());
            inbox.send(Input::Export(Export { exporter: "otlp", endpoint, delivered }));
            std::thread::sleep(interval.saturating_sub(began.elapsed()).max(sender.rest()));
        }
    };
    std::thread::Builder::new().name("otlp".into()).spawn(run).map(drop)
}
