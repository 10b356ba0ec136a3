//! Waits, hangs and idleness.

use std::time::SystemTime;

use anyhow::Result;
use rustix::process::Signal;
use serde_json::{Value, json};
use sim::Caller;

use crate::rig::{LAUNCHES, ONE_GPU, await_at_least, having, isolated};

const BLOCKED: &str = "gpu_process_blocked_seconds";
const LAST_SUBMIT: &str = "gpu_process_last_submit_timestamp_seconds";
const WAITS: [&str; 5] = [
    "cuCtxSynchronize",
    "cuCtxSynchronize_v2 0",
    "cuStreamSynchronize 0",
    "cuStreamSynchronize_ptsz 0",
    "cuEventSynchronize 0xe1",
];

fn unix_now() -> Option<f64> {
    Some(SystemTime::UNIX_EPOCH.elapsed().ok()?.as_secs_f64())
}

#[test]
#[ignore = "needs root"]
fn every_kind_of_wait_is_timed_even_with_results_off() -> Result<()> {
    isolated(|rig| {
        let (agent, mut caller) = rig.traced_caller(&["--results", "off"])?;
        for wait in WAITS {
            caller.call(1, "simDelayNextCall 20000000")?;
            caller.call(1, wait)?;
        }
        caller.call_failing(4242, WAITS[1])?;
        let page =
            agent.await_sum("gpu_workload_call_duration_seconds_count operation=sync", 6.0)?;
        assert!(page.sum("gpu_process_sync_seconds_total") >= Some(0.1));
        page.expect("gpu_process_api_errors_total api=cuCtxSynchronize error=4242", 1.0)
    })
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn a_hang_shows_before_the_call_returns_and_the_straggler_stands_out() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        let agent = rig.agent(&[])?;
        let mut ranks = [(); 4].map(|()| Caller::with_library(&library).unwrap());
        ranks.iter_mut().try_for_each(|rank| rank.launch(1))?;
        for (rank, wait) in ranks[..3].iter_mut().zip(&WAITS[1..]) {
            rank.call(1, "simDelayNextCall 600000000000")?;
            rank.tell(&format!("call 1 {wait}"))?;
        }
        let of = |rank: &Caller| format!("{BLOCKED} pid={}", rank.pid());
        for rank in &ranks[..3] {
            let page = await_at_least(&agent, &of(rank), 0.5)?;
            page.expect(&of(&ranks[3]), 0.0)?;
            page.expect("gpu_process_sync_seconds_total", 0.0)?;
        }
        ranks[0].process.signal(Signal::KILL)?;
        let page = agent.await_sum(&of(&ranks[0]), None)?;
        assert_eq!(page.select(BLOCKED).len(), 3);
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn polling_is_not_probed_and_an_untraced_process_is_not_called_idle() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        let untraced = Caller::with_library(&rig.libcuda("other.so")?)?;
        let _gpus =
            rig.gpus(&format!("{ONE_GPU}\nprocess gpu=0 pid={} memory=7", untraced.pid()))?;
        let agent = rig.agent(&["--libcuda", library.to_str().unwrap()])?;
        let mut caller = Caller::with_library(&library)?;
        let began = unix_now();
        caller.launch(1)?;
        let before = agent.await_sum(LAUNCHES, 1.0)?;
        let submitted = before.sum(LAST_SUBMIT).unwrap();
        // The agent reads its two clocks one after the other.
        assert!(Some(submitted + 0.1) >= began && Some(submitted - 0.1) <= unix_now());

        caller.call(1, "usleep 500000")?;
        caller.call(1000, "cuEventQuery 0xe1")?;
        caller.call(1000, "cuStreamQuery 0")?;
        caller.call(1, WAITS[2])?;
        let events = before.sum("warpwatch_events_total").map(|events| events + 1.0);
        let page = agent.await_sum("warpwatch_events_total", events)?;
        page.expect(LAST_SUBMIT, submitted)?;
        page.expect("gpu_process_memory_used_bytes", 7.0)?;
        [BLOCKED, LAST_SUBMIT]
            .iter()
            .try_for_each(|name| page.expect(&format!("{name} pid={}", untraced.pid()), None))
    })
}

#[test]
#[ignore = "needs root"]
fn a_long_wait_is_seen_in_every_read_while_other_threads_come_and_go() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        // With results off, a launch is never in flight. A small map is nearly full of threads.
        let agent = rig.agent(&["--results", "off", "--thread-map-size", "128"])?;
        let mut waiter = Caller::with_library(&library)?;
        waiter.call(1, "simDelayNextCall 600000000000")?;
        waiter.tell("call 1 cuCtxSynchronize")?;
        await_at_least(&agent, BLOCKED, 0.001)?;

        let mut churner = Caller::with_library(&library)?;
        let read = |path| anyhow::Ok(serde_json::from_str::<Value>(&agent.text(path)?)?);
        let mut last_wait = 0.0;
        for _ in 0..300 {
            churner.tell(&format!("threads 64 20 {}", Caller::LAUNCH))?;
            assert_eq!(read("/api/v1/health")?["calls_in_flight"], 1);
            let overview = read("/api/v1/overview")?;
            let rows = having(&overview["processes"], json!({ "pid": waiter.pid() }));
            let wait = rows[0]["wait_seconds"].as_f64().unwrap();
            assert!(wait >= last_wait, "the wait fell from {last_wait} s to {wait} s");
            last_wait = wait;
            churner.answer()?;
        }
        Ok(())
    })
}
