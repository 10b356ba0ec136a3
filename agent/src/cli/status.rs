//! `warpwatch status`: the running agent's sources and exporters.

use std::io::Write as _;

use anyhow::Result;
use serde_json::Value;

use super::client::Connection;
use crate::export::Format;
use crate::server::control::Request;

#[derive(clap::Args)]
pub struct Options {
    /// Print what /api/v1/health gives
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    agent: Connection,
}

pub fn run(options: &Options) -> Result<()> {
    let (bytes, mut out) =
        (options.agent.ask(&Request::Export { format: Format::Health })?, std::io::stdout());
    if options.json {
        return Ok(out.write_all(&bytes)?);
    }
    let health: Value = serde_json::from_slice(&bytes)?;
    let text = |value: &Value| value.as_str().unwrap_or_default().replace(char::is_control, " ");
    let rows = |name: &str| health[name].as_array().into_iter().flatten();
    writeln!(
        out,
        "warpwatch on {}\n\n{:<14} {:<12} DETAIL",
        text(&health["hostname"]),
        "SOURCE",
        "STATE"
    )?;
    for row in rows("sources") {
        writeln!(
            out,
            "{:<14} {:<12} {}",
            text(&row["source"]),
            text(&row["state"]),
            text(&row["detail"])
        )?;
    }
    writeln!(out, "\nEXPORTER    FAMILIES  SERIES  TOOK ms  LAST s AGO  FAILURES  ENDPOINT")?;
    for row in rows("exporters") {
        let cell = |value: Option<f64>| value.map_or("-".to_owned(), |value| format!("{value:.0}"));
        let [families, series, failures] =
            ["families", "series", "failures"].map(|key| cell(row[key].as_f64()));
        let took = cell(row["duration_seconds"].as_f64().map(|seconds| seconds * 1e3));
        let times = health["timestamp_seconds"]
            .as_f64()
            .zip(row["last_success_timestamp_seconds"].as_f64());
        let (ago, name, endpoint) = (
            cell(times.map(|(now, then)| now - then)),
            text(&row["exporter"]),
            text(&row["endpoint"]),
        );
        writeln!(
            out,
            "{name:<11} {families:>8} {series:>7} {took:>8} {ago:>11} {failures:>9}  {endpoint}"
        )?;
    }
    Ok(())
}
