//! OTLP metrics and traces, as the standard `OTEL_*` variables configure them.

mod convert;
mod exporter;
mod reply;
mod resource;
mod sender;
mod settings;
mod traces;
mod transport;
mod variables;

pub use convert::{Request, batches, request};
pub use exporter::OtlpExporter;
pub use sender::Sender;
pub use settings::{METRICS, Settings, TRACES};
pub use traces::send_trace;
