//! Scenarios of training steps that become slower, and of those that only seem to.

use agent_common::range::{RangeMark, flag};
use warpwatch_model::finding::FindingKind::StepsSlower;

use super::node::{Node, Work};
use super::scenario::Scenario;
use crate::tests::nccl::communicator;
use crate::tests::ranges::{ADAM, FETCH};
use crate::tests::*;

/// One stretch of a job's life, in which all its ranks step together.
#[derive(Clone, Copy)]
struct Training {
    ranks: u32,
    step_ms: u64,
    /// How long each rank waits for data in a step, by its pid. It is `None` without a loader.
    fetch_ms: fn(u32) -> Option<u64>,
    launches_per_second: u64,
}

const USUAL: Training =
    Training { ranks: 3, step_ms: 250, fetch_ms: |_| Some(5), launches_per_second: 20 };
const HALF_AS_FAST: Training = Training { step_ms: 500, launches_per_second: 10, ..USUAL };

impl Training {
    fn run(self, node: &mut Node, seconds: u64) {
        for pid in 1..=self.ranks {
            node.process(pid).work.launches = self.launches_per_second;
        }
        let mut began_ms = node.replay.now.as_millis() as u64;
        for _ in 0..seconds {
            node.run(1);
            while began_ms + self.step_ms <= node.replay.now.as_millis() as u64 {
                for pid in 1..=self.ranks {
                    if let Some(fetch_ms) = (self.fetch_ms)(pid) {
                        mark_range(node, pid, FETCH, began_ms, fetch_ms);
                    }
                    mark_range(node, pid, ADAM, began_ms + self.step_ms - 1, 1);
                }
                began_ms += self.step_ms;
            }
        }
    }
}

fn mark_range(node: &mut Node, pid: u32, name: &str, began_ms: u64, length_ms: u64) {
    for (flags, at_ms) in [(0, began_ms), (flag::END, began_ms + length_ms)] {
        let (origin, time_ns) = (origin(Node::id(pid)), at_ms * 1_000_000);
        let mark = RangeMark { flags, origin, time_ns, id: 1, ..RangeMark::default() };
        node.replay.engine.observe(Event::Range(&mark, name.as_bytes()));
    }
}

fn warm_up(node: &mut Node) {
    node.start_ranks(3);
    USUAL.run(node, 120);
}

