//! The agent harms no workload, leaves nothing behind, and says what it lacks.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rustix::process::Signal;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use sim::{Agent, Caller};

use crate::rig::{
    ATTACHED, LAUNCHES, ONE_GPU, Rig, await_sums, callers_in_flight, has_breakpoints, isolated,
    mount, wrapped,
};

const DURATIONS: &str = "gpu_workload_call_duration_seconds_count";

/// Makes a file in /proc/sys read as `value`, in this test's mount namespace only.
fn pretend_sysctl(rig: &Rig, name: &str, value: &str) -> Result<()> {
    std::fs::write(rig.path(name), value)?;
    mount(&[&"--bind", &rig.path(name), &format!("/proc/sys/kernel/{name}")])
}

/// Starts an agent that, like its children, is under a filter for one system call.
fn agent_under_filter(rig: &Rig, system_call: i64, action: SeccompAction) -> Result<Agent> {
    let rules = BTreeMap::from([(system_call, Vec::new())]);
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        action,
        std::env::consts::ARCH.try_into()?,
    )?;
    let filter = BpfProgram::try_from(filter)?;
    let start = || {
        seccompiler::apply_filter(&filter)?;
        rig.agent(&[])
    };
    std::thread::scope(|scope| scope.spawn(start).join().unwrap())
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn a_sandboxed_process_survives_and_is_counted() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        let agent = rig.agent(&[])?;
        let mut caller = Caller::with_library(&library)?;
        caller.ask("sandbox")?;
        caller.launch(100)?;
        caller.call(10, "cuCtxSynchronize")?;
        assert!(caller.finish()?.success());
        let page = await_sums(&agent, &[(LAUNCHES, 100.0), ("gpu_process_calls_total", 110.0)])?;
        let kernel_is_affected =
            page.sum("warpwatch_source_status reason=return_probes_unsafe").is_some();
        page.expect(
            &format!("{DURATIONS} operation=launch"),
            (!kernel_is_affected).then_some(100.0),
        )?;
        page.expect(&format!("{DURATIONS} operation=sync"), (!kernel_is_affected).then_some(10.0))
    })
}

/// The agent's test process is the only one to call seccomp(2), so this filter has it killed by
/// SIGSYS, as an affected kernel would.
#[test]
#[ignore = "needs root"]
fn probes_are_entry_only_if_the_test_process_is_killed() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        let agent = agent_under_filter(rig, libc::SYS_seccomp, SeccompAction::KillProcess)?;
        Caller::with_library(&library)?.launch(100)?;
        let page = agent.await_sum(LAUNCHES, 100.0)?;
        page.expect(
            "warpwatch_source_status source=probes state=degraded reason=return_probes_unsafe",
            1.0,
        )?;
        page.expect("warpwatch_probes_info results=none", 1.0)?;
        page.expect(DURATIONS, None)
    })
}

