//! Device readings from the simulated NVML, with probes off. None of this needs root.

use std::time::Instant;

use anyhow::Result;
use sim::{Caller, Gpus};

use crate::rig::{FAST, LAUNCHES, ONE_GPU, Rig};

#[test]
fn device_and_process_figures_are_in_base_units() -> Result<()> {
    let rig = Rig::new()?;
    let (busy, idle) =
        (Caller::with_library(&sim::libcuda())?, Caller::with_library(&sim::libcuda())?);
    let (busy, idle) = (busy.pid(), idle.pid());
    let _gpus = rig.gpus(&format!(
        "{ONE_GPU}\nprocess gpu=0 pid={busy} memory=2000 utilization=60\nprocess gpu=0 pid={idle}"
    ))?;
    let page = rig.agent(&["--hostname", "node-1"])?.await_sum("gpu_up", 1.0)?;
    for (selector, value) in [
        ("gpu_temperature_celsius hostname=node-1 uuid=GPU-a index=0", 61.0),
        ("gpu_utilization_ratio", 0.8),
        ("gpu_power_watts", 250.5),
        ("gpu_memory_used_bytes", 3000.0),
        ("gpu_memory_total_bytes", 9000.0),
        ("gpu_processes", 2.0),
        ("gpu_info driver_version=595.45.04 pci_address=0000:3b:00.0 minor=3", 1.0),
        (&format!("gpu_process_memory_used_bytes pid={busy} comm=caller uuid=GPU-a"), 2000.0),
        (&format!("gpu_process_utilization_ratio pid={busy}"), 0.6),
        (&format!("gpu_process_utilization_ratio pid={idle}"), 0.0),
        ("warpwatch_source_up source=probes", 0.0),
    ] {
        page.expect(selector, value)?;
    }
    page.expect(&format!("gpu_process_memory_used_bytes pid={idle}"), None)?;
    page.expect(LAUNCHES, None)
}

#[test]
fn what_is_unsupported_or_nonsense_is_absent() -> Result<()> {
    let rig = Rig::new()?;
    let resident = Caller::with_library(&sim::libcuda())?;
    let _gpus = rig.gpus(&format!(
        "gpu uuid=GPU-a temperature=35 processes=!4
         gpu uuid=GPU-b temperature=4294967295 milliwatts=4294967295 used=0 total=0
         process gpu=1 pid={} memory=5",
        resident.pid()
    ))?;
    let page = rig.agent(&[])?.await_sum("gpu_up", 2.0)?;
    page.expect("gpu_temperature_celsius", 35.0)?;
    page.expect("gpu_process_memory_used_bytes", 5.0)?;
    let absent = [
        "gpu_utilization_ratio",
        "gpu_power_watts",
        "gpu_memory_used_bytes",
        "gpu_memory_total_bytes",
    ];
    let absent =
        absent.into_iter().chain(["gpu_process_utilization_ratio", "gpu_processes uuid=GPU-a"]);
    absent.into_iter().try_for_each(|selector| page.expect(selector, None))
}

#[test]
fn gpus_that_nobody_uses_are_shown() -> Result<()> {
    let rig = Rig::new()?;
    let gpus: String =
        (0..8).map(|index| format!("gpu uuid=GPU-{index} temperature=30\n")).collect();
    let _gpus = rig.gpus(&format!("{gpus}process gpu=5 pid={}", std::process::id()))?;
    let page = rig.agent(&[])?.await_sum("gpu_up", 8.0)?;
    let counts: Vec<_> = page.select("gpu_processes").iter().map(|series| series.value).collect();
    assert_eq!(counts, [0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0]);
    page.expect("gpu_temperature_celsius", 240.0)
}

#[test]
fn scrapes_never_poll() -> Result<()> {
    let rig = Rig::new()?;
    let gpus = rig.gpus(ONE_GPU)?;
    gpus.start_counting_calls()?;
    let began = Instant::now();
    let agent = rig.agent(&[])?;
    for _ in 0..200 {
        agent.await_sum("gpu_up", 1.0)?;
    }
    let timed_rounds = 1 + began.elapsed().as_secs() as usize / 5;
    for function in [
        "nvmlDeviceGetCount_v2",
        "nvmlDeviceGetTemperature",
        "nvmlDeviceGetComputeRunningProcesses_v3",
    ] {
        assert!((1..=timed_rounds).contains(&gpus.calls_to(function)?), "{function}");
    }
    Ok(())
}

#[test]
fn the_library_is_found_wherever_drivers_put_it_and_the_stub_never_is() -> Result<()> {
    for folder in [
        "usr/lib64",
        "run/nvidia/driver/usr/lib/x86_64-linux-gnu",
        "home/kubernetes/bin/nvidia/lib64",
        "usr/local/glibc/lib",
    ] {
        let rig = Rig::new()?;
        Gpus::new(rig.path("gpus"), ONE_GPU)?;
        // The decoy is no NVML at all, and the loader's configuration puts it first.
        rig.libcuda(&format!("host/{folder}/stubs/libnvidia-ml.so.1"))?;
        std::fs::create_dir(rig.path("host/etc"))?;
        std::fs::write(rig.path("host/etc/ld.so.conf"), format!("/{folder}/stubs"))?;
        let agent = rig.agent(FAST)?;
        agent.await_sum("warpwatch_source_status source=nvml reason=library_not_found", 1.0)?;
        rig.install(&sim::nvml(), &format!("host/{folder}/libnvidia-ml.so.1"))?;
        agent.await_sum("gpu_temperature_celsius", 61.0)?;
    }
    Ok(())
}
