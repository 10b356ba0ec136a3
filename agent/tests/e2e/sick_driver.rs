//! A driver that fails, hangs or talks nonsense. None of this needs root.

use anyhow::{Result, ensure};
use rustix::process::Signal;
use sim::Gpus;

use crate::rig::{FAST, Rig, await_reason, await_sums, bystander, only_child};

const TEMPERATURE: &str = "gpu_temperature_celsius";
const HEALTHY: &str = "gpu uuid=GPU-a temperature=70\ngpu uuid=GPU-b temperature=1";

#[test]
fn each_failure_has_its_reason_takes_readings_away_is_logged_once_and_heals() -> Result<()> {
    let rig = Rig::new()?;
    let gpus = rig.gpus(HEALTHY)?;
    gpus.start_counting_calls()?;
    let agent = rig.agent(FAST)?;
    let refusing = |code| format!("driver count=!{code} init=!{code}\n{HEALTHY}");
    for (state, reason, words) in [
        (format!("driver count=crash\n{HEALTHY}"), "poller_failed", "died"),
        (refusing(18), "version_mismatch", "differ in version"),
        (refusing(9), "driver_not_loaded", "is not loaded"),
        (refusing(4), "no_permission", "may not open"),
        (refusing(999), "unreachable", "says nothing about the GPUs"),
    ] {
        agent.await_sum(TEMPERATURE, 71.0)?;
        gpus.set(&state)?;
        let page = await_reason(&agent, "nvml", reason)?;
        page.expect("warpwatch_source_up source=nvml", 0.0)?;
        page.expect(TEMPERATURE, None)?;
        page.expect("gpu_up", None)?;
        let starts = gpus.calls_to("nvmlInit_v2")?;
        sim::eventually(|| {
            ensure!(gpus.calls_to("nvmlInit_v2")? > starts + 2, "NVML is not tried again");
            Ok(())
        })?;
        assert_eq!(agent.log().matches(words).count(), 1, "{}", agent.log());
        gpus.set(HEALTHY)?;
    }
    agent.await_sum(TEMPERATURE, 71.0).map(drop)
}

#[test]
fn a_lost_gpu_keeps_its_name_and_with_none_left_the_source_is_down() -> Result<()> {
    let rig = Rig::new()?;
    let gpus = rig.gpus(HEALTHY)?;
    let agent = rig.agent(FAST)?;
    agent.await_sum(TEMPERATURE, 71.0)?;
    gpus.set(&HEALTHY.replace("70", "!15"))?;
    await_sums(&agent, &[(TEMPERATURE, 1.0), ("gpu_up uuid=GPU-a", 0.0)])?;
    await_reason(&agent, "nvml", "gpu_down")?.expect("warpwatch_source_up source=nvml", 1.0)?;

    gpus.set("gpu handle=!15\ngpu handle=!999")?;
    gpus.start_counting_calls()?;
    sim::eventually(|| {
        ensure!(gpus.calls_to("nvmlInit_v2")? > 1, "NVML is not started anew");
        Ok(())
    })?;
    let down = [("gpu_up uuid=GPU-b", 0.0), ("warpwatch_source_up source=nvml", 0.0)];
    await_sums(&agent, &down)?.expect(TEMPERATURE, None)?;
    gpus.set(&HEALTHY.replace("70", "40"))?;
    agent.await_sum(TEMPERATURE, 41.0).map(drop)
}

#[test]
fn a_hung_gpu_hides_no_other_piles_up_no_threads_and_comes_back() -> Result<()> {
    let rig = Rig::new()?;
    let gpus = rig.gpus(HEALTHY)?;
    let agent = rig.agent(FAST)?;
    agent.await_sum(TEMPERATURE, 71.0)?;
    let poller = procfs::process::Process::new(only_child(agent.process.pid())?.cast_signed())?;
    let threads = poller.stat()?.num_threads;
    for celsius in 2..6 {
        gpus.set(&format!(
            "gpu uuid=GPU-a temperature=hang\ngpu uuid=GPU-b temperature={celsius}"
        ))?;
        await_sums(&agent, &[(TEMPERATURE, celsius.into()), ("gpu_up uuid=GPU-a", 0.0)])?;
    }
    await_reason(&agent, "nvml", "stalled")?.expect("warpwatch_source_up source=nvml", 1.0)?;
    assert!(poller.stat().is_ok_and(|now| now.num_threads == threads));
    // That call never returns, so only a new process can reach the GPU.
    gpus.set(HEALTHY)?;
    agent.await_sum(TEMPERATURE, 71.0).map(drop)
}

