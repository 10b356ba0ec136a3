//! Decides whether probes may be used here, loads them, and tests them on a throw-away child.

use agent_common::maps::ProbeSettings;
use agent_common::ring;
use anyhow::{Context as _, Result};
use warpwatch_model::probes::{ProbeCosts, ResultsMode};
use warpwatch_model::source::SourceStatus;
use warpwatch_model::units;

use crate::config::{LinkMode, ProbeConfig, ProbeMode};
use crate::explain::explain;
use crate::links::Linker;
use crate::objects::SessionProbes;
use crate::policy_maps::PolicyMaps;
use crate::ring::RingReader;
use crate::{canary, kernel_layout, objects};

pub struct LoadedProbes {
    pub linker: Linker,
    pub policies: PolicyMaps,
    pub probe_log: objects::ProbeLog,
    /// This is the mode that was asked for, unless return probes killed the test process.
    pub results: ResultsMode,
    pub costs: ProbeCosts,
    /// The degraded status to report, if the probes work only in part.
    pub limitation: Option<SourceStatus>,
}

pub fn start(
    config: &ProbeConfig,
    progress: &dyn Fn(),
) -> Result<(LoadedProbes, RingReader), SourceStatus> {
    check_allowed(config.mode, &warpwatch_host::machine())?;
    load(config, progress).map_err(|error| explain(&error))
}

/// Loads the probes, makes them fire on a child, and unloads them.
pub fn self_test(config: &ProbeConfig) -> SourceStatus {
    match start(config, &|| {}) {
        Err(status) | Ok((LoadedProbes { limitation: Some(status), .. }, _)) => status,
        Ok((LoadedProbes { linker, results, costs, .. }, _)) => SourceStatus::healthy(format!(
            "the probes work on a test process and cost {} a hit (links: {}, results: {})",
            units::time(costs.entry.as_secs_f64()),
            linker.kind(),
            results.name()
        )),
    }
}

fn check_allowed(mode: ProbeMode, machine: &str) -> Result<(), SourceStatus> {
    match (mode, machine) {
        (ProbeMode::Off, _) => Err(SourceStatus::disabled("turned_off", "--probes is off")),
        (_, "x86_64") | (ProbeMode::On, "aarch64") => Ok(()),
        (ProbeMode::Auto, "aarch64") => Err(SourceStatus::disabled(
            "arm64",
            "uprobes have been reported to crash GPU jobs on arm64, so they are off",
        )
        .with_fix("set --probes on to accept that risk")),
        _ => Err(SourceStatus::unsupported(
            "architecture",
            format!("there are no probes for {machine}"),
        )),
    }
}

fn load(config: &ProbeConfig, progress: &dyn Fn()) -> Result<(LoadedProbes, RingReader)> {
    let settings = ProbeSettings {
        ring_bytes: ring::size_for(config.ring_size, rustix::param::page_size() as u32),
        arm64: cfg!(target_arch = "aarch64").into(),
        pid_namespace: warpwatch_host::pid_namespace().context("cannot read /proc/self/ns/pid")?,
        agent_pid: std::process::id(),
        exact_times: config.exact_times.into(),
        has_unique_cookies: config.custom_metrics.is_empty().into(),
        kernel: kernel_layout::read()?,
    };
    progress();
    let mut classic = objects::load_classic(&settings, config.map_sizes)?;
    progress();
    // A session link for one process asks for the return of every other process's calls too.
    let mut sessions = if config.results == ResultsMode::Adaptive && !config.switches_entries() {
        SessionProbes::On
    } else {
        SessionProbes::Off
    };
    let multi = match config.links {
        LinkMode::Auto => {
            let mut loaded = objects::load_multi(&classic, &settings, sessions);
            if loaded.is_err() && sessions == SessionProbes::On {
                sessions = SessionProbes::Off;
                loaded = objects::load_multi(&classic, &settings, sessions);
            }
            loaded.inspect_err(|error| log::debug!("no multi-uprobe programs: {error:#}")).ok()
        }
        LinkMode::Classic => None,
    };
    progress();
    let probe_log = objects::ProbeLog::init(&mut classic)?;
    let mut ring_reader = RingReader::new(&mut classic)?;
    let policies = PolicyMaps::new(&mut classic)?;
    let uses_sessions = sessions == SessionProbes::On && multi.is_some();
    let mut linker = Linker::new(classic, multi);
    linker.uses_sessions = uses_sessions;
    if config.switches_entries() {
        linker.allow_handovers()?;
    }

    let report = loop {
        match canary::try_probes(&mut linker, &mut ring_reader, config.results) {
            Err(error) if linker.fall_back() => log::debug!("trying older links: {error:#}"),
            outcome => break outcome?,
        }
        progress();
    };
    let limitation = report.fatal_exit.map(|how| {
        let detail = format!(
            "a test process under seccomp did not survive return probes ({how}), so calls are \
             counted without results"
        );
        SourceStatus::degraded("return_probes_unsafe", detail)
            .with_fix("upgrade the kernel, since newer ones have the fix")
    });
    progress();
    linker.uses_sessions &= limitation.is_none();
    linker.has_faulty_pid_filter = !report.sees_every_thread;
    linker.finish_loading()?;
    let results = if limitation.is_some() { ResultsMode::None } else { config.results };
    let costs = report.costs;
    Ok((LoadedProbes { linker, policies, probe_log, results, costs, limitation }, ring_reader))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probes_are_off_on_arm64_unless_asked_for() {
        let refusal =
            |mode, machine| check_allowed(mode, machine).err().map(|status| status.reason);
        assert_eq!(refusal(ProbeMode::Auto, "x86_64"), None);
        assert_eq!(refusal(ProbeMode::Auto, "aarch64").as_deref(), Some("arm64"));
        assert_eq!(refusal(ProbeMode::On, "aarch64"), None);
        assert_eq!(refusal(ProbeMode::Off, "x86_64").as_deref(), Some("turned_off"));
        assert_eq!(refusal(ProbeMode::On, "ppc64le").as_deref(), Some("architecture"));
    }
}
