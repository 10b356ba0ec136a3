//! Counting NCCL's calls, on the simulated NCCL.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::process::Signal;
use serde_json::json;
use sim::{Agent, Caller, SimulatedCommunicator};

use crate::budget::BUDGET;
use crate::rig::{
    ATTACHED, LAUNCHES, Rig, await_at_least, await_breakpoints, await_log, await_reason,
    await_sums, has_breakpoints, isolated, of, run,
};

const COLLECTIVES: &str = "gpu_process_collectives_total";
const BYTES: &str = "gpu_process_collective_bytes_total";
const RANK_INFO: &str = "gpu_process_rank_info";
const SIZE: &str = "gpu_communicator_ranks";

/// Each collective's arguments between its type and its communicator, and the root among those.
const EVERY_COLLECTIVE: [(&str, &str, Option<u32>); 8] = [
    ("ncclAllReduce", "1", None),
    ("ncclReduceScatter", "1", None),
    ("ncclAllGather", "", None),
    ("ncclAlltoAll", "", None),
    ("ncclBroadcast", "3", Some(3)),
    ("ncclGather", "3", Some(3)),
    ("ncclScatter", "3", Some(3)),
    ("ncclReduce", "1 3", Some(3)),
];

/// Copies of the simulated libraries, so that no other test's probes are on them.
struct Libraries {
    driver: PathBuf,
    nccl: PathBuf,
}

impl Libraries {
    fn with(rig: &Rig, nccl: &Path) -> Result<Self> {
        Ok(Self { driver: rig.host_libcuda()?, nccl: rig.install(nccl, "wheel/libnccl.so.2")? })
    }

    fn new(rig: &Rig) -> Result<Self> {
        Self::with(rig, &sim::libnccl())
    }

