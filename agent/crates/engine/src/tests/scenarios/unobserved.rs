//! Scenarios in which the scope or the overhead budget keeps calls from being seen, and in which
//! the probes cost a job too much.

use std::time::Duration;

use agent_common::maps::{ProcessEntry, SpillKey, SpillTotals};
use warpwatch_model::cuda::Api;
use warpwatch_model::finding::FindingKind::{JobStuck, RankWaitedFor};
use warpwatch_model::messages::Input;
use warpwatch_model::overview::ProcessState::{Excluded, Idle, NotTraced, Running, Stuck};
use warpwatch_model::sampling::{SampleReport, WindowState};
use warpwatch_model::scope::{Coverage, CoverageReport};

use super::jobs::{SYNCHRONIZE, partition, warm_ranks};
use super::node::{Node, Work};
use super::scenario::Scenario;

const LAUNCH: &str = "cuLaunchKernel";

fn cover(node: &mut Node, pid: u32, coverage: Coverage) {
    let processes = vec![(Node::id(pid).procfs_id(), coverage)];
    node.replay.engine.apply(Input::Coverage(CoverageReport { processes, linked_processes: 0 }));
}

fn window(pid: u32, symbol: &str, probes: WindowState) -> SampleReport {
    SampleReport {
        process: Node::id(pid).procfs_id(),
        calls: [Api::index_of(symbol)].into_iter().collect(),
        estimated_time: Duration::ZERO,
        unseen_calls: 0,
        overhead_if_exact: None,
        probes,
    }
}

fn report_window(node: &mut Node, pid: u32, symbol: &str, probes: WindowState) {
    node.replay.engine.apply(Input::Sample(window(pid, symbol, probes)));
}

/// The job stops launching, on a busy GPU. Of every five windows on its waits, the first few are empty.
fn poll_with_gaps(node: &mut Node, empty_windows: u64) {
    let job = warm_ranks(node, 1)[0];
    node.process(job).work = Work::SPINNING;
    for second in 0..240 {
        let overhead_if_exact = Some(if second % 5 < empty_windows { 0.0 } else { 0.1 });
        let report = window(job, SYNCHRONIZE, WindowState::ClosedUntil(node.replay.now));
        node.replay.engine.apply(Input::Sample(SampleReport { overhead_if_exact, ..report }));
        node.run(1);
    }
}

/// The process waits so often that its waits are seen only in windows, which are 16 s apart.
fn sample_waits(node: &mut Node, pid: u32, windows: usize) {
    let period = Duration::from_secs(16);
    for _ in 0..windows {
        report_window(node, pid, SYNCHRONIZE, WindowState::ClosedUntil(node.replay.now + period));
        node.run(period.as_secs());
    }
}

/// NVML has no figure for any of the four ranks. The first had its waits sampled, and then made
/// launches for `exact_seconds` with all its probes. It falls silent as the others begin to wait.
fn hang_after_sampled_waits(node: &mut Node, exact_seconds: u64) {
    let ranks = node.start_ranks(4);
    ranks.iter().for_each(|rank| node.process(*rank).gpu = 0);
    partition(node, &[None; 4]);
    sample_waits(node, ranks[0], 4);
    report_window(node, ranks[0], SYNCHRONIZE, WindowState::OpenSince(node.replay.now));
    node.run(exact_seconds);
    node.process(ranks[0]).work = Work::IDLE;
    ranks[1..].iter().for_each(|rank| node.block(*rank, SYNCHRONIZE, Work::SPINNING));
    node.run(400);
}

/// Each of these launches costs a microsecond.
fn launch_for_20_minutes(node: &mut Node, per_second: u64) {
    let pid = node.start("python3", Some("77"), 0, Work::TRAINING);
    node.run(1);
    let process = ProcessEntry { pid, start_ns: Node::id(pid).start_ns, ..Default::default() };
    let key = SpillKey { process, api: Api::index_of(LAUNCH), ..SpillKey::default() };
    for _ in 0..1200 {
        let totals = SpillTotals { calls: per_second, ..SpillTotals::default() };
        node.replay.engine.apply(Input::Spill(key, totals));
        node.run(1);
    }
}

