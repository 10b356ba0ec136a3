//! When a communicator is fully counted, and each way in which it is not.

use agent_common::maps::{ProcessEntry, SpillKey, SpillTotals};
use anyhow::Result;
use warpwatch_model::losses::Loss;
use warpwatch_model::probes::ProbeChange;
use warpwatch_model::sampling::OverheadBudget;
use warpwatch_model::scope::{Coverage, CoverageReport, TraceScope};

use super::nccl::{COLLECTIVES, RANK_INFO, communicator};
use super::*;

const JOB: ProcessId = ProcessId { pid: 100, start_ns: 5_000_000_000 };

#[derive(Clone, Copy, Debug)]
enum Step {
    Launch,
    Create,
    AllReduce,
    /// NCCL gets its probes while the process has it mapped.
    Attach,
    /// The same, but the engine hears of it only after the last step.
    AttachHeardLate,
    Detach,
    Exec,
    Driver(&'static str),
    Spill(&'static str),
    Lose(Loss),
    Links(fn(Duration) -> Coverage),
}

/// Takes the steps in one turn and a millisecond apart, and then one more all-reduce.
fn is_fully_counted_in(mut replay: Replay, steps: &[Step]) -> bool {
    let world = communicator(0x1000, 0xab, 0, 2);
    let change = |at, has_probes_now| {
        Input::NcclProbesChanged(vec![JOB.procfs_id()], ProbeChange { at, has_probes_now })
    };
    let mut late_news = None;
    for step in steps.iter().chain(&[Step::AllReduce]) {
        replay.now += Duration::from_millis(1);
        let now = replay.now;
        match *step {
            Step::Launch => replay.succeed(JOB, "cuLaunchKernel", 0, &[]),
            Step::Create => replay.create_communicator(JOB),
            Step::AllReduce => replay.all_reduce(JOB, world, 1),
            Step::Attach => replay.engine.apply(change(now, true)),
            Step::AttachHeardLate => late_news = Some(change(now, true)),
            Step::Detach => replay.engine.apply(change(now, false)),
            Step::Exec => replay.lifecycle(kind::EXEC, JOB, "next"),
            Step::Driver(symbol) => {
                let call = Call { stream: 10, ..replay.success(JOB, symbol, 0, &[0xc0, 0]) };
                replay.engine.observe(Event::Call(&call));
            }
            Step::Spill(symbol) => {
                let process =
                    ProcessEntry { pid: JOB.pid, start_ns: JOB.start_ns, ..Default::default() };
                let key = SpillKey { process, api: Api::index_of(symbol), ..SpillKey::default() };
                replay
                    .engine
                    .apply(Input::Spill(key, SpillTotals { calls: 1, ..Default::default() }));
            }
            Step::Lose(loss) => replay.engine.apply(Input::Lost(loss, 1)),
            Step::Links(coverage) => {
                replay.start(JOB, "python", None);
                let processes = vec![(JOB.procfs_id(), coverage(now))];
                replay
                    .engine
                    .apply(Input::Coverage(CoverageReport { processes, linked_processes: 1 }));
            }
        }
    }
    late_news.into_iter().for_each(|news| replay.engine.apply(news));
    let is_fully_counted = replay.communicators(JOB)[0].is_fully_counted;
    let page = replay.page();
    page.expect(RANK_INFO, 1.0).unwrap();
    assert_eq!(page.sum(COLLECTIVES).is_some(), is_fully_counted, "{steps:?}");
    is_fully_counted
}

fn check(new_replay: fn() -> Replay, whole: &[&[Step]], partial: &[&[Step]]) {
    for (cases, expected) in [(whole, true), (partial, false)] {
        for steps in cases {
            assert_eq!(is_fully_counted_in(new_replay(), steps), expected, "{steps:?}");
        }
    }
}

fn replay_with(change: impl FnOnce(&mut EngineConfig)) -> Replay {
    let (mut config, now) = (config(LIMITS), Duration::from_secs(1000));
    change(&mut config);
    Replay::of(Engine::new(config, now), now)
}

fn with_scope() -> Replay {
    let exclude = vec!["comm=server".parse().unwrap()];
    replay_with(|config| config.scope = TraceScope { include: Vec::new(), exclude })
}

fn with_budget() -> Replay {
    replay_with(|config| config.overhead_budget = Some(OverheadBudget(0.01)))
}

#[test]
fn a_first_user_counts_fully_if_it_had_launched_nothing_and_begins_with_a_creation() {
    use Step::*;
    check(
        Replay::new,
        &[
            &[],
            &[Launch, Create],
            &[Attach, Create],
            &[Attach, Launch, Create],
            &[AttachHeardLate, Launch, Create, Launch],
            &[Launch, Attach, Exec, Create],
        ],
        &[
            &[Attach],
            &[Attach, AllReduce, Create],
            &[AttachHeardLate],
            &[Launch, Attach, Create],
            // The two launches are added up in one batch.
            &[Launch, AttachHeardLate, Launch, Create],
            &[Driver("cuGraphLaunch"), Attach, Create],
            &[Attach, Spill("cuLaunchKernel"), Create],
            &[Attach, Exec],
        ],
    );
}

#[test]
fn a_call_that_spilled_or_may_be_lost_ends_full_counting_for_good() {
    use Step::*;
    check(
        Replay::new,
        &[
            &[Create, Spill("cuLaunchKernel"), Spill("cuStreamWaitEvent")],
            &[Create, Lose(Loss::ProcessMapFull), Lose(Loss::KernelLogOverrun)],
            &[Create, Spill("ncclSend"), Exec],
        ],
        &[
            &[Create, AllReduce, Spill("ncclAllReduce")],
            &[Spill("ncclCommDestroy"), Create],
            &[Create, Spill("cuStreamBeginCapture_v2")],
            &[Create, Driver("cuStreamBeginCapture_v2"), Spill("cuStreamWaitEvent")],
            &[Create, Lose(Loss::SpillMapFull)],
            &[Lose(Loss::SpillMapFull), Create],
            &[Lose(Loss::ProcessMapFull), Create],
            &[Create, Detach, Attach],
            &[Detach, Attach, Create],
        ],
    );
}

#[test]
fn late_or_missing_links_end_full_counting_under_a_scope() {
    use Step::*;
    let (context, own) = (Driver("cuDevicePrimaryCtxRetain"), Links(Coverage::Since));
    let missing = Links(|_| Coverage::Unlinked);
    check(
        with_scope,
        &[&[Links(|_| Coverage::Whole)], &[own, context, Launch, Create]],
        &[
            &[own],
            &[context, own, Create],
            &[Launch, own, Create],
            &[Create, missing, own],
            &[missing, Exec],
        ],
    );
    check(with_budget, &[&[context, Launch, own]], &[]);
}

#[test]
fn a_capture_ends_full_counting_while_the_budget_samples_events() {
    for (hot_call, expected) in [("cuLaunchKernel", true), ("cuStreamWaitEvent", false)] {
        let mut replay = with_budget();
        replay.start(JOB, "python", None);
        for _ in 0..5 {
            (0..30_000).for_each(|_| replay.succeed(JOB, hot_call, 0, &[]));
            replay.pass_seconds(1);
            replay.engine.end_turn();
        }
        assert_eq!(replay.engine.plan.sampled.len(), 1);
        let steps = [Step::Driver("cuStreamBeginCapture_v2")];
        assert_eq!(is_fully_counted_in(replay, &steps), expected, "{hot_call}");
    }
}

#[test]
fn a_late_agent_has_the_identity_and_the_last_calls_and_no_counter() -> Result<()> {
    let (mut replay, old) = (Replay::new(), process(100, 0));
    replay.create_communicator(old);
    replay.all_reduce(old, communicator(0x1000, 0xab, 1, 2), 2);
    let seen = replay.communicators(old).remove(0);
    assert_eq!((seen.is_fully_counted, seen.recent_collectives.len()), (false, 2));
    let page = replay.page();
    page.expect(&format!("{RANK_INFO} rank=1"), 1.0)?;
    page.expect("gpu_communicator_ranks", 2.0)?;
    page.expect(COLLECTIVES, None)
}

#[test]
fn a_pause_ends_full_counting_and_keeps_the_ranks_that_had_exited() -> Result<()> {
    let (mut replay, gone) = (Replay::new(), process(101, 5));
    for (id, rank) in [(JOB, 0), (gone, 1)] {
        replay.all_reduce(id, communicator(0x1000, 0xab, rank, 2), 7);
    }
    replay.page().expect(COLLECTIVES, 14.0)?;
    replay.exit(gone);
    let probes = replay.engine.snapshot().agent.probes.unwrap();
    replay.engine.apply(Input::ProbesUnloaded);
    replay
        .engine
        .apply(Input::ProbeState(ProbeState { attached_since_boot: replay.now, ..probes }));
    replay.all_reduce(JOB, communicator(0x1000, 0xab, 0, 2), 1);
    let page = replay.page();
    page.expect(&format!("{RANK_INFO} rank=0"), 1.0)?;
    page.expect(&format!("{COLLECTIVES} rank=0"), None)?;
    page.expect(&format!("{COLLECTIVES} rank=1"), 7.0)
}

#[test]
fn unreadable_arguments_and_a_lost_exec_end_full_counting() {
    let mut replay = Replay::new();
    let call = replay.operation(JOB, "ncclAllReduce", Default::default());
    replay.engine.observe(Event::Call(&Call { flags: Call::INCOMPLETE, ..call }));
    assert!(!is_fully_counted_in(replay, &[]));

    let mut replay = Replay::new();
    replay.start(JOB, "python", None);
    replay.pass_seconds(1);
    replay.engine.apply(Input::LiveProcesses(vec![(JOB, comm("next"))]));
    assert!(!is_fully_counted_in(replay, &[Step::Create]));
}

#[test]
fn an_excluded_process_is_no_rank() {
    let mut replay = with_scope();
    replay.lifecycle(kind::START, JOB, "server");
    replay.all_reduce(JOB, communicator(0x1000, 0xab, 0, 2), 1);
    assert!(replay.rank(JOB).is_none());
}