    fn options<'a>(&'a self, others: &[&'a str]) -> Vec<&'a str> {
        [&["--libnccl", self.nccl.to_str().unwrap()], others].concat()
    }

    fn open_in(&self, program: &Path) -> Result<Caller> {
        let mut caller = Caller::spawn(&mut Command::new(program))?;
        caller.open(&self.driver)?;
        caller.open(&self.nccl)?;
        Ok(caller)
    }

    /// Rank 2 of 4.
    fn rank(&self) -> Result<(Caller, SimulatedCommunicator)> {
        let mut caller = self.open_in(&sim::caller())?;
        let world = caller.create_communicator(7, 2, 4)?;
        Ok((caller, world))
    }
}

fn on(metric: &str, communicator: SimulatedCommunicator) -> String {
    format!("{metric} communicator={:016x}", communicator.hash)
}

fn await_identity_only(agent: &Agent, caller: &Caller) -> Result<()> {
    let rank = format!("{} rank=2", of(RANK_INFO, caller));
    agent
        .await_sums(&[(&rank, Some(1.0)), (SIZE, Some(4.0)), (&of(COLLECTIVES, caller), None)])
        .map(drop)
}

#[test]
#[ignore = "needs root"]
fn every_operation_and_twin_of_nccl_counts_once_and_is_logged_without_the_unique_id() -> Result<()>
{
    const UNIQUE_ID: u64 = 0x1122_3344_5566_7788;
    isolated(|rig| {
        let libraries = Libraries::new(rig)?;
        let driver = ["--libcuda", libraries.driver.to_str().unwrap()];
        let agent = rig.logging_agent(&libraries.options(&driver))?;
        let mut caller = libraries.open_in(&sim::caller())?;
        let world = caller.create_communicator(UNIQUE_ID, 2, 4)?;
        let (handle, stream) = (world.handle, caller.get("cuStreamCreate out 0")?);
        let mut expected = Vec::new();
        for (name, between, root) in EVERY_COLLECTIVE {
            for twin in ["", "Config"] {
                caller
                    .call(1, &format!("{name}{twin} 11 12 100 6 {between} {handle} {stream} 0"))?;
                expected.push(json!([name, 100, 6, root]));
            }
        }
        caller.call(1, &format!("ncclBcast 11 50 8 1 {handle} {stream}"))?;
        caller.call(1, &format!("ncclSend 11 30 7 3 {handle} {stream}"))?;
        caller.call(1, &format!("ncclRecv 11 20 7 1 {handle} {stream}"))?;
        expected.extend([
            json!(["ncclBroadcast", 50, 8, 1]),
            json!(["ncclSend", 30, 7, 3]),
            json!(["ncclRecv", 20, 7, 1]),
        ]);
        await_sums(
            &agent,
            &[
                (&format!("{} rank=2", on(&of(COLLECTIVES, &caller), world)), 17.0),
                (BYTES, 16.0 * 200.0 + 400.0),
                ("gpu_process_point_to_point_calls_total", 2.0),
                ("gpu_process_point_to_point_bytes_total direction=send", 120.0),
                ("gpu_process_point_to_point_bytes_total direction=receive", 80.0),
                (&on(SIZE, world), 4.0),
                (RANK_INFO, 1.0),
                (LAUNCHES, 19.0),
            ],
        )?;

        let pid = caller.pid();
        caller.finish()?;
        let calls = rig.calls_until_exit(pid)?;
        let operations: Vec<_> = calls.iter().filter(|call| call["count"].is_u64()).collect();
        let seen = operations
            .iter()
            .map(|call| json!([call["api"], call["count"], call["data_type"], call["peer"]]));
        assert_eq!(seen.collect::<Vec<_>>(), expected);
        for call in operations {
            let place = json!([
                call["handle"],
                call["stream"],
                call["communicator"],
                call["rank"],
                call["ranks"],
                call["result"]
            ]);
            assert_eq!(place, json!([handle, stream, format!("{:016x}", world.hash), 2, 4, null]));
        }
        let log = std::fs::read_to_string(rig.path("events"))?;
        assert!(log.contains("ncclCommInitRank"));
        assert!(!log.contains(&UNIQUE_ID.to_string()) && !log.contains(&format!("{UNIQUE_ID:x}")));
        agent.await_sums(&[(COLLECTIVES, Some(17.0)), (RANK_INFO, None)]).map(drop)
    })
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn hot_loops_of_collectives_are_counted_exactly_for_each_communicator() -> Result<()> {
    isolated(|rig| {
        let nccl = rig.install(&sim::libnccl(), "wheel/libnccl.so.2")?;
        let libraries = Libraries { driver: rig.small_host_libcuda()?, nccl };
        // An emulated guest's agent falls behind, and nothing may spill.
        let agent = rig.agent(&libraries.options(&["--ring-size", "16MiB"]))?;
        let (mut caller, world) = libraries.rank()?;
        let other = caller.create_communicator(8, 0, 2)?;
        caller.all_reduce(10_000, world)?;
        let lines = [world, world, other].map(|one| format!("simAllReduce {} 1024\n", one.handle));
        caller.ask(&format!("script {}", rig.write("script", &lines.concat())?.display()))?;
        caller.ask("time-script 3000")?;
        caller.ask(&format!("threads 3 2000 simAllReduce {} 1024", other.handle))?;
        await_sums(
            &agent,
            &[
                (&format!("{} rank=2", on(COLLECTIVES, world)), 16_000.0),
                (&format!("{} rank=0", on(COLLECTIVES, other)), 9000.0),
                (BYTES, 25_000.0 * 4096.0),
                (LAUNCHES, 25_000.0),
            ],
        )
        .map(drop)
    })
}

#[test]
#[ignore = "needs root"]
fn a_hot_thread_sees_a_new_communicator_that_another_thread_has_made_at_an_old_address()
-> Result<()> {
    isolated(|rig| {
        let libraries = Libraries::new(rig)?;
        let agent = rig.agent(&libraries.options(&[]))?;
        let (mut caller, old) = libraries.rank()?;
        let new = caller.create_communicator(8, 2, 4)?;
        caller.all_reduce(3000, old)?;
        // The allocator need not give the address again, so the new struct is copied there.
        caller.ask("threads 1 1 ncclCommSplit 0 0 0 0 0")?;
        let bytes = caller.ask(&format!("call 1 malloc_usable_size {}", new.handle))?;
        caller.ask(&format!("call 1 memcpy {} {} {bytes}", old.handle, new.handle))?;
        caller.all_reduce(2000, old)?;
        let expected = [(on(COLLECTIVES, old), 3000.0), (on(COLLECTIVES, new), 2000.0)];
        await_sums(&agent, &expected.each_ref().map(|(series, sum)| (series.as_str(), *sum)))
            .map(drop)
    })
}

#[test]
#[ignore = "needs root"]
fn collectives_outlast_a_spill_of_launches_and_their_own_spill_ends_their_count() -> Result<()> {
    isolated(|rig| {
        let libraries = Libraries::new(rig)?;
        let agent = rig.agent(&libraries.options(&["--ring-size", "64KiB"]))?;
        let (mut caller, world) = libraries.rank()?;
        let mut while_stopped = |launches, collectives| {
            agent.process.freeze()?;
            caller.launch(launches)?;
            caller.all_reduce(collectives, world)?;
            agent.process.signal(Signal::CONT)
        };
        while_stopped(5000, 20)?;
        await_at_least(&agent, "warpwatch_events_spilled_total", 1000.0)?;
        agent.await_sum(COLLECTIVES, 20.0)?;
        while_stopped(1, 5000)?;
        await_identity_only(&agent, &caller)
    })
}

#[test]
#[ignore = "needs root"]
fn splits_and_the_ranks_of_one_process_are_communicators_of_their_own() -> Result<()> {
    isolated(|rig| {
        let libraries = Libraries::with(rig, &sim::libnccl_without_magic())?;
        let agent = rig.agent(&libraries.options(&[]))?;
        let (mut caller, world) = libraries.rank()?;
        let mut split = |key: u32, collectives| {
            let handle = caller.get(&format!("ncclCommSplit {} 5 {key} out 0", world.handle))?;
            let hash = caller.get(&format!("simCommHash {handle} out"))?;
            let part = SimulatedCommunicator { handle, hash };
            caller.all_reduce(collectives, part)?;
            caller.call(1, &format!("ncclCommDestroy {handle}")).map(|_| part)
        };
        let (first, second) = (split(1, 3)?, split(3, 5)?);
        assert_eq!(first.hash, second.hash);

        let list = caller.get("posix_memalign out 8 16")?;
        caller.call(1, &format!("ncclCommInitAll {list} 2 0"))?;
        for rank in 0..2 {
            let answer = caller.ask(&format!("call 1 memcpy out {} 8", list + 8 * rank))?;
            let handle = answer.rsplit(' ').next().unwrap();
            caller.call(100 + rank, &format!("simAllReduce {handle} 1"))?;
        }
        let page = await_sums(
            &agent,
            &[
                (&format!("{} rank=1", on(COLLECTIVES, first)), 3.0),
                (&format!("{}-2 rank=3", on(COLLECTIVES, first)), 5.0),
                (COLLECTIVES, 209.0),
                (RANK_INFO, 2.0),
            ],
        )?;
        let id = page.select(RANK_INFO)[0].label("communicator");
        page.expect(&format!("{COLLECTIVES} communicator={id} rank=0"), 100.0)?;
        page.expect(&format!("{COLLECTIVES} communicator={id} rank=1"), 101.0)
    })
}

#[test]
#[ignore = "needs root"]
fn a_collective_that_is_captured_into_a_graph_is_not_counted() -> Result<()> {
    isolated(|rig| {
        let libraries = Libraries::new(rig)?;
        let agent = rig.agent(&libraries.options(&[]))?;
        let (mut caller, world) = libraries.rank()?;
        let stream = caller.get("cuStreamCreate out 0")?;
        let all_reduce = format!("ncclAllReduce 0 0 1 7 0 {} {stream}", world.handle);
        caller.call(2000, &all_reduce)?;
        caller.call(1, &format!("cuStreamBeginCapture_v2 {stream} 0"))?;
        caller.call(700, &all_reduce)?;
        caller.call(1, &format!("cuStreamEndCapture {stream} out"))?;
        caller.call(5, &all_reduce)?;
        agent.await_sum(COLLECTIVES, 2005.0).map(drop)
    })
}

#[test]
#[ignore = "needs root"]
fn a_late_agent_knows_the_rank_and_gives_no_count_of_collectives() -> Result<()> {
    isolated(|rig| {
        let libraries = Libraries::new(rig)?;
        let (mut caller, world) = libraries.rank()?;
        caller.all_reduce(3, world)?;
        let agent = rig.agent(&[])?;
        caller.all_reduce(2, world)?;
        await_identity_only(&agent, &caller)
    })
}

#[test]
#[ignore = "needs root"]
fn the_first_user_of_a_discovered_nccl_is_counted_unless_it_worked_before_the_attach() -> Result<()>
{
    isolated(|rig| {
        let libraries = Libraries::new(rig)?;
        let agent = rig.agent(&[])?;
        // No probe goes on a file while it is open for writing.
        let writer = std::fs::File::options().append(true).open(&libraries.nccl)?;
        let (mut early, missed) = libraries.rank()?;
        early.all_reduce(3, missed)?;
        let mut first = libraries.open_in(&sim::caller())?;
        agent.await_sum(ATTACHED, 1.0)?;
        drop(writer);
        agent.await_sum(ATTACHED, 2.0)?;

        let world = first.create_communicator(7, 0, 4)?;
        first.all_reduce(4, world)?;
        early.create_communicator(8, 0, 2)?;
        early.all_reduce(1, missed)?;
        agent.await_sum(&of(COLLECTIVES, &first), 4.0)?;
        await_identity_only(&agent, &early)
    })
}

#[test]
#[ignore = "needs root"]
fn an_unknown_layout_or_a_struct_without_the_magic_number_gives_no_identity() -> Result<()> {
    isolated(|rig| {
        let known = Libraries::new(rig)?;
        let nccl = rig.install(&sim::libnccl_with_unknown_layout(), "odd/libnccl.so.2")?;
        let unknown = Libraries { driver: known.driver.clone(), nccl };
        let agent = rig.agent(&known.options(&unknown.options(&[])))?;
        await_log(&agent, "have no identity")?;
        let (mut odd, world) = unknown.rank()?;
        odd.all_reduce(2000, world)?;
        let (mut damaged, world) = known.rank()?;
        damaged.ask(&format!("call 1 memset {} 0 1", world.handle))?;
        for address in [world.handle, 0] {
            damaged.ask(&format!("call 2000 ncclAllReduce 0 0 1 7 0 {address} 0"))?;
        }
        damaged.launch(1)?;
        await_at_least(&agent, &of("gpu_process_calls_total", &damaged), 4000.0)?;
        agent
            .await_sums(&[(&of(LAUNCHES, &odd), Some(2000.0)), (RANK_INFO, None), (SIZE, None)])
            .map(drop)
    })
}

#[test]
#[ignore = "needs root"]
fn a_pause_ends_the_counts_of_collectives_of_the_ranks_that_ran_through_it() -> Result<()> {
    isolated(|rig| {
        let libraries = Libraries::new(rig)?;
        let agent = rig.agent(&libraries.options(&[]))?;
        let (mut caller, world) = libraries.rank()?;
        caller.all_reduce(3, world)?;
        agent.await_sum(COLLECTIVES, 3.0)?;
        run(&mut rig.client(&["pause"]))?;
        ensure!(!has_breakpoints(caller.pid(), &libraries.nccl)?);
        caller.all_reduce(1, world)?;
        run(&mut rig.client(&["resume"]))?;
        await_reason(&agent, "probes", "")?;
        caller.all_reduce(1, world)?;
        await_identity_only(&agent, &caller)?;

        let (mut later, world) = libraries.rank()?;
        later.all_reduce(6, world)?;
        agent.await_sum(COLLECTIVES, 6.0).map(drop)
    })
}

#[test]
#[ignore = "needs root, multi-uprobe links"]
fn a_process_outside_the_scope_takes_no_trap_in_nccl_and_a_rank_beside_it_is_counted() -> Result<()>
{
    isolated(|rig| {
        let libraries = Libraries::new(rig)?;
        std::os::unix::fs::symlink(sim::caller(), rig.path("server"))?;
        let mut server = libraries.open_in(&rig.path("server"))?;
        let agent = rig.agent(&libraries.options(&["--exclude", "comm=server"]))?;
        let unseen = server.create_communicator(9, 0, 2)?;
        server.all_reduce(5, unseen)?;

        let mut trainer = libraries.open_in(&sim::caller())?;
        // The agent dates links by the end of its pass. A later process's links show that it has ended.
        await_breakpoints(trainer.pid(), &libraries.nccl, &[("ncclCommInitRank", 1)])?;
        let later = libraries.open_in(&sim::caller())?;
        await_breakpoints(later.pid(), &libraries.nccl, &[("ncclCommInitRank", 1)])?;
        let world = trainer.create_communicator(7, 2, 4)?;
        trainer.all_reduce(3000, world)?;
        await_sums(&agent, &[(COLLECTIVES, 3000.0), (RANK_INFO, 1.0)])?;
        ensure!(!has_breakpoints(server.pid(), &libraries.nccl)?);
        Ok(())
    })
}

#[test]
#[ignore = "needs root, multi-uprobe links"]
fn collectives_stay_exact_while_the_budget_samples_their_launches() -> Result<()> {
    isolated(|rig| {
        let libraries = Libraries::new(rig)?;
        let agent = rig.agent(&libraries.options(BUDGET))?;
        let (mut caller, world) = libraries.rank()?;
        let mut collectives = 0.0;
        sim::eventually(|| {
            caller.ask(&format!("pace 500 1000000 20 simAllReduce {} 1", world.handle))?;
            collectives += 10_000.0;
            let sampled = agent.scrape()?.sum("gpu_process_sampled_seconds_total");
            ensure!(sampled >= Some(2.0), "it was sampled for {sampled:?} s");
            Ok(())
        })?;
        agent.await_sum(COLLECTIVES, collectives).map(drop)
    })
}

#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn the_examples_custom_metrics_count_beside_the_collectives() -> Result<()> {
    isolated(|rig| {
        let libraries = Libraries::new(rig)?;
        let example = std::fs::read_to_string(sim::repository().join("deploy/nccl.toml"))?;
        let agent = crate::custom::agent(rig, &example)?;
        let mut caller = libraries.open_in(&sim::caller())?;
        agent.await_sum(ATTACHED, 2.0)?;
        let world = caller.create_communicator(7, 2, 4)?;
        caller.all_reduce(3000, world)?;
        await_sums(
            &agent,
            &[
                (COLLECTIVES, 3000.0),
                ("nccl_all_reduce_calls_total", 3000.0),
                ("nccl_all_reduce_elements_total", 3000.0 * 1024.0),
            ],
        )
        .map(drop)
    })
}