#[test]
fn a_gpu_that_crashes_the_poller_hides_no_other_and_comes_back() -> Result<()> {
    let rig = Rig::new()?;
    let state = |second: &str, third: &str| {
        format!("gpu uuid=GPU-a temperature=70\ngpu uuid=GPU-b {second}\ngpu {third} temperature=2")
    };
    let gpus = rig.gpus(&state("temperature=crash", "uuid=crash"))?;
    let agent = rig.agent(FAST)?;
    let down = [(TEMPERATURE, 70.0), ("gpu_up uuid=GPU-b", 0.0), ("gpu_up index=2", 0.0)];
    await_sums(&agent, &down)?.expect("warpwatch_source_up source=nvml", 1.0)?;
    gpus.set(&state("temperature=1", "uuid=GPU-c"))?;
    agent.await_sum(TEMPERATURE, 73.0)?;

    // If every GPU does it, the library is the likelier cause.
    gpus.set("gpu uuid=GPU-a fan=crash\ngpu uuid=GPU-b fan=crash\ngpu uuid=GPU-c fan=crash")?;
    await_reason(&agent, "nvml", "poller_failed")?;
    agent.await_sum("gpu_up", None).map(drop)
}

#[test]
fn a_hang_at_start_stalls_nothing_else_and_heals() -> Result<()> {
    let rig = Rig::new()?;
    let gpus = rig.gpus("driver init=hang")?;
    let agent = rig.agent(FAST)?;
    await_reason(&agent, "nvml", "stalled")?;
    agent.text("/healthz")?;
    gpus.set(HEALTHY)?;
    agent.await_sum(TEMPERATURE, 71.0).map(drop)
}

#[test]
fn a_hung_poller_dies_with_the_agent() -> Result<()> {
    let rig = Rig::new()?;
    let _gpus = rig.gpus("gpu uuid=GPU-a temperature=hang")?;
    let agent = rig.agent(FAST)?;
    await_reason(&agent, "nvml", "stalled")?.expect("warpwatch_source_up source=nvml", 0.0)?;

    let poller = procfs::process::Process::new(only_child(agent.process.pid())?.cast_signed())?;
    agent.process.signal(Signal::KILL)?;
    sim::eventually(|| {
        ensure!(!poller.is_alive(), "the poller lives on");
        Ok(())
    })
}

#[test]
fn a_library_that_was_replaced_on_disk_is_loaded_when_the_old_one_fails() -> Result<()> {
    let rig = Rig::new()?;
    let library = "host/usr/lib64/libnvidia-ml.so.1";
    let state = format!("gpu uuid=GPU-a\nprocess gpu=0 pid={} list=2", std::process::id());
    let gpus = Gpus::new(rig.path("gpus"), &state)?;
    // Only the new library has the MPS list.
    rig.install(&sim::old_nvml(), library)?;
    let agent = rig.agent(FAST)?;
    agent.await_sum("gpu_processes", 0.0)?;
    rig.install(&sim::nvml(), library)?;
    gpus.set("driver count=!18")?;
    await_reason(&agent, "nvml", "version_mismatch")?;
    gpus.set(&state)?;
    agent.await_sum("gpu_processes", 1.0).map(drop)
}

#[test]
fn process_lists_are_right_with_wide_entries_with_only_v2_and_with_garbage() -> Result<()> {
    let residents = [bystander()?, bystander()?, bystander()?];
    let lines =
        residents.iter().map(|one| format!("process gpu=0 pid={0} memory={0}\n", one.pid()));
    let listed: String = lines.collect();
    let crowd: String =
        (0..300).map(|n| format!("process gpu=0 pid={}\n", 4_194_000 + n)).collect();
    for (library, more, count) in [
        (sim::nvml(), format!("driver stride=32\n{crowd}"), 303.0),
        (sim::nvml(), "driver stride=32".to_owned(), 3.0),
        (sim::old_nvml(), String::new(), 3.0),
        (sim::nvml(), "process gpu=0 pid=0 memory=7\nprocess gpu=0 pid=4294967295".to_owned(), 3.0),
    ] {
        let rig = Rig::new()?;
        let _gpus = rig.gpus(&format!("gpu uuid=GPU-a\n{listed}{more}"))?;
        let agent = rig.agent(&["--nvml", library.to_str().unwrap()])?;
        let page = agent.await_sum("gpu_processes", count)?;
        for pid in residents.iter().map(|one| one.pid()) {
            page.expect(&format!("gpu_process_memory_used_bytes pid={pid}"), f64::from(pid))?;
        }
    }
    Ok(())
}