pub const SCENARIOS: &[Scenario] = &[
    Scenario {
        name: "steps that slow down because of one rank's loader, and then recover",
        play: |node| {
            warm_up(node);
            let starved =
                Training { fetch_ms: |pid| Some(if pid == 2 { 255 } else { 5 }), ..HALF_AS_FAST };
            starved.run(node, 110);
            let summary = "job 77 take 100% longer than before, and its data loader is the cause";
            node.expect_finding(StepsSlower, summary);
            node.expect_finding(StepsSlower, "process 2 (python3) takes 500 ms, and took 250 ms");
            node.expect_finding(StepsSlower, "grown in 1 of the 3 slower processes");
            assert_eq!(node.latest.findings.len(), 1);
            let report = warpwatch_analysis::host_report(&node.latest);
            let pace = report.processes[1].step_pace.unwrap();
            assert!((pace.data_wait_ratio().unwrap() - 0.51).abs() < 1e-6, "{pace:?}");

            starved.run(node, 1000);
            USUAL.run(node, 100);
            assert!(node.latest.findings.is_empty());
        },
        findings: &[(StepsSlower, &[1, 2, 3])],
        alerts: &["GpuJobStepsSlower"],
    },
    Scenario {
        name: "a slow loader in the rank whose own steps are the last to count as slower",
        play: |node| {
            node.start_ranks(3);
            // Rank 3 takes its first step later, so its blocks of steps end after the others'.
            Training { ranks: 2, ..USUAL }.run(node, 5);
            USUAL.run(node, 120);
            let starved =
                Training { fetch_ms: |pid| Some(if pid == 3 { 255 } else { 5 }), ..HALF_AS_FAST };
            for _ in 0..120 {
                starved.run(node, 1);
                if !node.latest.findings.is_empty() {
                    node.expect_finding(StepsSlower, "and its data loader is the cause");
                }
            }
        },
        findings: &[(StepsSlower, &[1, 2, 3])],
        alerts: &[],
    },
    Scenario {
        name: "steps that slow down for a few minutes with a loader as fast as ever, and then end",
        play: |node| {
            warm_up(node);
            HALF_AS_FAST.run(node, 110);
            node.expect_finding(StepsSlower, "so no loader on this host is the cause");
            node.run(610);
            assert!(node.latest.findings.is_empty());
        },
        findings: &[(StepsSlower, &[1, 2, 3])],
        alerts: &[],
    },
    Scenario {
        name: "a process group and a communicator with no labels, each slower for its own reason",
        play: |node| {
            for (gpu, group) in [1, 1, 3, 4].into_iter().enumerate() {
                let pid = node.start("python3", None, gpu, Work::TRAINING);
                let process = node.process(pid);
                process.info.process_group = Some(group);
                process.listed.info = Some(process.info.clone());
            }
            Training { ranks: 4, ..USUAL }.run(node, 120);
            for pid in [3, 4] {
                node.replay.all_reduce(Node::id(pid), communicator(0x1000, 0xab, pid - 3, 2), 1);
            }
            let fetch_ms = |pid| Some(if pid == 2 { 255 } else { 5 });
            Training { ranks: 4, fetch_ms, ..HALF_AS_FAST }.run(node, 110);
            let [starved, other] = &node.latest.findings[..] else {
                panic!("{:?}", node.latest.findings)
            };
            assert_eq!((starved.subject.pid, &starved.pids[..]), (Some(1), &[1, 2][..]));
            assert!(starved.summary.contains("and 1 more") && starved.summary.contains("loader"));
            assert_eq!((other.subject.pid, &other.pids[..]), (Some(3), &[3, 4][..]));
            assert!(other.summary.ends_with("longer than before"), "{other:?}");
        },
        findings: &[(StepsSlower, &[1, 2, 3, 4])],
        alerts: &[],
    },
    Scenario {
        name: "steps of half a minute that slow down, with no DataLoader",
        play: |node| {
            node.start_ranks(1);
            let long = Training { ranks: 1, step_ms: 30_000, fetch_ms: |_| None, ..USUAL };
            long.run(node, 900);
            Training { step_ms: 40_000, launches_per_second: 15, ..long }.run(node, 900);
            node.expect_finding(StepsSlower, "33% longer");
            node.expect_finding(StepsSlower, "cannot tell whether it waits for data");
        },
        findings: &[(StepsSlower, &[1])],
        alerts: &[],
    },
    Scenario {
        name: "a batch size that ramps up",
        play: |node| {
            warm_up(node);
            Training { step_ms: 500, ..USUAL }.run(node, 1200);
            node.expect_finding(StepsSlower, "a step makes 10 launches, and made 5");
        },
        findings: &[(StepsSlower, &[1, 2, 3])],
        alerts: &[],
    },
    Scenario::healthy(
        "training with long evaluations, each followed by a slow first batch",
        |node| {
            warm_up(node);
            for _ in 0..4 {
                node.run(200);
                Training { step_ms: 20_000, fetch_ms: |_| Some(19_000), ..USUAL }.run(node, 20);
                USUAL.run(node, 40);
            }
        },
    ),
    Scenario::healthy("steps that get faster", |node| {
        node.start_ranks(3);
        HALF_AS_FAST.run(node, 300);
        USUAL.run(node, 300);
    }),
    Scenario::healthy(
        "training that goes on through a pause of the probes and a restart",
        |node| {
            warm_up(node);
            node.replay.engine.apply(Input::ProbesUnloaded);
            node.replay.now += Duration::from_secs(300);
            node.replay.engine.apply(Input::ProbesLoaded);
            USUAL.run(node, 200);
            node.restart_agent();
            USUAL.run(node, 200);
        },
    ),
];
