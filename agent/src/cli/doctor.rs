//! `warpwatch doctor`: whether the agent could do its job here, with these options.

use std::net::TcpListener;

use anyhow::{Context as _, Result, ensure};
use rustix::fs::Access;
use rustix::thread::CapabilitySet as Capability;
use serde::Serialize;

use super::client::Agent;
use crate::config::{IoctlMode, Options};
use crate::export::otlp;
use crate::host::{self, Tenants};
use crate::server::WebConfig;
use crate::server::control;
use crate::source::{State, Status};
use crate::{devices, probes};

const CAPABILITIES: [(Capability, &str); 5] = [
    (Capability::SYS_ADMIN, "CAP_SYS_ADMIN"),
    (Capability::SYS_PTRACE, "CAP_SYS_PTRACE"),
    (Capability::DAC_READ_SEARCH, "CAP_DAC_READ_SEARCH"),
    (Capability::LEASE, "CAP_LEASE"),
    (Capability::SYSLOG, "CAP_SYSLOG"),
];

#[derive(clap::Args)]
pub struct Flags {
    /// Print the checks as JSON
    #[arg(long)]
    pub json: bool,

    #[command(flatten)]
    options: Options,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    /// The agent runs, and sees less.
    Warn,
    Fail,
}

#[derive(Serialize)]
struct Check {
    check: &'static str,
    result: Verdict,
    detail: String,
    fix: Option<String>,
}

impl Check {
    fn ok(check: &'static str, detail: impl Into<String>) -> Self {
        Self { check, result: Verdict::Ok, detail: detail.into(), fix: None }
    }

    fn bad(check: &'static str, result: Verdict, detail: impl Into<String>, fix: &str) -> Self {
        Self { check, result, detail: detail.into(), fix: Some(fix.to_owned()) }
    }

    /// A source's detail has its fix after the last semicolon, where it knows one.
    fn of(check: &'static str, status: &Status, if_down: Verdict, fix: &str) -> Self {
        let own = status
            .detail
            .rsplit_once("; ")
            .map(|(detail, own)| (detail, if own.starts_with("waiting") { fix } else { own }));
        let (detail, fix) = own.unwrap_or((&status.detail, fix));
        match status.state {
            State::Healthy => Self::ok(check, &status.detail),
            State::Failed | State::Unsupported => Self::bad(check, if_down, detail, fix),
            _ => Self::bad(check, Verdict::Warn, detail, fix),
        }
    }
}

/// Options that cannot be read are a failed check too.
pub fn run(options: Result<Options>, as_json: bool) -> Result<()> {
    let checks = match options.and_then(|options| options.check_paths().map(|()| options)) {
        Ok(options) => check_all(&options)?,
        Err(error) => {
            vec![Check::bad("options", Verdict::Fail, format!("{error:#}"), "correct that setting")]
        }
    };
    let can_run = checks.iter().all(|check| check.result != Verdict::Fail);
    if as_json {
        println!("{:#}", serde_json::json!({ "ok": can_run, "checks": checks }));
    }
    for Check { check, result, detail, fix } in checks.iter().filter(|_| !as_json) {
        println!("{:<5} {check:<11} {detail}", ["ok", "warn", "FAIL"][*result as usize]);
        fix.iter().for_each(|fix| println!("{:<12} fix: {fix}", ""));
    }
    ensure!(can_run, "the agent cannot do its job here");
    Ok(())
}

fn check_all(options: &Options) -> Result<Vec<Check>> {
    let probes = probes::try_out(options);
    let if_needed = if probes.state.is_up() || probes.state == State::Disabled {
        Verdict::Warn
    } else {
        Verdict::Fail
    };
    let (gpus, has_npus) = devices::try_out(options)?;
    let libcuda = libcuda(options);
    let has_work = gpus.state.is_up()
        || has_npus
        || (libcuda.result == Verdict::Ok && probes.state != State::Disabled);
    let if_missing = if has_work { Verdict::Warn } else { Verdict::Fail };
    Ok(vec![
        kernel(options, if_needed),
        privileges(if_needed),
        Check::of(
            "namespaces",
            &Tenants::new(options.host_root.clone()).status(),
            Verdict::Fail,
            "",
        ),
        libcuda,
        Check::of(
            "driver",
            &gpus,
            if_missing,
            "install and load the NVIDIA driver, or set --nvml or --host-root",
        ),
        Check::of("probes", &probes, Verdict::Fail, "set --probes on"),
        port(options),
        exports(options),
    ])
}

