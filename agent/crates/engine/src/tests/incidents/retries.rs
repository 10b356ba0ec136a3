//! Which failed allocations are incidents, and which an allocator has made up for.

use super::*;

#[derive(Clone, Copy)]
enum Step {
    Fail(u64),
    Get(u64),
    Free,
    Wait(u64),
}
use Step::{Fail, Free, Get, Wait};

/// The sizes are in GiB, and the times in seconds.
fn incidents_after(steps: &[Step]) -> Vec<Incident> {
    let mut node = new_node();
    let pid = node.start_on("train", "77", 0);
    node.process(pid).work = Work::TRAINING;
    node.run(5);
    for step in steps {
        match *step {
            Fail(size) => node.allocate(pid, size * GIB, OUT_OF_MEMORY),
            Get(size) => node.allocate(pid, size * GIB, 0),
            Free => node.call(pid, "cuMemFree_v2", &[GIB], 0),
            Wait(seconds) => node.run(seconds),
        }
    }
    node.run(6);
    node.incidents()
}

#[test]
fn an_allocators_own_retry_is_no_incident() {
    for (name, steps) in [
        ("PyTorch empties its cache", &[Fail(8), Free, Get(8)][..]),
        ("it frees large blocks first", &[Fail(8), Free, Fail(8), Free, Get(8)]),
        ("its frees wait for the GPU", &[Fail(8), Wait(4), Free, Get(8)]),
        ("JAX asks for less", &[Fail(70), Fail(63), Get(56)]),
    ] {
        assert_eq!(incidents_after(steps), [], "{name}");
    }
}

#[test]
fn a_job_that_catches_the_error_and_lives_on_has_had_one() {
    for (name, steps, count) in [
        ("it skips the batch", &[Fail(8), Free, Fail(8)][..], 2),
        ("it halves the batch", &[Fail(8), Free, Fail(8), Get(4)], 2),
        ("it halves it twice", &[Fail(8), Fail(8), Fail(4), Free, Get(4)], 3),
        ("it makes small allocations", &[Fail(8), Get(1)], 1),
        ("it waits until a neighbour has left", &[Fail(8), Wait(3), Get(8)], 1),
        ("it tries until one has", &[Fail(8), Fail(8), Fail(8), Fail(8), Get(8)], 4),
    ] {
        let found: Vec<_> =
            incidents_after(steps).iter().map(|one| (one.requested_bytes, one.count)).collect();
        assert_eq!(found, [(Some(8 * GIB), count)], "{name}");
    }
}

#[test]
fn a_failure_just_before_a_pause_or_a_stop_is_kept_with_a_caveat() {
    for is_pause in [true, false] {
        let mut node = new_node();
        let (pid, other) = (node.start_on("train", "77", 0), node.start_on("burst", "78", 0));
        node.allocate(other, 70 * GIB, 0);
        node.allocate(pid, 20 * GIB, OUT_OF_MEMORY);
        match is_pause {
            true => node.replay.engine.apply(Input::ProbesUnloaded),
            false => _ = node.replay.engine.answer(Query::SaveJobsAtStop),
        }
        node.diagnose();
        let incident = node.only_incident();
        assert_eq!(incident.neighbours[0].allocated_bytes, Some(70 * GIB));
        expect_evidence(&incident, "it may have missed a retry that succeeded");
    }
}

#[test]
fn a_query_before_a_healthy_retry_makes_no_incident() {
    let mut node = new_node();
    let pid = node.start_on("train", "77", 0);
    node.allocate(pid, GIB, OUT_OF_MEMORY);
    node.run(3);
    node.replay.engine.answer(Query::SaveJobs);
    node.call(pid, "cuMemFree_v2", &[GIB], 0);
    node.allocate(pid, GIB, 0);
    node.run(10);
    assert_eq!(node.incidents(), []);
}

#[test]
fn a_call_on_another_gpu_is_neither_a_retry_nor_a_repeat() {
    for (gpu, result, expected) in
        [(1, 0, &[][..]), (0, 0, &["GPU-1"]), (0, OUT_OF_MEMORY, &["GPU-0", "GPU-1"])]
    {
        let mut node = new_node();
        let pid = node.start_on("train", "77", 0);
        node.run(1);
        node.add_gpu(pid, 1);
        node.call_on(pid, 1, "cuMemAlloc_v2", &[GIB, 8 * GIB], OUT_OF_MEMORY);
        node.call_on(pid, gpu, "cuMemAlloc_v2", &[GIB, 8 * GIB], result);
        node.run(6);
        let all = node.incidents().into_iter();
        let mut uuids: Vec<_> = all.map(|one| one.uuid.unwrap_or_default()).collect();
        uuids.sort();
        assert_eq!(uuids, expected);
    }
}
