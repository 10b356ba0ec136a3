//! What the rules on ranks say of each kind of hang, and of its healthy look-alikes.

use anyhow::Result;
use serde_json::json;

use super::made_up::Activity::{
    Blocked, Idle, Launching, Polling, ReplayingGraphs, Training, TrainingSlowly,
};
use super::made_up::{Fleet, STOP};

const WAITED_FOR: &str = "GpuRankWaitedFor";
const EXITED: &str = "GpuRankExited";
const UNSEEN: &str = "GpuRanksUnseen";

/// Rank 5 is on host 2.
fn eight_ranks() -> Fleet {
    Fleet::new(4, 2)
}

const RANK_5: &[(&str, usize, Option<usize>)] = &[(WAITED_FOR, 2, Some(5))];

#[test]
#[ignore = "needs Prometheus"]
fn the_alert_names_the_rank_that_is_behind_and_its_host() -> Result<()> {
    let fleet = eight_ranks().behind(5, Idle);
    fleet.expect(RANK_5)?;
    fleet.expect_in_full(
        WAITED_FOR,
        json!({
            "severity": "warning", "hostname": "node-2", "instance": "node-2:9477", "pid": "105",
            "comm": "python3", "slurm_job": "77", "rank": "5", "ranks": "8",
        }),
        json!({
            "summary": "A job waits for rank 5 on node-2",
            "description": "Process 105 (python3), rank 5 of 8, has issued 3 fewer collectives \
                than ranks that wait for it. It may only be writing a checkpoint. Run warpwatch \
                why there, with --peer for the job's other hosts.",
            "runbook_url": "docs/alerts.md#gpurankwaitedfor",
        }),
    )
}