fn kernel(options: &Options, if_bad: Verdict) -> Check {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let kernel = format!("Linux {release} on {}", host::machine());
    let needs =
        [("BTF", "/sys/kernel/btf/vmlinux"), ("uprobes", "/sys/bus/event_source/devices/uprobe")];
    match needs.iter().find(|(_, path)| !std::path::Path::new(path).exists()) {
        Some((what, _)) => Check::bad(
            "kernel",
            if_bad,
            format!("{kernel} has no {what}"),
            "use a kernel with CONFIG_DEBUG_INFO_BTF and CONFIG_UPROBE_EVENTS",
        ),
        None if host::has_kprobes() => {
            Check::ok("kernel", format!("{kernel}, with BTF, uprobes and kprobes"))
        }
        None if options.ioctls == IoctlMode::Off => {
            Check::ok("kernel", format!("{kernel}, with BTF and uprobes"))
        }
        None => Check::bad(
            "kernel",
            Verdict::Warn,
            format!("{kernel} has no kprobes, so tracing ioctls slows every system call"),
            "set --ioctls off if that matters",
        ),
    }
}

fn privileges(if_bad: Verdict) -> Check {
    let held =
        rustix::thread::capabilities(None).map_or(Capability::empty(), |sets| sets.effective);
    let missing: Vec<_> = CAPABILITIES
        .iter()
        .filter(|(one, _)| !held.contains(*one))
        .map(|(_, name)| *name)
        .collect();
    if missing.is_empty() {
        return Check::ok("privileges", "it has every capability that it needs");
    }
    Check::bad(
        "privileges",
        if_bad,
        format!("it lacks {}", missing.join(", ")),
        "run it as root, or in a privileged container",
    )
}

fn libcuda(options: &Options) -> Check {
    let is_named = !options.libcuda.is_empty();
    let files = if is_named {
        options.libcuda.clone()
    } else {
        host::find_library(&options.host_root, "libcuda.so.1")
    };
    let found: Vec<_> = files.iter().map(|file| probes::describe_library(file)).collect();
    match (
        found.iter().find_map(|one| one.as_ref().err()),
        found.iter().find_map(|one| one.as_ref().ok()),
    ) {
        (Some(error), _) if is_named => {
            Check::bad("libraries", Verdict::Fail, format!("{error:#}"), "correct --libcuda")
        }
        (_, Some(found)) => Check::ok("libraries", found),
        _ => Check::bad(
            "libraries",
            Verdict::Warn,
            "the host has no libcuda.so.1, so a job's first calls will be missed",
            "install the NVIDIA driver, or set --host-root",
        ),
    }
}

fn port(options: &Options) -> Check {
    let address = options.listen;
    let Err(error) = TcpListener::bind(address) else {
        return Check::ok("port", format!("{address} is free"));
    };
    let health = Agent::Socket(options.runtime_dir.join(control::SOCKET)).get("/api/v1/health");
    if health.is_ok_and(|health| {
        String::from_utf8_lossy(&health).contains(&format!(":{}/metrics", address.port()))
    }) {
        return Check::ok("port", format!("a running agent has {address}"));
    }
    Check::bad(
        "port",
        Verdict::Fail,
        format!("cannot listen on {address}: {error}"),
        "stop what has the port, or set --listen",
    )
}

fn exports(options: &Options) -> Check {
    let check = || {
        options.web_config.as_deref().map(WebConfig::read).transpose()?;
        for file in options.event_log.iter().chain(&options.textfile) {
            let folder = file.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref());
            rustix::fs::access(folder, Access::WRITE_OK)
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
        otlp::Settings::from_environment(otlp::METRICS)
            .and(otlp::Settings::from_environment(otlp::TRACES))
    };
    match check() {
        Ok(_) => {
            Check::ok("exports", "no mistake in the files, or in this shell's OTEL_* variables")
        }
        Err(error) => {
            Check::bad("exports", Verdict::Fail, format!("{error:#}"), "correct that setting")
        }
    }
}
