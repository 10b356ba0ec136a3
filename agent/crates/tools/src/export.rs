//! `warpwatch export`: one export of the running agent's snapshot.

use std::io::Write as _;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result};
use prost::Message as _;
use warpwatch_export::otlp;

use crate::client::AgentFlags;
use crate::output::OutputFile;

/// A failed OTLP export is tried again for this long.
const RETRY_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ExportFormat {
    Prometheus,
    Json,
    Otlp,
}

#[derive(clap::Args)]
pub struct ExportFlags {
    /// Export the metrics in this format
    ///
    /// With otlp, the metrics are sent where this command's `OTEL_*` variables say. If those name
    /// no endpoint, or if you give --output, the metrics are written as OTLP JSON instead.
    #[arg(long, value_enum, default_value = "prometheus")]
    format: ExportFormat,

    /// Write to this file, and replace it atomically [default: standard output]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    agent: AgentFlags,
}

pub fn run(options: &ExportFlags) -> Result<()> {
    let agent = options.agent.control()?;
    if options.format == ExportFormat::Otlp
        && options.output.is_none()
        && let Some(settings) = otlp::Settings::from_environment(otlp::METRICS)?
    {
        let request = otlp::Request::decode(agent.get("/v1/otlp.pb")?)?;
        let endpoint = settings.shown_endpoint();
        if settings.temporality != otlp::Temporality::Cumulative {
            eprintln!(
                "a single export has no earlier values to take deltas from, so it is cumulative"
            );
        }
        let mut sender = otlp::Sender::new(settings)?;
        let sent = sender.send(otlp::batches(request), RETRY_LIMIT);
        sent.with_context(|| format!("cannot export to {endpoint}"))?;
        eprintln!("{}", sender.healthy(format!("sent to {endpoint}")).detail);
        return Ok(());
    }
    let bytes = agent.get(match options.format {
        ExportFormat::Prometheus => "/metrics",
        ExportFormat::Json => "/api/v1/snapshot",
        ExportFormat::Otlp => "/v1/otlp.json",
    })?;
    let Some(path) = &options.output else { return Ok(std::io::stdout().write_all(&bytes)?) };
    OutputFile::create(path)?.write(|file| Ok(file.write_all(&bytes)?))
}