#[test]
#[ignore = "needs Prometheus"]
fn a_node_a_pod_or_a_rank_that_works_alone_is_waited_for() -> Result<()> {
    let node = eight_ranks().behind(4, Idle).behind(5, Idle);
    node.expect(&[(WAITED_FOR, 2, Some(4)), (WAITED_FOR, 2, Some(5))])?;
    let pods = eight_ranks().with_all(|process| {
        process.workload = format!(r#"namespace="a",pod="w-{}""#, process.memberships[0].rank);
    });
    pods.behind(5, Idle).expect(RANK_5)?;
    eight_ranks().behind(5, Launching).expect(RANK_5)?;
    eight_ranks().with_all(|process| process.activity = Polling).behind(5, Idle).expect(RANK_5)
}

#[test]
#[ignore = "needs Prometheus"]
fn only_the_end_of_a_chain_is_named_and_by_its_rank_in_the_job() -> Result<()> {
    // Rank 0 waits for rank 5 on the host, so only the counts show that it waits.
    let chain = eight_ranks().behind(0, Idle).behind(5, Idle);
    chain.communicator("pair", &[(5, Some(0)), (0, Some(1))]).expect(RANK_5)?;
    // Rank 5 is level in the job's communicator here.
    let level = eight_ranks().with(5, |process| process.activity = Idle);
    level.communicator("pair", &[(5, Some(0)), (0, Some(1))]).expect(RANK_5)
}

#[test]
#[ignore = "needs Prometheus"]
fn a_rank_that_may_itself_be_waiting_is_not_named() -> Result<()> {
    eight_ranks().behind(5, Blocked).expect(&[])?;
    eight_ranks().behind(5, Polling).expect(&[])?;
    let behind = || eight_ranks().behind(5, Idle);
    behind().communicator("older", &[(5, None), (0, None)]).expect(&[])?;
    behind().communicator("half-counted", &[(5, Some(0)), (0, None)]).expect(&[])?;
    behind().communicator("of-others", &[(1, None), (0, None)]).expect(RANK_5)
}

#[test]
#[ignore = "needs Prometheus"]
fn without_nvml_a_rank_is_named_only_if_the_others_are_in_timed_calls() -> Result<()> {
    let blocked = || eight_ranks().with_all(|process| process.has_utilization = false);
    blocked().behind(5, Idle).expect(RANK_5)?;
    blocked().behind(5, Blocked).expect(&[])?;
    let polling = eight_ranks().with_all(|process| process.activity = Polling);
    polling.behind(5, Polling).with(5, |process| process.has_utilization = false).expect(&[])
}

#[test]
#[ignore = "needs Prometheus"]
fn a_deadlock_level_ranks_and_a_lone_extra_collective_name_nobody() -> Result<()> {
    eight_ranks().expect(&[])?;
    let crossed = Fleet::new(2, 1).behind(1, Idle);
    crossed.communicator("second", &[(0, Some(0)), (1, Some(1))]).expect(&[])?;
    (1..8).fold(eight_ranks(), |fleet, rank| fleet.behind(rank, Idle)).expect(&[])
}

#[test]
#[ignore = "needs Prometheus"]
fn a_job_that_trains_replays_graphs_idles_or_has_finished_raises_nothing() -> Result<()> {
    // The counts differ in each of these, as they do after a call that failed on one rank.
    let all = |activity| eight_ranks().behind(5, Idle).with_all(|rank| rank.activity = activity);
    all(Training).expect(&[])?;
    all(ReplayingGraphs).expect(&[])?;
    all(ReplayingGraphs).behind(5, Idle).expect(&[])?;
    all(Idle).expect(&[])?;
    all(Idle).with_all(|process| process.exits_at = Some(STOP)).expect(&[])?;
    all(Idle).with(5, |process| process.exits_at = Some(STOP)).expect(&[])
}

#[test]
#[ignore = "needs Prometheus"]
fn staggered_scrapes_do_not_put_a_rank_behind() -> Result<()> {
    // Host 1 is the one whose scrape is oldest at each evaluation.
    let moving = || {
        let fleet = eight_ranks().with_all(|process| process.activity = TrainingSlowly);
        fleet.with(2, |process| process.activity = Training)
    };
    moving().expect(&[])?;
    Fleet { silent_host: Some((2, STOP)), ..moving() }.expect(&[])
}

#[test]
#[ignore = "needs Prometheus"]
fn a_dead_rank_is_named_but_not_one_that_a_watchdog_ended() -> Result<()> {
    let dead = eight_ranks().behind(5, Idle).with(5, |process| process.exits_at = Some(STOP));
    dead.expect(&[(EXITED, 2, Some(5))])?;
    let waited_for_rank_0 = dead.with(5, |process| process.memberships[0].lead = Some(1));
    waited_for_rank_0.behind(0, Blocked).expect(&[])?;
    eight_ranks().behind(5, Blocked).with(5, |process| process.exits_at = Some(500)).expect(&[])?;
    eight_ranks().with(5, |process| process.exits_at = Some(STOP)).expect(&[])
}

#[test]
#[ignore = "needs Prometheus"]
fn a_silent_agent_leaves_every_rank_unnamed() -> Result<()> {
    // Rank 0 is the last of the ranks that are seen, and may be waiting for one that is not.
    let silent = |since| Fleet { silent_host: Some((2, since)), ..eight_ranks().behind(0, Idle) };
    silent(100).expect(&[(UNSEEN, 2, None)])?;
    silent(0).expect(&[])
}

#[test]
#[ignore = "needs Prometheus"]
fn two_jobs_with_one_communicator_id_are_not_mixed() -> Result<()> {
    let other = |workload: &str, activity| {
        eight_ranks().with_all(|process| {
            process.workload = workload.to_owned();
            process.activity = activity;
            process.memberships[0].lead = Some(0);
        })
    };
    let (own, foreign) = (r#"slurm_job="77""#, r#"slurm_job="78""#);
    eight_ranks().behind(5, Idle).beside(other(foreign, Training)).expect(RANK_5)?;
    eight_ranks().beside(other(foreign, Idle)).expect(&[])?;
    let two_idle = Fleet::new(1, 2).behind(0, Idle).behind(1, Idle);
    eight_ranks().beside(two_idle).expect(&[])?;
    // As many ranks are seen as one job has, but two of them are rank 4.
    let overlapping = eight_ranks().with(3, |process| process.memberships[0].rank = 4);
    overlapping.behind(5, Idle).expect(&[])?;
    let earlier_run = other(own, Idle).with_all(|process| process.exits_at = Some(70));
    eight_ranks().behind(5, Idle).beside(earlier_run).expect(RANK_5)
}

#[test]
#[ignore = "needs Prometheus, a machine that is not emulated"]
fn one_rank_of_4096_is_named() -> Result<()> {
    // promtool lets a query hold 10,000 samples, which leaves no room for a second communicator.
    let fleet = Fleet { end: 420, ..Fleet::new(512, 8) };
    // Loading the series takes most of the time, so NVML's are left out.
    let fleet = fleet.with_all(|process| process.has_utilization = false);
    fleet.behind(136, Blocked).behind(137, Idle).expect(&[(WAITED_FOR, 17, Some(137))])
}
