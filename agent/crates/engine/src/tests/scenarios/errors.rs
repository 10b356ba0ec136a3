//! Scenarios of driver errors that end a job's work, and of errors that healthy jobs get.

use warpwatch_model::finding::FindingKind::{OutOfMemory, ProcessFailing};
use warpwatch_model::overview::ProcessState::{Failing, Running};

use super::node::{GIB, MIB, Node, Work};
use super::scenario::Scenario;

const ILLEGAL_ADDRESS: i32 = 700;
const OUT_OF_MEMORY: i32 = 2;

fn start_server(node: &mut Node) {
    node.start("server", Some("77"), 0, Work::TRAINING);
    node.run(30);
}

pub const SCENARIOS: &[Scenario] = &[
    Scenario {
        name: "a server whose every call fails after an illegal access, beside a busy neighbour",
        play: |node| {
            start_server(node);
            node.start("neighbour", Some("78"), 0, Work { launches: 200, ..Work::TRAINING });
            node.process(1).work = Work::IDLE;
            for _ in 0..180 {
                node.call(1, "cuStreamSynchronize", &[], ILLEGAL_ADDRESS);
                node.run(1);
                node.expect_state(1, Failing);
            }
            node.expect_finding(ProcessFailing, "returned CUDA_ERROR_ILLEGAL_ADDRESS");
            node.expect_verdict("degraded");
        },
        findings: &[(ProcessFailing, &[1])],
        alerts: &["GpuJobFailing"],
    },
    Scenario {
        name: "a failed assertion, after which the process resets its device and goes on",
        play: |node| {
            start_server(node);
            node.call(1, "cuMemcpyDtoHAsync_v2", &[4], 710);
            node.run(5);
            node.expect_finding(ProcessFailing, "an assertion in a kernel failed");
            node.call(1, "cuDevicePrimaryCtxReset_v2", &[0], 0);
            node.run(300);
            node.expect_state(1, Running);
        },
        findings: &[(ProcessFailing, &[1])],
        alerts: &[],
    },
    Scenario {
        name: "a server that has no kernel for its GPU",
        play: |node| {
            node.start("server", Some("77"), 0, Work::IDLE);
            for _ in 0..180 {
                node.call(1, "cuLaunchKernel", &[], 209);
                node.run(1);
            }
            node.expect_finding(ProcessFailing, "fails every launch");
        },
        findings: &[(ProcessFailing, &[1])],
        alerts: &["GpuJobFailing"],
    },
    Scenario {
        name: "a job that runs out of memory and exits between two scrapes",
        play: |node| {
            start_server(node);
            (0..2).for_each(|_| node.allocate(1, 70 * GIB, OUT_OF_MEMORY));
            node.exit(1);
            node.run(120);
            node.expect_finding(OutOfMemory, "the last asked for 70 GiB");
            node.expect_verdict("healthy");
            node.run(600);
            assert_eq!(node.latest.findings, []);
        },
        findings: &[(OutOfMemory, &[1])],
        alerts: &["GpuAllocationFailures"],
    },
    Scenario {
        name: "a notebook that runs out of memory and stays",
        play: |node| {
            start_server(node);
            node.process(1).work = Work::IDLE;
            node.allocate(1, 70 * GIB, OUT_OF_MEMORY);
            node.run(120);
            node.expect_finding(
                OutOfMemory,
                "GPU 0 has 20 GiB of 80 GiB in use, of which this process holds 20 GiB",
            );
        },
        findings: &[(OutOfMemory, &[1])],
        alerts: &["GpuAllocationFailures"],
    },
    Scenario {
        name: "a server that has no memory for its large requests",
        play: |node| {
            start_server(node);
            for _ in 0..60 {
                node.allocate(1, 70 * GIB, OUT_OF_MEMORY);
                node.run(3);
            }
        },
        findings: &[(OutOfMemory, &[1])],
        alerts: &["GpuAllocationFailures"],
    },
    Scenario::healthy("a caching allocator that frees its cache and tries again", |node| {
        start_server(node);
        for _ in 0..100 {
            node.allocate(1, 2 * GIB, OUT_OF_MEMORY);
            node.run(1);
            node.call(1, "cuMemAlloc_v2", &[GIB, 2 * GIB], 0);
            node.call(1, "cuMemFree_v2", &[GIB], 0);
            node.run(2);
        }
    }),
    Scenario::healthy(
        "a convolution that finds no room for a workspace and does without",
        |node| {
            start_server(node);
            [60, 30].into_iter().for_each(|size| node.allocate(1, size * GIB, OUT_OF_MEMORY));
            node.run(120);
            node.exit(1);
            node.run(120);
        },
    ),
    Scenario::healthy("NCCL's and PyTorch's tests for features, in each new pod", |node| {
        for job in ["1", "2", "3"] {
            let pid = node.start("python3", Some(job), 0, Work::IDLE);
            for error in [800, 801].repeat(100) {
                node.call(pid, "cuMemCreate", &[0, 2 * MIB], error);
            }
            node.run(300);
            node.exit(pid);
        }
    }),
    Scenario::healthy("an autotuner that tries launches which the GPU refuses", |node| {
        node.start("python3", Some("77"), 0, Work::IDLE);
        for second in 0..300 {
            (0..20).for_each(|_| node.call(1, "cuLaunchKernel", &[], 701));
            node.run(1);
            if second % 3 == 0 {
                node.call(1, "cuLaunchKernel", &[], 0);
            }
        }
    }),
    Scenario::healthy("a job whose frees fail while the driver shuts down", |node| {
        start_server(node);
        node.process(1).work = Work::IDLE;
        (0..1000).for_each(|address| node.call(1, "cuMemFree_v2", &[address], 4));
        node.run(120);
    }),
    Scenario::healthy("JAX, which asks for a tenth less until it gets its pool", |node| {
        node.start("python3", Some("77"), 0, Work::IDLE);
        [70, 63].into_iter().for_each(|size| node.allocate(1, size * GIB, OUT_OF_MEMORY));
        node.allocate(1, 56 * GIB, 0);
        node.run(300);
    }),
    Scenario::healthy("a library that looks for kernels in modules that lack them", |node| {
        start_server(node);
        for _ in 0..120 {
            (0..50).for_each(|_| node.call(1, "cuModuleGetFunction", &[], 500));
            node.run(1);
        }
    }),
    Scenario::healthy("a capture that fails, after which the job runs without graphs", |node| {
        start_server(node);
        (0..300).for_each(|_| node.call(1, "cuLaunchKernel", &[], 901));
        node.run(300);
    }),
    Scenario::healthy("a server that gets one malformed request in each few minutes", |node| {
        start_server(node);
        for _ in 0..8 {
            node.call(1, "cuLaunchKernel", &[], 1);
            node.run(100);
        }
    }),
    Scenario::healthy("a loader that pins the same buffer again and again", |node| {
        start_server(node);
        for _ in 0..200 {
            node.call(1, "cuMemHostRegister_v2", &[GIB, GIB], 712);
            node.run(1);
        }
    }),
];
