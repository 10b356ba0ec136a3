//! Scenarios in which the scope or the overhead budget keeps calls from being seen, and in which
//! the probes cost a job too much.

use std::time::Duration;

use agent_common::maps::{ProcessEntry, SpillKey, SpillTotals};
use warpwatch_model::cuda::Api;
use warpwatch_model::finding::FindingKind::JobStuck;
use warpwatch_model::messages::Input;
use warpwatch_model::overview::ProcessState::{Excluded, NotTraced, Running, Stuck};
use warpwatch_model::sampling::{SampleReport, WindowState};
use warpwatch_model::scope::{Coverage, CoverageReport};

use super::jobs::{SYNCHRONIZE, warm_ranks};
use super::node::{Node, Work};
use super::scenario::Scenario;

fn cover(node: &mut Node, pid: u32, coverage: Coverage) {
    let processes = vec![(Node::id(pid).procfs_id(), coverage)];
    node.replay.engine.apply(Input::Coverage(CoverageReport { processes, linked_processes: 0 }));
}

fn report_window(node: &mut Node, pid: u32, probes: WindowState) {
    node.replay.engine.apply(Input::Sample(SampleReport {
        process: Node::id(pid).procfs_id(),
        estimated_time: Duration::ZERO,
        unseen_calls: 0,
        overhead_if_exact: None,
        probes,
    }));
}

/// Each of these launches costs a microsecond.
fn launch_for_20_minutes(node: &mut Node, per_second: u64) {
    let pid = node.start("python3", Some("77"), 0, Work::TRAINING);
    node.run(1);
    let process = ProcessEntry { pid, start_ns: Node::id(pid).start_ns, ..Default::default() };
    let key = SpillKey { process, api: Api::index_of("cuLaunchKernel"), ..SpillKey::default() };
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
            report_window(node, job, WindowState::ClosedUntil(due));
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
            report_window(node, job, WindowState::ClosedUntil(node.replay.now));
            node.run(3);
            report_window(node, job, WindowState::OpenSince(node.replay.now));
            node.run(15);
            node.expect_state(job, Stuck);
            node.run(240);
        },
        findings: &[(JobStuck, &[1])],
        alerts: &["GpuJobHung"],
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
