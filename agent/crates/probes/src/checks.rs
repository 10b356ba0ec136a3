//! Runs the checks of `doctor` on the kernel, the privileges, the libraries and the probes.

use std::path::{Path, PathBuf};

use warpwatch_model::cuda::Api;
use warpwatch_model::probes::ResultsMode;
use warpwatch_model::source::SourceState;
use warpwatch_runtime::check::{Check, CheckReport, CheckResult};

use crate::capabilities::MissingCapabilities;
use crate::config::{IoctlMode, ProbeConfig};
use crate::library_file::open_regular;
use crate::ranges::sites::RangeSites;
use crate::targets::describe_library;
use crate::{elf, startup};

pub fn run(config: &ProbeConfig) -> CheckReport {
    let probes = startup::self_test(config);
    let is_disabled = probes.state == SourceState::Disabled;
    // What the probes need matters only if they are wanted and do not work.
    let severity =
        if probes.state.is_up() || is_disabled { CheckResult::Warn } else { CheckResult::Fail };
    let files = libcuda_files(config);
    let libraries = libcuda(config, &files);
    let has_something_to_watch = libraries.result == CheckResult::Ok && !is_disabled;
    let mut checks = vec![kernel(config, severity), privileges(severity), libraries];
    if has_something_to_watch {
        checks.extend(unwinding(&files, config.results));
    }
    checks.extend(config.named_torch.iter().map(|file| libtorch(file)));
    checks.push(Check::of_status("probes", &probes, CheckResult::Fail, "set --probes on"));
    CheckReport { has_something_to_watch, checks }
}

fn kernel(config: &ProbeConfig, severity: CheckResult) -> Check {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let kernel = format!("Linux {release} on {}", warpwatch_host::machine());
    let needs =
        [("BTF", "/sys/kernel/btf/vmlinux"), ("uprobes", "/sys/bus/event_source/devices/uprobe")];
    match needs.iter().find(|(_, path)| !Path::new(path).exists()) {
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
    match MissingCapabilities::of_agent().names() {
        None => Check::ok("privileges", "the agent has every capability that it needs"),
        Some(names) => {
            let fix = MissingCapabilities::fix();
            Check::problem("privileges", severity, format!("the agent lacks {names}"), &fix)
        }
    }
}

fn libcuda_files(config: &ProbeConfig) -> Vec<PathBuf> {
    if config.named_libraries.is_empty() {
        warpwatch_host::find_library(&config.host_root, "libcuda.so.1")
    } else {
        config.named_libraries.clone()
    }
}

fn libcuda(config: &ProbeConfig, files: &[PathBuf]) -> Check {
    let is_named = !config.named_libraries.is_empty();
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

fn libtorch(file: &Path) -> Check {
    const NAME: &str = "steps";
    let name = file.display();
    match open_regular(file).map(|file| RangeSites::of(&file).limitation) {
        Ok(None) => Check::ok(NAME, format!("{name} shows steps and data wait")),
        Ok(Some(limitation)) => Check::problem(
            NAME,
            CheckResult::Warn,
            format!("{name} {limitation}"),
            "name the libtorch_cpu.so of a build that has its symbols, as PyPI's and conda-forge's do",
        ),
        Err(error) => Check::problem(
            NAME,
            CheckResult::Fail,
            format!("cannot open {name}: {error:#}"),
            "correct --libtorch",
        ),
    }
}

/// Says whether a thread can still be unwound while it is in a traced call. The first file that
/// needs return probes is named.
fn unwinding(files: &[PathBuf], results: ResultsMode) -> Option<Check> {
    const NAME: &str = "unwinding";
    const KEPT: &str = "debuggers and exceptions can unwind through the driver's calls";
    let counts: Vec<_> =
        files.iter().filter_map(|file| Some((file, count_non_wrappers(file)?))).collect();
    let (file, (non_wrappers, traced)) =
        counts.iter().find(|(_, (non_wrappers, _))| *non_wrappers > 0).or(counts.first())?;
    Some(match (results, non_wrappers) {
        (ResultsMode::None, _) | (ResultsMode::All | ResultsMode::Off, 0) => Check::ok(NAME, KEPT),
        (ResultsMode::Adaptive, 0) => Check::ok(
            NAME,
            format!("{KEPT}, except at times through launches and other frequent calls"),
        ),
        _ => Check::problem(
            NAME,
            CheckResult::Warn,
            format!(
                "in {}, {non_wrappers} of {traced} functions need a return probe to be timed. \
                 While a thread waits in one, debuggers and profilers lose its callers, \
                 cancelling it skips its destructors, and an exception aborts its process",
                file.display()
            ),
            if cfg!(target_arch = "x86_64") {
                "use driver 575 or later, or set --results none, which times no call"
            } else {
                "set --results none, which times no call"
            },
        ),
    })
}

/// How many of the file's traced functions have no certain exits, and how many it has in all.
fn count_non_wrappers(file: &Path) -> Option<(usize, usize)> {
    let names: Vec<_> = Api::exports(ResultsMode::All).map(|(name, _)| name).collect();
    let wanted = names.iter().map(String::as_str).collect();
    let sites = elf::exports(&open_regular(file).ok()?, &wanted).ok()?.sites;
    let non_wrappers = sites.values().filter(|function| function.wrapper.is_none()).count();
    (!sites.is_empty()).then_some((non_wrappers, sites.len()))
}

#[cfg(test)]
#[cfg(target_arch = "x86_64")]
mod tests {
    use super::*;

    #[test]
    fn a_driver_that_needs_return_probes_is_a_warning_unless_none_are_taken() {
        let files = [sim::libcuda(), sim::libcuda_with_tail_jumps()];
        let warning = unwinding(&files, ResultsMode::Off).unwrap();
        assert_eq!(warning.result, CheckResult::Warn);
        assert!(warning.detail.contains("tail/libcuda.so.1, 190 of 190"), "{warning:?}");
        assert!(warning.fix.unwrap().contains("--results none"));
        assert_eq!(unwinding(&files, ResultsMode::None).unwrap().result, CheckResult::Ok);
    }

    #[test]
    fn with_wrappers_only_sampled_results_are_an_exception() {
        for (results, has_exception) in [(ResultsMode::All, false), (ResultsMode::Adaptive, true)] {
            let check = unwinding(&[sim::libcuda_with_push_prologue()], results).unwrap();
            assert_eq!(check.result, CheckResult::Ok);
            assert_eq!(check.detail.contains("except at times"), has_exception);
        }
        assert!(unwinding(&[sim::nvml()], ResultsMode::All).is_none());
    }
}
