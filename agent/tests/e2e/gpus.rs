//! Which GPU each call went to.

use std::process::Command;

use anyhow::Result;
use sim::{Caller, Gpus};

use crate::rig::{LAUNCHES, Rig, await_sums, isolated, uuid};

/// Four GPUs whose minor numbers are not their indexes.
pub fn four_gpus(rig: &Rig) -> Result<Gpus> {
    let line = |index| format!("gpu uuid={} bus={index} minor={}\n", uuid(index), (index + 2) % 4);
    rig.gpus(&(0..4).map(line).collect::<String>())
}

fn launches_on(index: u8) -> String {
    format!("{LAUNCHES} uuid={}", uuid(index))
}

#[test]
#[ignore = "needs root"]
fn contexts_streams_and_threads_each_lead_to_their_gpu() -> Result<()> {
    isolated(|rig| {
        let _gpus = four_gpus(rig)?;
        let (agent, mut caller) = rig.traced_caller(&["--results", "off"])?;
        caller.call(1, "setenv \"CUDA_VISIBLE_DEVICES \"3,1,0 1")?;
        (0..2).try_for_each(|ordinal| {
            caller.call(1, &format!("cuDeviceGetUuid [0] {ordinal}")).map(drop)
        })?;
        let first = caller.use_device(0)?;
        let stream = caller.get("cuStreamCreate out")?;
        caller.launch(1)?;
        caller.use_device(1)?;
        caller.launch(20)?;
        caller.launch_on(2, 0xf00, stream)?;
        caller.call(1, &format!("cuCtxPushCurrent_v2 {first}"))?;
        caller.launch(4)?;
        caller.call(1, "cuCtxPopCurrent_v2 0")?;
        caller.launch(40)?;
        // Neither a thread with no context nor a device with no UUID is guessed at.
        caller.ask(&format!("threads 1 100 {}", Caller::LAUNCH))?;
        caller.use_device(2)?;
        caller.launch(200)?;
        let unknown = format!("{LAUNCHES} uuid=unknown");
        await_sums(&agent, &[(&launches_on(3), 7.0), (&launches_on(1), 60.0), (&unknown, 300.0)])
            .map(drop)
    })
}

/// The process never asks for a UUID, and what /proc says of its variables is out of date.
#[test]
#[ignore = "needs root"]
fn ordinal_0_is_the_gpu_that_nvml_shows_whatever_the_environment_said() -> Result<()> {
    isolated(|rig| {
        let (library, gpus) = (rig.host_libcuda()?, four_gpus(rig)?);
        let agent = rig.agent(&["--device-interval", "100ms"])?;
        let mut command = Command::new(sim::caller());
        command.env("CUDA_VISIBLE_DEVICES", "0").env(Gpus::VARIABLE, gpus.folder());
        let mut caller = Caller::spawn(&mut command)?;
        caller.open(&library)?;
        caller.call(1, "setenv \"CUDA_VISIBLE_DEVICES \"3 1")?;
        caller.use_device(0)?;
        caller.launch(1)?;
        agent.await_sum(&format!("gpu_process_blocked_seconds uuid={}", uuid(3)), 0.0)?;
        caller.launch(10)?;
        let page = agent.await_sum(LAUNCHES, 11.0)?;
        assert!(page.sum(&launches_on(3)) >= Some(10.0), "{}", page.text);
        page.expect(&launches_on(0), None)
    })
}
