//! Silent processes that NVML has no figure for, whose stacks have been looked at.

use warpwatch_model::finding::FindingKind::JobStuck;
use warpwatch_model::messages::Input;
use warpwatch_model::overview::ProcessState::{Idle, Stuck};
use warpwatch_model::snapshot::DriverStay;

use super::jobs::{partition, start_mps};
use super::node::{Node, Work};
use super::scenario::Scenario;

/// The process's stack shows its main thread in this call now.
fn find_inside(node: &mut Node, pid: u32, call: &str) {
    let stay = DriverStay { tid: pid, call: Some(call.to_owned()), first_seen: node.replay.now };
    node.replay.engine.apply(Input::DriverStays(vec![(Node::id(pid).procfs_id(), stay)]));
}

fn needs_stack(node: &Node, pid: u32) -> bool {
    node.latest.judgements[&pid].needs_stack
}

/// Two processes fall silent on MIG instances of a GPU from before Hopper, which have no utilization.
fn silent_on_mig(node: &mut Node) {
    node.start("python3", None, 0, Work::TRAINING);
    node.start("python3", None, 0, Work::TRAINING);
    partition(node, &[None, None]);
    node.run(60);
    assert!(!needs_stack(node, 1));
    (1..=2).for_each(|pid| node.process(pid).work = Work::IDLE);
    node.run(12);
    assert!(needs_stack(node, 1) && needs_stack(node, 2));
}

pub const SCENARIOS: &[Scenario] = &[
    Scenario {
        name: "a launch that never returns, on a MIG instance without utilization",
        play: |node| {
            silent_on_mig(node);
            find_inside(node, 1, "cuLaunchKernel");
            node.run(167);
            node.expect_finding(JobStuck, "thread 1 stays inside cuLaunchKernel");
            node.expect_state(1, Stuck);
            node.expect_state(2, Idle);
        },
        findings: &[(JobStuck, &[1])],
        alerts: &["GpuJobHung"],
    },
    Scenario {
        name: "one of two silent MPS clients is inside the driver, as their server always is",
        play: |node| {
            start_mps(node);
            (1..=2).for_each(|pid| node.process(pid).work = Work::IDLE);
            node.run(14);
            assert!(needs_stack(node, 2) && !needs_stack(node, 3));
            find_inside(node, 2, "cuLaunchKernel");
            node.run(165);
            assert_eq!(node.latest.findings.len(), 1);
            node.expect_state(2, Stuck);
        },
        findings: &[(JobStuck, &[2])],
        alerts: &["GpuJobHung"],
    },
    Scenario::healthy(
        "a process that was inside the driver before it went on and rested",
        |node| {
            silent_on_mig(node);
            find_inside(node, 1, "cuLaunchKernel");
            node.process(1).work = Work::TRAINING;
            node.run(3);
            node.process(1).work = Work::IDLE;
            node.run(200);
        },
    ),
    Scenario::healthy("a process whose stack shows it loading a module for minutes", |node| {
        silent_on_mig(node);
        find_inside(node, 1, "cuModuleLoadData");
        node.run(300);
    }),
];
