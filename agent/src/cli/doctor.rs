//! `warpwatch doctor`: checks whether the agent could do its job here, with these options.

use std::net::TcpListener;

use anyhow::{Context as _, Result, ensure};
use rustix::fs::Access;
use serde::Serialize;
use warpwatch_export::otlp;
use warpwatch_model::control::CONTROL_SOCKET;
use warpwatch_model::health::Health;
use warpwatch_runtime::check::{Check, CheckResult};
use warpwatch_tools::client::AgentClient;

use crate::collectors::HostCollectors;
use crate::config::Options;
use crate::server::{WebConfig, listeners};

#[derive(clap::Args)]
pub struct DoctorFlags {
    /// Print the checks as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    options: Options,
}

/// The checks are printed in this order, with what others depend on first. Any other comes last.
const CHECK_ORDER: [&str; 6] =
    ["kernel", "privileges", "namespaces", "libraries", "driver", "probes"];

#[derive(Serialize)]
struct DoctorReport<'a> {
    ok: bool,
    checks: &'a [Check],
}

/// Options that cannot be read are a failed check too.
pub fn run(options: Result<Options>, flags: &DoctorFlags) -> Result<()> {
    let checks = match options.and_then(|options| options.check().map(|()| options)) {
        Ok(options) => check_all(&options)?,
        Err(error) => vec![Check::problem(
            "options",
            CheckResult::Fail,
            format!("{error:#}"),
            "correct that setting",
        )],
    };
    let ok = checks.iter().all(|check| check.result != CheckResult::Fail);
    if flags.json {
        println!("{:#}", serde_json::to_value(DoctorReport { ok, checks: &checks })?);
    } else {
        checks.iter().for_each(print);
    }
    ensure!(ok, "the agent cannot do its job here; the checks marked FAIL say why");
    Ok(())
}

fn print(Check { name, result, detail, fix }: &Check) {
    let result = match result {
        CheckResult::Ok => "ok",
        CheckResult::Warn => "warn",
        CheckResult::Fail | CheckResult::FailUnlessAnythingIsWatched => "FAIL",
    };
    println!("{result:<5} {name:<11} {detail}");
    if let Some(fix) = fix {
        println!("{:<12} fix: {fix}", "");
    }
}

fn check_all(options: &Options) -> Result<Vec<Check>> {
    let mut collectors = HostCollectors::new(options)?.list;
    let reports: Vec<_> = collectors.iter_mut().map(|collector| collector.check()).collect();
    let is_anything_watched = reports.iter().any(|report| report.has_something_to_watch);
    let mut checks: Vec<_> = reports.into_iter().flat_map(|report| report.checks).collect();
    for check in &mut checks {
        if check.result == CheckResult::FailUnlessAnythingIsWatched {
            check.result = if is_anything_watched { CheckResult::Warn } else { CheckResult::Fail };
        }
    }
    checks.sort_by_key(|check| {
        CHECK_ORDER.iter().position(|name| *name == check.name).unwrap_or(CHECK_ORDER.len())
    });
    checks.push(check_port(options));
    checks.extend(check_further_ports(options));
    checks.push(check_exports(options));
    Ok(checks)
}

fn check_port(options: &Options) -> Check {
    let address = options.listen;
    let Err(error) = TcpListener::bind(address) else {
        return Check::ok("port", format!("{address} is free"));
    };
    if has_running_agent(options) {
        return Check::ok("port", format!("a running agent is listening on {address}"));
    }
    Check::problem(
        "port",
        CheckResult::Fail,
        format!("cannot listen on {address}: {error}"),
        "stop the program that uses the port, or set --listen",
    )
}

/// A running agent has these addresses itself, or says in its log that it waits for them.
fn check_further_ports(options: &Options) -> Vec<Check> {
    if options.also_listen.is_empty() || has_running_agent(options) {
        return Vec::new();
    }
    let further =
        options.also_listen.iter().filter(|one| !listeners::covers(options.listen, **one));
    let checks = further.map(|address| match TcpListener::bind(address) {
        Ok(_) => Check::ok("port", format!("{address} is free")),
        Err(error) => Check::problem(
            "port",
            CheckResult::Warn,
            format!("cannot also listen on {address}: {error}"),
            "stop the program that uses the port, and the agent will take it",
        ),
    });
    checks.collect()
}

/// Whether the agent behind the control socket serves its metrics on the port of `--listen`.
fn has_running_agent(options: &Options) -> bool {
    let agent = AgentClient::Socket(options.runtime_dir.join(CONTROL_SOCKET));
    let Ok(body) = agent.get("/api/v1/health") else { return false };
    let Ok(health) = serde_json::from_slice::<Health>(&body) else { return false };
    let ending = format!(":{}/metrics", options.listen.port());
    health.exporters.iter().any(|exporter| exporter.endpoint.ends_with(&ending))
}

fn check_exports(options: &Options) -> Check {
    let check = || {
        let web_config = options.web_config.as_deref().map(WebConfig::read).transpose()?;
        if options.serve_stacks {
            web_config.unwrap_or_default().check_can_serve_stacks()?;
        }
        for file in options.event_log.iter().chain(&options.textfile) {
            let folder = file.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref());
            rustix::fs::access(folder, Access::WRITE_OK)
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
        let variables = otlp::OtelVariables::of_process();
        otlp::Settings::read(&variables, otlp::METRICS)?;
        otlp::Settings::read(&variables, otlp::TRACES)?;
        if otlp::Settings::read(&variables, otlp::LOGS)?.is_some() {
            otlp::LogLimits::read(&variables);
        }
        variables.ensure_none_ignored()
    };
    match check() {
        Ok(()) => {
            Check::ok("exports", "the export settings and this shell's OTEL_* variables are valid")
        }
        Err(error) => Check::problem(
            "exports",
            CheckResult::Fail,
            format!("{error:#}"),
            "correct that setting",
        ),
    }
}
