//! Scenarios of hangs.

use warpwatch_model::finding::FindingKind::{JobStuck, ProcessFailing, RankWaitedFor};
use warpwatch_model::overview::ProcessState::{Idle, NotTraced, Stuck};

use super::jobs::{SYNCHRONIZE, partition, start_mps, warm_ranks};
use super::node::{GIB, MIB, Node, Work};
use super::scenario::Scenario;

/// A hang has to be known within 15 s. The scenario then ends 3 minutes after the hang began, so
/// its alert has to have fired by then.
fn expect_hang(node: &mut Node, words: &str) {
    node.run(14);
    node.expect_finding(JobStuck, words);
    node.expect_state(1, Stuck);
    node.expect_verdict("degraded");
    node.run(165);
}

/// The first process hangs, and it alone.
const fn hang(name: &'static str, play: fn(&mut Node)) -> Scenario {
    Scenario { name, play, findings: &[(JobStuck, &[1])], alerts: &["GpuJobHung"] }
}

pub const SCENARIOS: &[Scenario] = &[
    hang("a wait that never returns", |node| {
        warm_ranks(node, 1);
        node.block(1, SYNCHRONIZE, Work::SPINNING);
        expect_hang(node, "has been in cuStreamSynchronize for 14 s, while it keeps GPU 0 100%");
    }),
    hang("a launch into a queue that is full behind a hung collective", |node| {
        warm_ranks(node, 1);
        node.process(1).work = Work { launches: 1025, ..Work::SPINNING };
        node.run(1);
        node.process(1).work = Work::SPINNING;
        expect_hang(node, "it may be in cuLaunchKernel");
    }),
    hang("an async copy to pageable memory that never returns", |node| {
        warm_ranks(node, 1);
        node.block(1, "cuMemcpyDtoHAsync_v2", Work::SPINNING);
        expect_hang(node, "has been in cuMemcpyDtoHAsync");
        let rows = warpwatch_analysis::overview(&node.latest).processes;
        assert_eq!(rows[0].wait_seconds.map(f64::round), Some(60.0 * 0.7 + 179.0));
    }),
    hang("a job that polls, or waits outside the driver", |node| {
        warm_ranks(node, 1);
        node.process(1).work = Work::SPINNING;
        expect_hang(node, "a single very long kernel would look the same");
    }),
    hang("a module load behind a hung kernel", |node| {
        warm_ranks(node, 1);
        node.block(1, "cuLibraryLoadData", Work::SPINNING);
        expect_hang(node, "has submitted no work");
    }),
    hang("a wait beside a thread that copies 64 bytes every 2 s", |node| {
        warm_ranks(node, 1);
        node.block(1, SYNCHRONIZE, Work::IDLE);
        for round in 1..90 {
            node.call_aside(1, "cuMemcpyDtoHAsync_v2", &[64]);
            node.run(2);
            assert!(round < 5 || node.latest.findings.len() == 1);
        }
    }),
    hang("a wait beside a thread that launches a tiny kernel every 2 s", |node| {
        warm_ranks(node, 1);
        node.block(1, SYNCHRONIZE, Work::SPINNING);
        for round in 1..90 {
            node.call_aside(1, "cuLaunchKernel", &[]);
            node.run(2);
            assert!(round < 5 || node.latest.findings.len() == 1);
        }
    }),
    hang("a full queue beside a thread that copies 64 bytes every second", |node| {
        warm_ranks(node, 1);
        node.process(1).work = Work { uploaded_bytes: 64, ..Work::SPINNING };
        expect_hang(node, "has submitted no work");
    }),
    hang("a hang that is older than the agent", |node| {
        warm_ranks(node, 1);
        node.block(1, SYNCHRONIZE, Work::SPINNING);
        node.run(32);
        node.restart_agent();
        expect_hang(node, "that it has been watched");
    }),
    hang("a hung job that shares its GPU's time with a healthy one", |node| {
        node.start("python3", Some("77"), 0, Work::TRAINING);
        node.start("python3", Some("78"), 0, Work { gpu_share: 0.5, ..Work::TRAINING });
        node.run(60);
        node.process(1).work = Work { gpu_share: 0.5, ..Work::IDLE };
        expect_hang(node, "keeps GPU 0 50% busy");
    }),
    hang("a hung python3 and an unrelated idle one, in no job", |node| {
        node.start("python3", None, 0, Work::TRAINING);
        node.start("python3", None, 1, Work::TRAINING);
        node.run(60);
        node.block(1, SYNCHRONIZE, Work::SPINNING);
        node.process(2).work = Work::IDLE;
        expect_hang(node, "cannot tell");
        node.expect_state(2, Idle);
    }),
    hang("a hung rank and a light side process of its job", |node| {
        node.start("python3", Some("77"), 0, Work::TRAINING);
        node.start("python3", Some("77"), 1, Work { launches: 2, ..Work::IDLE });
        node.run(60);
        node.block(1, SYNCHRONIZE, Work::SPINNING);
        node.process(2).work = Work::IDLE;
        expect_hang(node, "cannot tell");
    }),
    hang("a hang on a MIG instance, beside an idle instance", |node| {
        node.start("python3", None, 0, Work::TRAINING);
        node.start("python3", None, 0, Work::TRAINING);
        partition(node, &[Some(100.0), Some(0.0)]);
        node.run(60);
        (1..=2).for_each(|pid| node.process(pid).work = Work::IDLE);
        expect_hang(node, "MIG instance 1 of GPU 0 is 100% busy, and NVML has no figure");
    }),
    Scenario {
        name: "a hang of one of two MPS clients",
        play: |node| {
            start_mps(node);
            (1..=2).for_each(|pid| node.process(pid).work = Work::IDLE);
            node.run(14);
            node.expect_finding(JobStuck, "cannot tell which of them");
            node.run(165);
        },
        findings: &[(JobStuck, &[])],
        alerts: &["GpuJobHung"],
    },
    Scenario {
        name: "eight ranks that all wait",
        play: |node| {
            for rank in warm_ranks(node, 8) {
                node.block(rank, SYNCHRONIZE, Work::SPINNING);
                node.run(1);
            }
            expect_hang(node, "8 processes of job 77 are stuck");
            node.expect_finding(JobStuck, "cannot tell");
        },
        findings: &[(JobStuck, &[1, 2, 3, 4, 5, 6, 7, 8])],
        alerts: &["GpuJobHung"],
    },
    Scenario {
        name: "seven ranks that wait for an eighth, which sits on a Python lock",
        play: |node| {
            for rank in warm_ranks(node, 8) {
                node.process(rank).work = if rank == 8 { Work::IDLE } else { Work::SPINNING };
            }
            expect_hang(node, "7 processes of job 77 are stuck");
            assert_eq!(node.latest.findings[0].subject.pid, Some(8));
            node.run(300);
        },
        findings: &[(JobStuck, &[1, 2, 3, 4, 5, 6, 7]), (RankWaitedFor, &[8])],
        alerts: &["GpuJobHung", "GpuStragglerRank"],
    },
    hang("a hang beside an unrelated process that keeps downloading, in no job", |node| {
        node.start("python3", None, 0, Work::TRAINING);
        node.run(2);
        let downloading = Work { graph_launches: 20, ..Work::IDLE };
        node.start("python3", None, 1, downloading);
        node.run(2);
        node.process(2).work = Work { graph_launches: 1, downloaded_bytes: GIB, ..Work::IDLE };
        node.block(1, SYNCHRONIZE, Work::SPINNING);
        expect_hang(node, "has been in cuStreamSynchronize");
    }),
    hang("polling beside a thread that copies 2 MiB and a dozen flags a second", |node| {
        warm_ranks(node, 1);
        node.process(1).work = Work { uploaded_bytes: 2 * MIB, ..Work::SPINNING };
        for second in 1..180 {
            (0..12).for_each(|_| node.call_aside(1, "cuMemcpyHtoDAsync_v2", &[64]));
            node.run(1);
            assert!(second < 14 || node.latest.findings.len() == 1);
        }
    }),
    hang("a hung replica beside one that is idle, in one job", |node| {
        warm_ranks(node, 2);
        node.block(1, SYNCHRONIZE, Work::SPINNING);
        node.process(2).work = Work::IDLE;
        expect_hang(node, "cannot tell");
    }),
    Scenario {
        name: "two hung replicas beside one that serves a request after they have hung",
        play: |node| {
            warm_ranks(node, 3);
            (1..=2).for_each(|pid| node.block(pid, SYNCHRONIZE, Work::SPINNING));
            node.run(20);
            node.process(3).work = Work::IDLE;
            expect_hang(node, "cannot tell");
        },
        findings: &[(JobStuck, &[1, 2])],
        alerts: &["GpuJobHung"],
    },
    Scenario {
        name: "two hung MIG instances of one GPU, each with two jobs",
        play: |node| {
            for job in ["1", "2", "3", "4"] {
                node.start("python3", Some(job), 0, Work::TRAINING);
            }
            partition(node, &[Some(100.0), Some(100.0)]);
            node.process(3).listed.instance = Some(0);
            node.process(4).listed.instance = Some(1);
            node.run(60);
            (1..=4).for_each(|pid| node.process(pid).work = Work::IDLE);
            node.run(179);
            node.expect_finding(JobStuck, "MIG instance 1 of GPU 0 is stuck");
            node.expect_finding(JobStuck, "MIG instance 2 of GPU 0 is stuck");
        },
        findings: &[(JobStuck, &[])],
        alerts: &["GpuJobHung"],
    },
    hang("a hung MPS client beside a busy one, which a restart makes unknown", |node| {
        start_mps(node);
        node.block(1, SYNCHRONIZE, Work::IDLE);
        expect_hang(node, "has been in cuStreamSynchronize");
        node.restart_agent();
        node.run(15);
        node.expect_state(1, NotTraced);
        assert!(node.latest.unknowns[0].starts_with("whether silent processes hang"));
    }),
    hang("a hung replica beside one that serves, in one job", |node| {
        warm_ranks(node, 2);
        node.block(1, SYNCHRONIZE, Work::SPINNING);
        expect_hang(node, "cannot tell");
    }),
    Scenario {
        name: "ranks that wait for one that has lost its context",
        play: |node| {
            for rank in warm_ranks(node, 3) {
                node.process(rank).work = if rank == 3 { Work::IDLE } else { Work::SPINNING };
            }
            node.call(3, SYNCHRONIZE, &[], 700);
            expect_hang(node, "process 3 (python3) of the same job can no longer use its GPU");
        },
        findings: &[(JobStuck, &[1, 2]), (ProcessFailing, &[3])],
        alerts: &["GpuJobHung", "GpuJobFailing"],
    },
    Scenario {
        name: "two ranks that wait, and two that do not",
        play: |node| {
            for rank in warm_ranks(node, 4) {
                node.process(rank).work = if rank > 2 { Work::IDLE } else { Work::SPINNING };
            }
            expect_hang(node, "cannot tell");
        },
        findings: &[(JobStuck, &[1, 2])],
        alerts: &["GpuJobHung"],
    },
    Scenario {
        name: "a rank that hangs while it writes a checkpoint",
        play: |node| {
            warm_ranks(node, 3);
            node.block(1, SYNCHRONIZE, Work::SPINNING);
            node.block(3, SYNCHRONIZE, Work::SPINNING);
            node.process(2).work = Work { downloaded_bytes: GIB, ..Work::IDLE };
            node.run(10);
            node.process(2).work = Work::IDLE;
            node.run(420);
        },
        findings: &[(JobStuck, &[1, 3]), (RankWaitedFor, &[2])],
        alerts: &["GpuJobHung"],
    },
    Scenario {
        name: "kernels of a minute each, which are stuck and raise no alert",
        play: |node| {
            warm_ranks(node, 1);
            for _ in 0..10 {
                node.block(1, SYNCHRONIZE, Work::SPINNING);
                node.run(59);
                node.unblock(1, Work::TRAINING);
                node.run(1);
            }
        },
        findings: &[(JobStuck, &[1])],
        alerts: &[],
    },
];