#[test]
#[ignore = "needs root"]
fn on_arm64_probes_are_off_unless_asked_for_and_nvml_goes_on() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        let mut caller = Caller::with_library(&library)?;
        let _gpus = rig.gpus(&format!("{ONE_GPU}\nprocess gpu=0 pid={} memory=7", caller.pid()))?;
        pretend_sysctl(rig, "arch", "aarch64\n")?;

        let agent = rig.agent(&[])?;
        let page = agent.await_sum("gpu_process_memory_used_bytes comm=caller", 7.0)?;
        page.expect("warpwatch_source_status source=probes state=disabled reason=arm64", 1.0)?;
        assert!(!has_breakpoints(caller.pid(), &library)?);

        let agent = rig.agent(&["--probes", "on"])?;
        caller.launch(1)?;
        agent.await_sum(LAUNCHES, 1.0).map(drop)
    })
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn a_missing_privilege_is_named_with_its_fix_and_nvml_goes_on() -> Result<()> {
    isolated(|rig| {
        let (_library, _gpus) = (rig.host_libcuda()?, rig.gpus(ONE_GPU)?);
        pretend_sysctl(rig, "perf_event_paranoid", "3\n")?;
        let without = ["setpriv", "--bounding-set=-sys_admin,-perfmon"];
        let agent = rig.start(&mut wrapped(&without, &rig.command(&[])))?;
        agent.await_sum(
            "warpwatch_source_status source=probes state=failed reason=no_permission",
            1.0,
        )?;
        agent.await_sum("gpu_temperature_celsius", 61.0)?;
        let log = agent.log();
        assert!(
            log.contains("kernel.perf_event_paranoid is 3") && log.contains("CAP_SYS_ADMIN"),
            "{log}"
        );
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn a_missing_kernel_feature_is_named_and_nvml_goes_on() -> Result<()> {
    isolated(|rig| {
        let _gpus = rig.gpus(ONE_GPU)?;
        mount(&[&"-t", &"tmpfs", &"tmpfs", &"/sys/kernel/btf"])?;
        let agent = rig.agent(&[])?;
        agent.await_sum(
            "warpwatch_source_status source=probes state=unsupported reason=no_btf",
            1.0,
        )?;
        agent.await_sum("gpu_temperature_celsius", 61.0)?;
        assert!(agent.log().contains("CONFIG_DEBUG_INFO_BTF"));
        Ok(())
    })
}

/// Classic links need the system call that is refused here.
#[test]
#[ignore = "needs root, multi-uprobe links"]
fn without_mapping_events_discovery_scans_instead() -> Result<()> {
    isolated(|rig| {
        let agent = agent_under_filter(
            rig,
            libc::SYS_perf_event_open,
            SeccompAction::Errno(libc::EACCES as u32),
        )?;
        let mut caller = Caller::with_library(&rig.libcuda("libcuda.so.1")?)?;
        agent
            .await_sum(ATTACHED, 1.0)?
            .expect("warpwatch_source_status source=discovery reason=scanning", 1.0)?;
        caller.launch(1)?;
        agent.await_sum(LAUNCHES, 1.0).map(drop)
    })
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn after_kill_9_nothing_stays_attached_and_a_call_in_flight_returns() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        let mut agent = rig.agent(&[])?;
        let mut callers = callers_in_flight(&agent, &library, 3)?;
        // These go on while the probes are being removed.
        callers[0].tell(&format!("call 100000 {}", Caller::LAUNCH))?;
        assert!(has_breakpoints(callers[0].pid(), &library)?);

        agent.process.signal(Signal::KILL)?;
        agent.process.wait()?;
        assert_eq!(callers[0].answer()?, "0");
        for mut caller in callers {
            assert_eq!(caller.answer()?, "0");
            sim::eventually(|| {
                ensure!(!has_breakpoints(caller.pid(), &library)?, "a breakpoint is left");
                Ok(())
            })?;
            assert!(caller.finish()?.success());
        }
        Ok(())
    })
}

/// Classic links take seconds to detach. `cargo xtask bench` times the exit with multi links.
#[test]
#[ignore = "needs root"]
fn a_successor_gets_the_port_while_the_old_agent_is_still_detaching() -> Result<()> {
    isolated(|rig| {
        rig.host_libcuda()?;
        let mut old = rig.agent(&["--links", "classic", "--results", "none"])?;
        old.scrape()?.expect(ATTACHED, 1.0)?;
        old.process.signal(Signal::TERM)?;
        sim::eventually(|| {
            ensure!(std::net::TcpStream::connect(old.address).is_err(), "the port is still open");
            Ok(())
        })?;
        assert!(old.process.0.try_wait()?.is_none(), "the port closed only at exit");
        let new = rig.agent(&["--listen", &old.address.to_string(), "--probes", "off"])?;
        assert_eq!(new.address, old.address);
        old.process.wait().map(|status| assert_eq!(status.code(), Some(0)))
    })
}
