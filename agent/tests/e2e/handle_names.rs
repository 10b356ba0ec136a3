//! The kernels of a job that is older than the agent.

use anyhow::{Context as _, Result};
use sim::Caller;

use crate::rig::{ATTACHED, await_log, await_sums, isolated, kernel, run_json};

const GEMM: &str = "gpu_kernel_launches_total kernel=sim::gemm";
const UNKNOWN: &str = "gpu_kernel_launches_total kernel=unknown";
const MISMATCHES: &str = "warpwatch_events_incomplete_total reason=handle_name_mismatch";

#[test]
#[ignore = "needs root"]
fn handles_from_before_the_agent_are_named_and_again_after_a_restart() -> Result<()> {
    isolated(|rig| {
        let mut job = Caller::with_library(&rig.host_libcuda()?)?;
        let gemm = kernel(&mut job, "_ZN3sim4gemmILi128EEEvPKfS2_Pf")?;
        let library = job.get("cuLibraryLoadData out 0")?;
        let triton = job.get(&format!("cuLibraryGetKernel out {library} \"triton_0"))?;
        let function = job.get(&format!("cuKernelGetFunction out {triton}"))?;
        let markup = kernel(&mut job, "<b>\x1b[2J")?;
        for _ in 0..2 {
            let agent = rig.agent(&[])?;
            for handle in [gemm, triton, function, markup, 0xdead_0000] {
                job.launch_on(1000, handle, 0)?;
            }
            let named = [(GEMM, 1000.0), ("gpu_kernel_launches_total kernel=triton_0", 2000.0)];
            await_sums(&agent, &named)?.expect(UNKNOWN, 2000.0)?;
            job.ask("end-first-thread")?;
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn handles_that_lead_to_wrong_names_are_not_used_and_other_drivers_still_are() -> Result<()> {
    isolated(|rig| {
        let (host, odd) = (rig.host_libcuda()?, rig.libcuda("tenant/libcuda.so.1")?);
        let (mut on_host, mut on_odd) = (Caller::with_library(&host)?, Caller::with_library(&odd)?);
        on_odd.call(1, "simMisnameHandles \"wrong")?;
        let [right, wrong] = [&mut on_host, &mut on_odd].map(|job| kernel(job, "_ZN3sim4gemmEv"));
        let agent = rig.agent(&[])?;
        agent.await_sum(ATTACHED, 2.0)?;

        let mut newcomer = Caller::with_library(&odd)?;
        newcomer.call(1, "simMisnameHandles \"wrong")?;
        let looked_up = kernel(&mut newcomer, "attention")?;
        kernel(&mut on_host, "agrees")?;
        agent.await_sum(MISMATCHES, 1.0)?;
        await_log(
            &agent,
            &format!("no longer reads kernel names from the handles of {}", odd.display()),
        )?;
        // A process shares its user's mismatch only once the agent has looked its user up.
        on_odd.use_device(0)?;
        let pid = on_odd.pid().to_string();
        sim::eventually(|| {
            let report = run_json(&mut rig.client(&["jobs", "--json", "--pid", &pid]))?;
            report["jobs"][0]["user"].as_str().map(drop).context("it has no job yet")
        })?;

        newcomer.launch_on(1, looked_up, 0)?;
        on_host.launch_on(10, right?, 0)?;
        on_odd.launch_on(100, wrong?, 0)?;
        let attention = "gpu_kernel_launches_total kernel=attention";
        await_sums(&agent, &[(attention, 1.0), (GEMM, 10.0), (UNKNOWN, 100.0), (MISMATCHES, 1.0)])
            .map(drop)
    })
}
