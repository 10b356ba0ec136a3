//! Which calls' results are seen by default, and what the agent says of its own cost.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use sim::Caller;

use crate::rig::{LAUNCHES, Rig, await_at_least, await_breakpoints, await_sums, isolated};

const ERRORS: &str = "gpu_process_api_errors_total";
const RESULTS: &str = "gpu_process_results_seen_total";
const ADAPTIVE: &[&str] = &["--results", "adaptive", "--ioctls", "off"];

fn kernel_is_at_least(major: u8, minor: u8) -> Result<bool> {
    Ok(procfs::KernelVersion::current()? >= procfs::KernelVersion::new(major, minor, 0))
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn a_slow_process_has_every_result_from_its_first_call() -> Result<()> {
    isolated(|rig| {
        let (agent, mut caller) = rig.traced_caller(ADAPTIVE)?;
        caller.call_failing(719, Caller::LAUNCH)?;
        caller.ask(&format!("pace 600 1000000 1 {}", Caller::LAUNCH))?;
        caller.call_failing(719, "cuCtxSynchronize")?;
        let page = await_sums(&agent, &[(LAUNCHES, 601.0), ("gpu_process_calls_total", 602.0)])?;
        let links = if kernel_is_at_least(6, 6)? { "multi" } else { "classic" };
        page.expect(&format!("warpwatch_probes_info links={links} results=adaptive"), 1.0)?;
        page.expect(RESULTS, 602.0)?;
        page.expect(ERRORS, 2.0)
    })
}

/// With classic links there are no session probes on any kernel.
fn hot_beside_slow(rig: &Rig, driver: &Path) -> Result<()> {
    let library = rig.install(driver, "host/usr/lib64/libcuda.so.1")?;
    let links = if kernel_is_at_least(6, 13)? { "classic" } else { "auto" };
    let agent = rig.agent(&[ADAPTIVE, &["--links", links]].concat())?;
    let of = |metric, caller: &Caller| format!("{metric} pid={}", caller.pid());
    let [mut hot, mut slow] = [(); 2].map(|()| Caller::with_library(&library).unwrap());
    hot.call(1, "simFailEveryLaterCall 719")?;
    hot.tell(&format!("pace 1000000000 1000000 20 {}", Caller::LAUNCH))?;

    // A hot process's results come in windows, with many calls between them.
    let seen = || {
        let page = agent.scrape()?;
        anyhow::Ok([LAUNCHES, ERRORS].map(|metric| page.sum(&of(metric, &hot)).unwrap_or(0.0)))
    };
    let await_unseen = |count| {
        sim::eventually(|| {
            let [launches, errors] = seen()?;
            ensure!(launches - errors > count, "{errors} results of {launches} launches");
            Ok(errors)
        })
    };
    let errors_before = await_unseen(5000.0)?;
    await_at_least(&agent, &of(ERRORS, &hot), errors_before + 100.0)?;
    await_breakpoints(hot.pid(), &library, &[("cuLaunchKernel", 1)])?;

    slow.launch(1)?;
    await_breakpoints(slow.pid(), &library, &[("cuLaunchKernel", 2)])?;
    sim::eventually(|| {
        slow.launch(1)?;
        agent.scrape()?.sum(&of(RESULTS, &slow)).filter(|seen| *seen > 0.0).context("no result")
    })?;
    for _ in 0..100 {
        slow.call_failing(701, Caller::LAUNCH)?;
        slow.call_failing(1, "cuMemsetD8Async 1 0 8 0")?;
    }
    agent.await_sum(&of(ERRORS, &slow), 200.0).map(drop)
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn without_sessions_a_hot_process_is_sampled_and_a_slow_one_beside_it_is_not() -> Result<()> {
    isolated(|rig| hot_beside_slow(rig, &sim::small_libcuda()))
}

#[test]
#[ignore = "needs root"]
fn an_old_driver_has_its_results_sampled_by_process_too() -> Result<()> {
    isolated(|rig| hot_beside_slow(rig, &sim::small_libcuda_with_tail_jumps()))
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn hot_threads_are_counted_exactly_with_their_arguments_and_contexts() -> Result<()> {
    isolated(|rig| {
        let (agent, mut caller) = rig.traced_caller(ADAPTIVE)?;
        let contexts = [caller.use_device(0)?, caller.use_device(1)?];
        (0..2).try_for_each(|device| {
            caller.call(1, &format!("cuDeviceGetUuid_v2 [0,0] {device}")).map(drop)
        })?;
        for _ in 0..10 {
            for (context, launches) in contexts.into_iter().zip([1000, 10]) {
                caller.call(1, &format!("cuCtxSetCurrent {context}"))?;
                caller.call(launches, "cuLaunchKernel 0xf00 1 2 3 4 5 6 0 0")?;
                caller.call(launches, "cuMemcpyHtoDAsync_v2 1 2 7 0")?;
            }
        }
        caller.ask("threads 8 1000 cuGraphLaunch 0xe00 0")?;
        let expected = [
            (&*format!("{LAUNCHES} uuid={}", sim::uuid(0)), 10_000.0),
            (&format!("{LAUNCHES} uuid={}", sim::uuid(1)), 100.0),
            ("gpu_kernel_threads_total", 10_100.0 * 720.0),
            ("gpu_process_memcpy_bytes_total", 10_100.0 * 7.0),
            ("gpu_process_graph_launches_total", 8000.0),
        ];
        let page = await_sums(&agent, &expected)?;
        // Without session probes, a burst this short may be over before it is noticed.
        if kernel_is_at_least(6, 13)? {
            assert!(page.sum(RESULTS) < Some(20_000.0), "no thread was sampled");
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn the_overhead_is_the_hits_times_what_they_cost_on_this_host() -> Result<()> {
    isolated(|rig| {
        let (agent, mut caller) = rig.traced_caller(&["--results", "off", "--ioctls", "off"])?;
        caller.use_device(0)?;
        caller.launch(1000)?;
        caller.call(10, "cuCtxSynchronize")?;
        let page = await_sums(&agent, &[("gpu_process_calls_total", 1012.0), (RESULTS, 11.0)])?;
        let cost =
            |hit| page.sum(&format!("warpwatch_probe_cost_seconds hit={hit}")).unwrap_or(0.0);
        let entry = cost(if cfg!(target_arch = "x86_64") { "entry" } else { "stepped_entry" });
        let estimate = page.sum("gpu_process_probe_overhead_seconds_total").unwrap();
        assert!(entry > 0.0 && (estimate - 1012.0 * entry - 11.0 * cost("return")).abs() < 1e-9);
        Ok(())
    })
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn what_a_hot_thread_has_buffered_counts_at_once_and_before_another_threads_capture() -> Result<()>
{
    isolated(|rig| {
        let library = rig.small_host_libcuda()?;
        let agent = rig.agent(&["--results", "off", "--ioctls", "off"])?;
        let mut caller = Caller::with_library(&library)?;
        caller.use_device(0)?;
        let stream = caller.get("cuStreamCreate out 0")?;
        // The first thread is hot and has some calls in its buffer when the second one calls.
        for round in 1..=10 {
            caller.launch_on(2000 + round, 0xf00, stream)?;
            caller.ask(&format!("threads 1 1 cuStreamBeginCapture_v2 {stream} 2"))?;
            caller.launch_on(1000 + 2 * round, 0xf00, stream)?;
            caller.ask(&format!("threads 1 1 cuStreamEndCapture {stream} out"))?;
        }
        caller.launch(1007)?;
        let captured = "gpu_process_captured_launches_total";
        await_sums(&agent, &[(LAUNCHES, 20_055.0 + 1007.0), (captured, 10_110.0)]).map(drop)
    })
}
