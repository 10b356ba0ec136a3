//! `warpwatch status`: the running agent's verdict, findings, figures, sources and exporters.

use std::io::Write as _;

use anyhow::{Context as _, Result, anyhow, ensure};
use serde_json::Value;
use warpwatch_model::health::{Health, HealthVerdict, SourceHealth};
use warpwatch_model::units::{self, or_dash};

use crate::client::ReadOnlyAgentFlags;
use crate::host_check::of_host_alone;
use crate::progress::say;

#[derive(clap::Args)]
pub struct StatusFlags {
    /// Print the status as JSON, as the route /api/v1/health gives it
    #[arg(long)]
    json: bool,

    /// Exit with 0 if the host is healthy, 1 if degraded, 2 if failing, and 3 if there is no
    /// verdict
    ///
    /// There is no verdict if the agent does not answer within 10 seconds, or if the command has a
    /// mistake. With --host-only, there is also none if the agent is paused or can read no device.
    #[arg(long)]
    check: bool,

    /// Judge only the hardware, and ignore the jobs and the agent itself
    ///
    /// Use this option to decide whether to drain a node, so that a tenant's stuck job does not
    /// drain it.
    #[arg(long)]
    host_only: bool,

    #[command(flatten)]
    agent: ReadOnlyAgentFlags,
}

/// The exit status of `--check` without a verdict. 1 and 2, the usual ones for errors, are verdicts.
pub const NO_VERDICT: u8 = 3;

/// Returns the exit status.
pub fn run(options: &StatusFlags) -> Result<u8> {
    let fetched = fetch(options);
    if !options.check {
        let (health, json) = fetched?;
        return print(options, &health, &json).map(|()| 0);
    }
    let Ok((health, json)) = fetched.inspect_err(|error| say(format_args!("warpwatch: {error:#}")))
    else {
        return Ok(NO_VERDICT);
    };
    // The verdict stands even if nobody reads the text.
    let _ = print(options, &health, &json);
    Ok(match health.verdict {
        HealthVerdict::Healthy => 0,
        HealthVerdict::Degraded => 1,
        HealthVerdict::Failing => 2,
    })
}

/// Returns the health document, and its JSON.
fn fetch(options: &StatusFlags) -> Result<(Health, Vec<u8>)> {
    const NO_DOCUMENT: &str =
        "the answer is not a health document; check that a warpwatch agent is at that address";
    let json = options.agent.agent()?.get("/api/v1/health")?;
    let document: Value = serde_json::from_slice(&json).context(NO_DOCUMENT)?;
    // Every field has a default, so another server's answer could pass for that of a healthy host.
    ensure!(document["verdict"].is_string(), NO_DOCUMENT);
    let health = serde_json::from_value(document).context(NO_DOCUMENT)?;
    if !options.host_only {
        return Ok((health, json.into()));
    }
    let health = of_host_alone(health).map_err(|error| anyhow!(printable(&error.to_string())))?;
    let json = format!("{:#}\n", serde_json::to_value(&health)?);
    Ok((health, json.into()))
}

fn print(options: &StatusFlags, health: &Health, json: &[u8]) -> Result<()> {
    let mut out = std::io::stdout();
    if options.json {
        return Ok(out.write_all(json)?);
    }
    write!(out, "{} is {}", printable(&health.hostname), health.verdict.name())?;
    // A scheduler keeps only one line as its reason.
    match health.reasons.first().filter(|_| options.host_only) {
        Some(worst) => writeln!(out, ": {}", printable(worst))?,
        None => writeln!(out)?,
    }
    // An agent of an earlier release, or one whose engine is stuck, gives only reasons.
    for reason in health.reasons.iter().filter(|_| health.findings.is_empty()) {
        writeln!(out, "  {}", printable(reason))?;
    }
    for finding in &health.findings {
        writeln!(out, "\n{}", printable(&finding.headline(health.timestamp_seconds)))?;
        for line in finding.details() {
            writeln!(out, "  {}", printable(&line))?;
        }
    }
    if options.host_only {
        return Ok(());
    }
    if !health.unknowns.is_empty() {
        writeln!(out, "\nNot known:")?;
    }
    for unknown in &health.unknowns {
        writeln!(out, "  {}", printable(unknown))?;
    }
    writeln!(out, "\n{}\n\n{:<14} {:<12} DETAIL", summary_lines(health), "SOURCE", "STATE")?;
    for SourceHealth { source, state, detail, .. } in &health.sources {
        writeln!(out, "{:<14} {:<12} {}", printable(source), state.name(), printable(detail))?;
    }
    writeln!(out, "\nEXPORTER    FAMILIES  SERIES  TOOK ms  LAST s AGO  FAILURES  ENDPOINT")?;
    for row in &health.exporters {
        let whole = |value| or_dash(value, |value| format!("{value:.0}"));
        writeln!(
            out,
            "{:<11} {:>8} {:>7} {:>8} {:>11} {:>9}  {}",
            printable(&row.exporter),
            whole(row.families.map(|count| count as f64)),
            whole(row.series.map(|count| count as f64)),
            whole(row.duration_seconds.map(|seconds| seconds * 1e3)),
            whole(row.last_success_timestamp_seconds.map(|at| health.timestamp_seconds - at)),
            row.failures,
            printable(&row.endpoint),
        )?;
    }
    Ok(())
}

/// With `--address` the text comes from the network, so its control characters must not reach
/// the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn summary_lines(health: &Health) -> String {
    let count = |count: Option<usize>| or_dash(count.map(|count| count as f64), units::count);
    let percent = |ratio| or_dash(ratio, units::percent);
    let memory = |used: Option<u64>, total: Option<u64>| {
        let [used, total] =
            [used, total].map(|bytes| or_dash(bytes.map(|bytes| bytes as f64), units::bytes));
        format!("memory {used} of {total}")
    };
    let Health { host, gpus, .. } = health;
    [
        format!(
            "host       CPU {}, {}",
            percent(host.cpu_ratio),
            memory(host.memory_used_bytes, host.memory_total_bytes)
        ),
        format!(
            "GPUs       {}, utilization {}, {}",
            count(gpus.count),
            percent(gpus.utilization_ratio),
            memory(gpus.memory_used_bytes, gpus.memory_total_bytes)
        ),
        format!(
            "processes  {}, active {}, calls in flight {}",
            count(health.processes),
            count(health.active_processes),
            count(health.calls_in_flight)
        ),
        format!(
            "errors     {} a second, {} of the last minute's results",
            or_dash(health.errors_per_second, units::count),
            percent(health.error_ratio)
        ),
    ]
    .join("\n")
}
