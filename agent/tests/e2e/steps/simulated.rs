//! The probes, their links and the options, on the stand-in for libtorch.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;
use sim::{Agent, Caller, Libtorch};

use super::{DATA_WAIT, STEPS, TIMED_STEPS, UNSEEN};
use crate::rig::{
    Rig, WARPWATCH, await_at_least, await_log, await_reason, has_breakpoints, having, isolated, of,
};

const TRAIN: &str = "simTrainStep 1000 1000 0";

fn install(rig: &Rig, build: Libtorch) -> Result<PathBuf> {
    rig.install(&build.path(), &format!("{build:?}/libtorch_cpu.so"))
}

/// An agent that traces this libtorch and a libcuda, and discovers nothing.
fn agent_for(rig: &Rig, libtorch: &Path, options: &[&str]) -> Result<Agent> {
    let mut command = rig.command(options);
    command.arg("--libcuda").arg(rig.install(&sim::small_libcuda(), "libcuda.so.1")?);
    rig.start(command.arg("--libtorch").arg(libtorch))
}

fn await_probes(caller: &Caller, library: &Path, are_on: bool) -> Result<()> {
    sim::eventually(|| {
        ensure!(has_breakpoints(caller.pid(), library)? == are_on, "the probes are not {are_on}");
        Ok(())
    })
}

fn await_status(agent: &Agent, words: &str) -> Result<()> {
    sim::eventually(|| {
        let health = agent.text("/api/v1/health")?;
        ensure!(health.contains(words), "{words:?} is not in {health}");
        Ok(())
    })
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn each_copy_that_a_process_maps_is_found_and_counted() -> Result<()> {
    isolated(|rig| {
        let agent = rig.logging_agent(&[])?;
        for build in [Libtorch::Current, Libtorch::OldStrings, Libtorch::Inlined] {
            let library = install(rig, build)?;
            let mut caller = Caller::with_library(&library)?;
            await_log(&agent, &format!("tracing 2 functions in {}", library.display()))?;
            caller.call(10, TRAIN)?;
            let page = agent.await_sum(&of(STEPS, &caller), 10.0)?;
            assert!(page.sum(&of(DATA_WAIT, &caller)) >= Some(0.01));

            let pid = caller.pid();
            caller.finish()?;
            let events = json!(rig.events_until_exit(pid)?);
            let step = json!({ "event": "range_begin", "name": "Optimizer.step#AdamW.step" });
            assert_eq!(having(&events, step).len(), 10);
            assert_eq!(having(&events, json!({ "event": "range_end" })).len(), 30);
        }
        agent.await_sums(&[(TIMED_STEPS, Some(27.0)), ("gpu_process_calls_total", None)]).map(drop)
    })
}

#[test]
#[ignore = "needs root"]
fn a_named_file_of_any_name_is_traced_in_a_forked_child_too() -> Result<()> {
    isolated(|rig| {
        let library = rig.install(&sim::libtorch(), "libframework.so")?;
        let mut caller = Caller::with_library(&library)?;
        let older = caller.get("simRangeBegin out \"epoch")?;
        let agent = agent_for(rig, &library, &["--links", "classic"])?;
        caller.call(3, TRAIN)?;
        caller.call(1, &format!("simRangeEnd {older}"))?;
        let child = caller.ask(&format!("fork 5 {TRAIN}"))?;
        let worker = caller.ask("fork 5 simFetch 1000")?;
        caller.call(1, "simRange 0 0")?;
        agent.await_sums(&[
            (&of(STEPS, &caller), Some(3.0)),
            (&format!("{STEPS} pid={child}"), Some(5.0)),
            (&format!("{DATA_WAIT} pid={worker}"), None),
            ("warpwatch_events_incomplete_total reason=arguments_unreadable", Some(1.0)),
        ])?;
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn a_build_without_symbols_gives_absent_figures_and_says_why() -> Result<()> {
    isolated(|rig| {
        let agent = rig.agent(&[])?;
        let unknown = rig.install(&sim::nvml(), "unknown/libtorch_cpu.so")?;
        let _user = Caller::with_library(&unknown)?;
        await_reason(&agent, "steps", "no_symbols")?;
        await_status(&agent, "unknown/libtorch_cpu.so shows no steps: it has no record_function")?;

        let stripped = install(rig, Libtorch::Stripped)?;
        let mut caller = Caller::with_library(&stripped)?;
        await_status(&agent, "1 copy of PyTorch")?;
        caller.call(4, TRAIN)?;
        agent.await_sums(&[(STEPS, Some(4.0)), (TIMED_STEPS, Some(3.0)), (DATA_WAIT, None)])?;

        let mut doctor = Command::new(WARPWATCH);
        doctor.arg("doctor").args(rig.command(&["--probes", "off"]).get_args().skip(1));
        let report = doctor.arg("--libtorch").arg(&stripped).output()?;
        let report = String::from_utf8(report.stdout)?;
        assert!(report.contains("shows steps but no data wait"), "{report}");
        Ok(())
    })
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn a_process_over_the_budget_loses_its_probes_and_its_neighbour_stays_exact() -> Result<()> {
    isolated(|rig| {
        let library = install(rig, Libtorch::Current)?;
        // The busy process's ranges take 19 MB. An agent in an emulator falls behind them, and a full
        // ring would lose the neighbour's too.
        let agent = agent_for(rig, &library, &["--ring-size", "32MiB"])?;
        let (mut calm, mut busy) =
            (Caller::with_library(&library)?, Caller::with_library(&library)?);
        // These go on while the shared link is replaced by one for this process.
        calm.tell("call 40 simTrainStep 1000 60000 0")?;
        busy.call(1, TRAIN)?;
        busy.call(5, "simTrainStep 0 1000 20000")?;
        await_probes(&busy, &library, false)?;
        calm.answer()?;
        await_at_least(&agent, &of(UNSEEN, &busy), 0.1)?;
        await_status(&agent, &format!("process {} went over --range-budget", busy.pid()))?;

        let mut late = Caller::with_library(&library)?;
        await_probes(&late, &library, true)?;
        sim::eventually(|| {
            late.call(1, TRAIN)?;
            ensure!(agent.scrape()?.sum(&of(STEPS, &late)).is_some(), "a new process has no steps");
            Ok(())
        })?;
        agent.await_sums(&[
            (&of(STEPS, &calm), Some(40.0)),
            (&of(UNSEEN, &calm), None),
            (&of(STEPS, &busy), None),
        ])?;

        let worker: u32 = calm.ask("hand-over")?.parse()?;
        sim::eventually(|| {
            ensure!(!has_breakpoints(worker, &library)?, "the child has its parent's breakpoints");
            Ok(())
        })
    })
}

#[test]
#[ignore = "needs root"]
fn a_process_that_the_scope_leaves_out_takes_no_trap() -> Result<()> {
    isolated(|rig| {
        let library = install(rig, Libtorch::Current)?;
        std::os::unix::fs::symlink(sim::caller(), rig.path("server"))?;
        let mut server = Caller::spawn(&mut Command::new(rig.path("server")))?;
        server.open(&library)?;
        let mut trainer = Caller::with_library(&library)?;
        let agent = agent_for(rig, &library, &["--exclude", "comm=server"])?;
        assert!(!has_breakpoints(server.pid(), &library)?);
        server.call(7, TRAIN)?;
        trainer.call(3, TRAIN)?;
        agent.await_sums(&[(STEPS, Some(3.0)), (&of(STEPS, &trainer), Some(3.0))]).map(drop)
    })
}
