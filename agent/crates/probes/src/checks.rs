//! Runs the checks of `doctor` on the kernel, the privileges, the libraries and the probes.

use rustix::thread::CapabilitySet as Capability;
use warpwatch_model::source::SourceState;
use warpwatch_runtime::check::{Check, CheckReport, CheckResult};

use crate::config::{IoctlMode, ProbeConfig};
use crate::startup;
use crate::targets::describe_library;

const CAPABILITIES: [(Capability, &str); 5] = [
    (Capability::SYS_ADMIN, "CAP_SYS_ADMIN"),
    (Capability::SYS_PTRACE, "CAP_SYS_PTRACE"),
    (Capability::DAC_READ_SEARCH, "CAP_DAC_READ_SEARCH"),
    (Capability::LEASE, "CAP_LEASE"),
    (Capability::SYSLOG, "CAP_SYSLOG"),
];

pub fn run(config: &ProbeConfig) -> CheckReport {
    let probes = startup::self_test(config);
    let is_disabled = probes.state == SourceState::Disabled;
    // What the probes need matters only if they are wanted and do not work.
    let severity =
        if probes.state.is_up() || is_disabled { CheckResult::Warn } else { CheckResult::Fail };
    let libraries = libcuda(config);
    CheckReport {
        has_something_to_watch: libraries.result == CheckResult::Ok && !is_disabled,
        checks: vec![
            kernel(config, severity),
            privileges(severity),
            libraries,
            Check::of_status("probes", &probes, CheckResult::Fail, "set --probes on"),
        ],
    }
}

fn kernel(config: &ProbeConfig, severity: CheckResult) -> Check {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let kernel = format!("Linux {release} on {}", warpwatch_host::machine());
    let needs =
        [("BTF", "/sys/kernel/btf/vmlinux"), ("uprobes", "/sys/bus/event_source/devices/uprobe")];
    match needs.iter().find(|(_, path)| !std::path::Path::new(path).exists()) {
        Some((what, _)) => Check::problem(
            "kernel",
            severity,
            format!("{kernel} has no {what}"),
            "use a kernel with CONFIG_DEBUG_INFO_BTF and CONFIG_UPROBE_EVENTS",
        ),
        None if warpwatch_host::has_kprobes() => {
            Check::ok("kernel", format!("{kernel}, with BTF, uprobes and kprobes"))
        }
        None if config.ioctls == IoctlMode::Off => {
            Check::ok("kernel", format!("{kernel}, with BTF and uprobes"))
        }
        None => Check::problem(
            "kernel",
            CheckResult::Warn,
            format!("{kernel} has no kprobes, so tracing ioctls slows every system call"),
            "set --ioctls off if that matters",
        ),
    }
}

fn privileges(severity: CheckResult) -> Check {
    let effective =
        rustix::thread::capabilities(None).map_or(Capability::empty(), |sets| sets.effective);
    let missing: Vec<_> = CAPABILITIES
        .iter()
        .filter(|(capability, _)| !effective.contains(*capability))
        .map(|(_, name)| *name)
        .collect();
    if missing.is_empty() {
        return Check::ok("privileges", "it has every capability that it needs");
    }
    Check::problem(
        "privileges",
        severity,
        format!("it lacks {}", missing.join(", ")),
        "run it as root, or in a privileged container",
    )
}

fn libcuda(config: &ProbeConfig) -> Check {
    let is_named = !config.named_libraries.is_empty();
    let files = if is_named {
        config.named_libraries.clone()
    } else {
        warpwatch_host::find_library(&config.host_root, "libcuda.so.1")
    };
    let descriptions: Vec<_> = files.iter().map(|file| describe_library(file)).collect();
    let first_error = descriptions.iter().find_map(|description| description.as_ref().err());
    let first_usable = descriptions.iter().find_map(|description| description.as_ref().ok());
    match (first_error, first_usable) {
        (Some(error), _) if is_named => Check::problem(
            "libraries",
            CheckResult::Fail,
            format!("{error:#}"),
            "correct --libcuda",
        ),
        (_, Some(usable)) => Check::ok("libraries", usable),
        _ => Check::problem(
            "libraries",
            CheckResult::Warn,
            "the host has no libcuda.so.1, so a job's first calls will be missed",
            "install the NVIDIA driver, or set --host-root",
        ),
    }
}
