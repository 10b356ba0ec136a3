//! Each limit is reached on purpose, and what is counted and what is lost add up to what was done.
//! The overload, call and engine tests provoke the other reasons.

use anyhow::Result;
use rustix::process::Signal;
use sim::{Agent, Caller, Page};

use crate::rig::{LAUNCHES, await_at_least, await_reason, await_sums, in_guest, isolated};

const WORKLOAD_LAUNCHES: &str = "gpu_workload_kernel_launches_total";

fn lost(reason: &str) -> String {
    format!("warpwatch_events_lost_total reason={reason}")
}

fn incomplete(reason: &str) -> String {
    format!("warpwatch_events_incomplete_total reason={reason}")
}

/// Waits until some of these calls are lost, and the rest are counted.
fn await_shared_out(agent: &Agent, counted: &str, loss: &str, calls: f64) -> Result<Page> {
    let lost = sim::eventually(|| {
        let page = agent.scrape()?;
        let lost = page.sum(loss).unwrap_or_default();
        anyhow::ensure!(lost > 0.0, "nothing is lost");
        page.expect(counted, calls - lost).map(|()| lost)
    })?;
    await_sums(agent, &[(counted, calls - lost), (loss, lost)])
}

#[test]
#[ignore = "needs root"]
fn calls_that_fit_neither_the_ring_nor_the_spill_map_are_counted_as_lost() -> Result<()> {
    isolated(|rig| {
        let options = ["--ring-size", "64KiB", "--spill-map-size", "2"];
        let (agent, mut caller) = rig.traced_caller(&options)?;
        agent.process.freeze()?;
        // Each stream needs a spill counter of its own.
        (1..=8).try_for_each(|stream| caller.launch_on(500, 0xf00, 0x100 * stream))?;
        agent.process.signal(Signal::CONT)?;
        await_shared_out(&agent, LAUNCHES, &lost("spill_map_full"), 4000.0).map(drop)
    })
}

#[test]
#[ignore = "needs root"]
fn a_process_beyond_the_process_map_is_counted_as_lost_until_another_ends() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        let agent = rig.agent(&["--process-map-size", "2"])?;
        let [mut first, mut second, mut third] =
            [(); 3].map(|()| Caller::with_library(&library).unwrap());
        first.launch(1)?;
        second.launch(10)?;
        third.launch(100)?;
        await_sums(&agent, &[(LAUNCHES, 11.0), (&lost("process_map_full"), 100.0)])?;
        first.finish()?;
        third.launch(1000)?;
        await_sums(&agent, &[(LAUNCHES, 1011.0), (&lost("process_map_full"), 100.0)]).map(drop)
    })
}

#[test]
#[ignore = "needs root"]
fn a_thread_beyond_the_thread_map_is_counted_without_its_results() -> Result<()> {
    isolated(|rig| {
        let (agent, mut caller) = rig.traced_caller(&["--thread-map-size", "1"])?;
        caller.call(3, "cuCtxSynchronize")?;
        caller.ask("threads 2 10 cuCtxSynchronize")?;
        let expected = [
            ("gpu_process_calls_total", 23.0),
            ("gpu_process_results_seen_total", 3.0),
            (&incomplete("thread_map_full"), 20.0),
        ];
        await_sums(&agent, &expected).map(drop)
    })
}

/// The frozen agent meets all of them in one turn.
fn fork_while_frozen(agent: &Agent, caller: &mut Caller, children: u32) -> Result<()> {
    agent.process.freeze()?;
    for _ in 0..children {
        caller.ask(&format!("fork 1 {}", Caller::LAUNCH))?;
    }
    agent.process.signal(Signal::CONT)
}

#[test]
#[ignore = "needs root"]
fn processes_beyond_the_engines_table_are_counted_under_pid_other() -> Result<()> {
    isolated(|rig| {
        // The table has room for twice as many as the map.
        let (agent, mut caller) = rig.traced_caller(&["--process-map-size", "4"])?;
        fork_while_frozen(&agent, &mut caller, 20)?;
        let expected = [
            (WORKLOAD_LAUNCHES, 20.0),
            (&format!("{LAUNCHES} pid=other"), 12.0),
            (&incomplete("process_table_full"), 12.0),
        ];
        await_sums(&agent, &expected).map(drop)
    })
}

/// Each child takes two lookups, which is 2,400. While the engine is in its turn, the queue can
/// take 600 and the engine's inbox 1,024 answers, however fast the lookups are.
#[test]
#[ignore = "needs root"]
fn lookups_that_find_their_queue_full_are_counted_and_so_are_the_calls() -> Result<()> {
    isolated(|rig| {
        let options = ["--process-map-size", "600", "--ring-size", "16MiB"];
        let (agent, mut caller) = rig.traced_caller(&options)?;
        fork_while_frozen(&agent, &mut caller, 1200)?;
        agent.await_sum(WORKLOAD_LAUNCHES, 1200.0)?;
        let page = await_at_least(&agent, &incomplete("lookup_queue_full"), 700.0)?;
        assert!(page.sum(&incomplete("lookup_queue_full")) <= Some(1800.0));
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn durations_whose_entry_was_crowded_out_are_counted_as_lost() -> Result<()> {
    isolated(|rig| {
        let library = rig.install(&sim::collective_library(), "libcollective.so.1")?;
        let config = format!(
            "duration-map-size = 8
             [[custom-metric]]
             name = 'custom_barrier_seconds'
             help = 'Help.'
             library = {library:?}
             symbol = 'barrier'
             kind = 'duration'
             allow-return-probe = true"
        );
        let config = rig.write("config.toml", &config)?;
        let (agent, mut caller) = rig.traced_caller(&["--config", config.to_str().unwrap()])?;
        caller.open(&library)?;
        // It calls itself, so all 40 calls are in flight at once.
        caller.call(1, "barrier 0 39")?;
        await_shared_out(&agent, "custom_barrier_seconds_count", &lost("entry_not_seen"), 40.0)
            .map(drop)
    })
}

#[test]
#[ignore = "needs root, a guest with the stand-in driver"]
fn in_a_guest_a_gap_in_the_kernels_log_is_counted_and_later_faults_are_read() -> Result<()> {
    in_guest(|rig| {
        let agent = rig.agent(&["--probes", "off", "--kernel-log", "/dev/kmsg"])?;
        await_reason(&agent, "kernel_log", "")?.expect(&lost("kernel_log_overrun"), 0.0)?;
        agent.process.freeze()?;
        // This is several times what the kernel keeps.
        for _ in 0..1000 {
            std::fs::write("/dev/kmsg", format!("<7>{}\n", "x".repeat(900)))?;
        }
        std::fs::write("/dev/kmsg", "<7>NVRM: Xid (PCI:0000:3b:00): 13, Graphics Exception\n")?;
        agent.process.signal(Signal::CONT)?;
        await_sums(
            &agent,
            &[(&lost("kernel_log_overrun"), 1.0), ("gpu_xid_errors_total xid=13", 1.0)],
        )
        .map(drop)
    })
}