#[test]
fn sentinels_never_become_values() -> Result<()> {
    let rig = Rig::new()?;
    let keys = Gpus::EVERY_FIGURE.split(' ').filter_map(|pair| Some(pair.split_once('=')?.0));
    let all_ones = keys.filter(|key| !["mig", "gpm"].contains(key)).map(|key| format!(" {key}=-1"));
    let gpus = rig.gpus(&format!("gpu uuid=GPU-a gpm=1{}", all_ones.collect::<String>()))?;
    gpus.start_counting_calls()?;
    let agent = rig.agent(FAST)?;
    // GPM has figures only after some polls.
    sim::eventually(|| {
        ensure!(gpus.calls_to("nvmlDeviceGetTemperature")? > 5, "too few polls");
        Ok(())
    })?;
    let page = agent.await_sum("gpu_up", 1.0)?;
    // This agent has no kernel log, and that is the only finding that it may have.
    let others = page.samples.iter().filter(|sample| sample.label("source") != "kernel_log");
    let names = others.map(|sample| sample.name.as_str());
    let expected =
        "gpu_info gpu_up gpu_processes gpu_memory_owned_bytes gpu_memory_unresolved_bytes";
    assert_eq!(
        names.filter(|name| name.starts_with("gpu_")).collect::<Vec<_>>().join(" "),
        expected
    );
    Ok(())
}

#[test]
fn what_refuses_every_gpu_is_not_taken_for_dead_gpus() -> Result<()> {
    let rig = Rig::new()?;
    let gpus = rig.gpus("driver version=595.45.04")?;
    let agent = rig.agent(FAST)?;
    await_reason(&agent, "nvml", "no_devices")?;
    for (gpu, reason, up) in [
        ("handle=!4", "no_permission", None),
        ("temperature=!18", "version_mismatch", None),
        ("temperature=!999", "gpu_down", Some(0.0)),
    ] {
        gpus.set(&format!("gpu uuid=GPU-a {gpu}\ngpu uuid=GPU-b {gpu}"))?;
        await_reason(&agent, "nvml", reason)?.expect("gpu_up", up)?;
    }
    Ok(())
}

#[test]
fn a_gpu_that_needs_a_reset_keeps_its_readings_and_one_that_vanishes_stays_down() -> Result<()> {
    let rig = Rig::new()?;
    let gpus =
        rig.gpus("gpu uuid=GPU-a temperature=70\ngpu uuid=GPU-b temperature=1 utilization=!16")?;
    let agent = rig.agent(FAST)?;
    await_sums(&agent, &[(TEMPERATURE, 71.0), ("gpu_up uuid=GPU-b", 0.0)])?;
    gpus.set("gpu uuid=GPU-b temperature=2")?;
    await_sums(&agent, &[(TEMPERATURE, 2.0), ("gpu_up uuid=GPU-a", 0.0)])?;
    crate::rig::run(&mut rig.client(&["pause"]))?;
    gpus.set("gpu uuid=GPU-b temperature=3")?;
    crate::rig::run(&mut rig.client(&["resume"]))?;
    agent.await_sum(TEMPERATURE, 3.0)?.expect("gpu_up uuid=GPU-a", None)
}

#[test]
fn a_gpu_whose_calls_are_slow_but_return_has_readings() -> Result<()> {
    let rig = Rig::new()?;
    let _gpus = rig.gpus(
        "gpu uuid=GPU-a temperature=70 fan=slow energy=slow clock.1=slow clock.2=slow reasons=slow",
    )?;
    // A poll takes 25 intervals here and its reading stands for three, so only some pages have it.
    rig.agent(FAST)?.await_passing_sum(TEMPERATURE, 70.0)?.expect("gpu_up", 1.0)
}
