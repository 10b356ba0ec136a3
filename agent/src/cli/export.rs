//! `warpwatch export`: one export of the running agent's snapshot.

use std::io::Write as _;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result};
use prost::Message as _;

use super::client::Connection;
use crate::export::{Format, otlp, textfile};
use crate::server::control::Request;

const RETRY_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    Prometheus,
    Json,
    Otlp,
}

#[derive(clap::Args)]
pub struct Options {
    /// With otlp, it is sent where this command's OTEL_* variables say; with none of those, or with
    /// --output, it is written as OTLP JSON
    #[arg(long, value_enum, default_value = "prometheus")]
    format: Kind,

    /// Replace this file in one step [default: standard output]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    agent: Connection,
}

pub fn run(options: &Options) -> Result<()> {
    let fetch = |format| options.agent.ask(&Request::Export { format });
    if options.format == Kind::Otlp
        && options.output.is_none()
        && let Some(settings) = otlp::Settings::read(&|name| std::env::var(name).ok())?
    {
        let (request, endpoint) =
            (otlp::Request::decode(&*fetch(Format::OtlpProtobuf)?)?, settings.shown_endpoint());
        let sent = otlp::Sender::new(settings)?.send(request, RETRY_LIMIT, |_| {});
        sent.with_context(|| format!("cannot export to {endpoint}"))?;
        eprintln!("sent to {endpoint}");
        return Ok(());
    }
    let bytes = fetch(match options.format {
        Kind::Prometheus => Format::Prometheus,
        Kind::Json => Format::Json,
        Kind::Otlp => Format::OtlpJson,
    })?;
    let Some(path) = &options.output else { return Ok(std::io::stdout().write_all(&bytes)?) };
    // A link, a pipe or a device is written through, not replaced.
    let is_special = path.symlink_metadata().is_ok_and(|found| !found.is_file());
    let written =
        if is_special { std::fs::write(path, bytes) } else { textfile::replace(path, &bytes) };
    written.with_context(|| format!("cannot write {}", path.display()))
}
