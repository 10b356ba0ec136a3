//! A tiny ring, and an agent that is frozen.

use anyhow::Result;
use rustix::process::Signal;
use sim::Caller;

use crate::rig::{LAUNCHES, await_log, await_sums, isolated};

#[test]
#[ignore = "needs root"]
fn totals_stay_exact_while_the_agent_is_frozen_with_a_tiny_ring() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        let agent = rig.agent(&["--ring-size", "64KiB", "--process-retention", "3s"])?;
        let mut caller = Caller::with_library(&library)?;
        agent.process.freeze()?;
        caller.ask(&format!("threads 4 5000 {}", Caller::LAUNCH))?;
        caller.call(100, "cuMemcpyHtoD_v2 1 2 30")?;
        caller.call_failing(719, "cuMemcpyHtoD_v2 1 2 30")?;
        // Enough short processes to fill even the part of the ring that is kept for exits.
        for _ in 0..300 {
            caller.ask(&format!("fork 1 {}", Caller::LAUNCH))?;
        }
        caller.finish()?;
        agent.process.signal(Signal::CONT)?;

        let page = agent.await_sum(&format!("{LAUNCHES} comm=caller"), 20_300.0)?;
        page.expect("gpu_workload_memcpy_bytes_total", 3000.0)?;
        page.expect("gpu_workload_api_errors_total error=CUDA_ERROR_LAUNCH_FAILED", 1.0)?;
        page.expect("warpwatch_events_lost_total reason=spill_map_full", 0.0)?;
        assert!(page.sum("warpwatch_events_spilled_total") > Some(19_000.0));
        assert!(page.sum("warpwatch_events_lost_total reason=lifecycle_ring_full") > Some(0.0));
        agent.await_sum(LAUNCHES, None)?.expect("gpu_workload_kernel_launches_total", 20_300.0)?;
        await_log(&agent, "start, exec and exit events are lost")
    })
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn launches_crowd_out_no_failure_no_free_and_no_exit() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        let agent = rig.agent(&["--ring-size", "64KiB", "--results", "adaptive"])?;
        let mut callers = [(); 8].map(|()| Caller::with_library(&library).unwrap());
        let blocks = callers.each_mut().map(|caller| caller.get("cuMemAlloc_v2 out 1000").unwrap());
        agent.await_sum("gpu_process_allocated_bytes", 8000.0)?;

        agent.process.freeze()?;
        let storm = format!("pace 200 1000000 25 {}", Caller::LAUNCH);
        callers.iter_mut().try_for_each(|caller| caller.tell(&storm))?;
        callers.iter_mut().try_for_each(|caller| caller.answer().map(drop))?;
        let [mut failing, mut freeing, leaving, ..] = callers;
        failing.call_failing(2, "cuMemAlloc_v2 out 5")?;
        freeing.get("cuMemAlloc_v2 out 7")?;
        freeing.call(1, &format!("cuMemFree_v2 {}", blocks[1]))?;
        leaving.finish()?;
        agent.process.signal(Signal::CONT)?;

        let expected = [
            (LAUNCHES, 40_000.0),
            ("gpu_process_api_errors_total error=CUDA_ERROR_OUT_OF_MEMORY", 1.0),
            ("gpu_process_allocated_bytes", 6007.0),
            ("gpu_process_allocations_partial", 0.0),
            ("warpwatch_events_lost_total", 0.0),
        ];
        assert!(
            await_sums(&agent, &expected)?.sum("warpwatch_events_spilled_total") > Some(39_000.0)
        );
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn work_that_is_captured_while_the_ring_is_full_does_not_count_as_run() -> Result<()> {
    isolated(|rig| {
        let (agent, mut caller) = rig.traced_caller(&["--ring-size", "64KiB"])?;
        caller.use_device(0)?;
        let stream = caller.get("cuStreamCreate out")?;
        agent.process.freeze()?;
        caller.launch(2000)?;
        caller.call(1, &format!("cuStreamBeginCapture_v2 {stream}"))?;
        caller.call(1000, &format!("cuMemcpyHtoDAsync_v2 1 2 1000000 {stream}"))?;
        caller.call(1000, &format!("cuMemsetD8Async 1 0 64 {stream}"))?;
        caller.launch_on(1000, 0xf00, stream)?;
        caller.get(&format!("cuStreamEndCapture {stream} out"))?;
        agent.process.signal(Signal::CONT)?;

        let expected = [
            (LAUNCHES, 2000.0),
            ("gpu_process_captured_launches_total", 1000.0),
            ("warpwatch_events_incomplete_total reason=operands_spilled", 3000.0),
        ];
        let page = await_sums(&agent, &expected)?;
        page.expect("gpu_process_memset_total", None)?;
        page.expect("gpu_process_memcpy_bytes_total", None)
    })
}