pub const SCENARIOS: &[Scenario] = &[
    Scenario::healthy("an excluded server that is busy, and then idle for two hours", |node| {
        let server = node.start("server", None, 0, Work::SPINNING);
        node.call(server, "cuInit", &[], 0);
        cover(node, server, Coverage::Excluded);
        node.run(300);
        node.expect_state(server, Excluded);
        node.process(server).work = Work::IDLE;
        node.run(7200);
        node.expect_state(server, Excluded);
    }),
    Scenario {
        name: "ranks that hang beside an excluded one, which is not blamed",
        play: |node| {
            let waiting = warm_ranks(node, 4).split_off(1);
            cover(node, 1, Coverage::Excluded);
            node.process(1).work = Work::IDLE;
            waiting.iter().for_each(|rank| node.block(*rank, SYNCHRONIZE, Work::SPINNING));
            node.run(400);
            node.expect_finding(JobStuck, "cannot tell");
        },
        findings: &[(JobStuck, &[2, 3, 4])],
        alerts: &["GpuJobHung"],
    },
    Scenario::healthy("a busy job that has got no links, and then gets them", |node| {
        let job = node.start("python3", None, 0, Work::SPINNING);
        node.call(job, "cuInit", &[], 0);
        cover(node, job, Coverage::Unlinked);
        node.run(300);
        node.expect_state(job, NotTraced);
        cover(node, job, Coverage::Since(node.replay.now));
        node.run(7);
        node.process(job).work = Work::TRAINING;
        node.run(60);
    }),
    Scenario::healthy("a sampled job whose windows are 30 s apart, and then stop", |node| {
        let job = warm_ranks(node, 1)[0];
        node.process(job).work = Work::SPINNING;
        for _ in 0..10 {
            let due = node.replay.now + Duration::from_secs(30);
            report_window(node, job, LAUNCH, WindowState::ClosedUntil(due));
            node.run(30);
            node.expect_state(job, Running);
        }
        node.run(300);
        node.expect_state(job, NotTraced);
    }),
    Scenario {
        name: "a sampled job that hangs, so that its window stays open",
        play: |node| {
            let job = warm_ranks(node, 1)[0];
            node.process(job).work = Work::SPINNING;
            report_window(node, job, LAUNCH, WindowState::ClosedUntil(node.replay.now));
            node.run(3);
            report_window(node, job, LAUNCH, WindowState::OpenSince(node.replay.now));
            node.run(15);
            node.expect_state(job, Stuck);
            node.run(240);
        },
        findings: &[(JobStuck, &[1])],
        alerts: &["GpuJobHung"],
    },
    Scenario {
        name: "a job that hangs in a fast loop of sampled waits",
        play: |node| {
            let job = warm_ranks(node, 1)[0];
            sample_waits(node, job, 2);
            node.expect_state(job, Running);
            node.process(job).work = Work::SPINNING;
            sample_waits(node, job, 1);
            node.expect_state(job, Stuck);
            sample_waits(node, job, 15);
        },
        findings: &[(JobStuck, &[1])],
        alerts: &["GpuJobHung"],
    },
    Scenario::healthy(
        "an idle server that polls, and whose last wait outlasted a window",
        |node| {
            let server = warm_ranks(node, 1)[0];
            node.block(server, SYNCHRONIZE, Work::IDLE);
            sample_waits(node, server, 20);
            node.expect_state(server, Idle);
        },
    ),
    Scenario {
        name: "a job that hangs in a loop of sampled waits, and is preempted in some windows",
        play: |node| poll_with_gaps(node, 1),
        findings: &[(JobStuck, &[1])],
        alerts: &["GpuJobHung"],
    },
    Scenario::healthy("a job that drains a long queue with long and short sampled waits", |node| {
        poll_with_gaps(node, 2)
    }),
    Scenario {
        name: "a rank that may be in a wait that the budget hid, which is not blamed",
        play: |node| {
            hang_after_sampled_waits(node, 0);
            node.expect_finding(JobStuck, "cannot tell");
        },
        findings: &[(JobStuck, &[2, 3, 4])],
        alerts: &["GpuJobHung"],
    },
    Scenario {
        name: "a rank that stops after its waits have become exact again",
        play: |node| hang_after_sampled_waits(node, 30),
        findings: &[(JobStuck, &[2, 3, 4]), (RankWaitedFor, &[1])],
        alerts: &["GpuJobHung", "GpuStragglerRank"],
    },
    Scenario {
        name: "a job that loses 2.5% to the probes",
        play: |node| launch_for_20_minutes(node, 25_000),
        findings: &[],
        alerts: &["WarpwatchSlowsJob"],
    },
    Scenario::healthy("a job that loses 1.5% to the probes", |node| {
        launch_for_20_minutes(node, 15_000)
    }),
];
