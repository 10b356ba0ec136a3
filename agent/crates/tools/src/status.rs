//! `warpwatch status`: the running agent's verdict, figures, sources and exporters.

use std::io::Write as _;

use anyhow::Result;
use serde_json::Value;
use warpwatch_model::units::{self, known};

use crate::client::Viewer;

#[derive(clap::Args)]
pub struct StatusFlags {
    /// Print what /api/v1/health gives
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    agent: Viewer,
}

pub fn run(options: &StatusFlags) -> Result<()> {
    let (bytes, mut out) = (options.agent.agent()?.get("/api/v1/health")?, std::io::stdout());
    if options.json {
        return Ok(out.write_all(&bytes)?);
    }
    let health: Value = serde_json::from_slice(&bytes)?;
    let text = |value: &Value| value.as_str().unwrap_or_default().replace(char::is_control, " ");
    let rows = |name: &str| health[name].as_array().into_iter().flatten();
    writeln!(out, "{} is {}", text(&health["hostname"]), text(&health["verdict"]))?;
    rows("reasons").try_for_each(|reason| writeln!(out, "  {}", text(reason)))?;
    writeln!(out, "\n{}\n\n{:<14} {:<12} DETAIL", figures(&health), "SOURCE", "STATE")?;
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

fn figures(health: &Value) -> String {
    let show = |pointer: &str, unit: fn(f64) -> String| {
        known(health.pointer(pointer).and_then(Value::as_f64), unit)
    };
    let memory = |of| {
        let [used, total] =
            ["used", "total"].map(|part| show(&format!("/{of}/memory_{part}_bytes"), units::bytes));
        format!("memory {used} of {total}")
    };
    [
        format!("host       CPU {}, {}", show("/host/cpu_ratio", units::percent), memory("host")),
        format!(
            "GPUs       {}, utilization {}, {}",
            show("/gpus/count", units::count),
            show("/gpus/utilization_ratio", units::percent),
            memory("gpus")
        ),
        format!(
            "processes  {}, active {}, calls in flight {}",
            show("/processes", units::count),
            show("/active_processes", units::count),
            show("/calls_in_flight", units::count)
        ),
        format!(
            "errors     {} a second, {} of the last minute's results",
            show("/errors_per_second", units::count),
            show("/error_ratio", units::percent)
        ),
    ]
    .join("\n")
}
