//! Who held what when an allocation failed.

use warpwatch_model::device::MigInstance;
use warpwatch_model::scope::TraceScope;

use super::*;

/// Each neighbour's pid, with what the probes and NVML gave for it.
fn neighbours(incident: &Incident) -> Vec<(u32, Option<u64>, Option<u64>)> {
    let all = incident.neighbours.iter();
    all.map(|one| (one.pid, one.allocated_bytes, one.memory_used_bytes)).collect()
}

#[test]
fn a_neighbour_that_held_40_gib_between_two_polls_is_named_and_no_innocent_is() {
    for leaves_by_exit in [false, true] {
        let mut node = new_node();
        let victim = node.start_on("train", "77", 0);
        let [neighbour, earlier, later] =
            ["78", "79", "80"].map(|job| node.start_on("burst", job, 0));
        let elsewhere = node.start_on("other", "81", 1);
        node.allocate(victim, 30 * GIB, 0);
        node.allocate(elsewhere, 70 * GIB, 0);
        node.allocate(earlier, 45 * GIB, 0);
        node.run(5);

        // All of this is in one turn, so only the order of the events tells.
        node.exit(earlier);
        node.call(neighbour, "cuMemAlloc_v2", &[GIB, 40 * GIB], 0);
        let failed_at = node.unix_seconds();
        node.allocate(victim, 20 * GIB, OUT_OF_MEMORY);
        match leaves_by_exit {
            true => node.exit(neighbour),
            false => node.call(neighbour, "cuMemFree_v2", &[GIB], 0),
        }
        node.allocate(later, 41 * GIB, 0);
        node.exit(victim);
        node.run(1);

        let incident = node.only_incident();
        let context = Some(500 * MIB);
        assert_eq!(
            neighbours(&incident),
            [(neighbour, Some(40 * GIB), context), (later, Some(0), context)]
        );
        assert_eq!(
            incident.summary,
            "process 1 (train) of job 77 ran out of memory on GPU 0, asking for 20 GiB, while \
             process 2 (burst) of job 78 held 40 GiB"
        );
        assert_eq!(
            (incident.requested_bytes, incident.allocated_bytes),
            (Some(20 * GIB), Some(30 * GIB))
        );
        assert_eq!(
            (incident.uuid.as_deref(), incident.timestamp_seconds),
            (Some("GPU-0"), failed_at)
        );
        assert_eq!(incident.memory_total_bytes, Some(80 * GIB));
    }
}

#[test]
fn a_victim_and_a_neighbour_whose_lookups_come_later_get_their_labels() {
    let mut node = new_node();
    let replay = &mut node.replay;
    let (victim, neighbour) = (process(11, 900), process(12, 900));
    replay.read(Source::NVML, vec![device(0, "GPU-a", Vec::new())]);
    replay.lifecycle(kind::START, neighbour, "burst");
    replay.succeed(neighbour, "cuMemAlloc_v2", 0, &[GIB, 40 * GIB]);
    replay.lifecycle(kind::START, victim, "train");
    let failed = replay.success(victim, "cuMemAlloc_v2", 0, &[0, 50 * GIB]);
    replay.engine.observe(Event::Call(&Call { result: OUT_OF_MEMORY, ..failed }));
    let exit = Lifecycle { origin: origin(victim), ..Lifecycle::default() };
    replay.engine.observe(Event::Cgroups(&exit, b"names"));
    replay.exit(victim);
    replay.engine.apply(Input::Identified(victim, None));
    replay.pass(Duration::from_millis(400));
    let of_victim = info(victim, Some("trainer")).workload;
    replay.engine.apply(Input::Workload(victim, of_victim, Arc::default()));
    replay.pass(Duration::from_millis(400));
    replay
        .engine
        .apply(Input::Identified(neighbour, Some((info(neighbour, Some("bursty")), None))));
    node.diagnose();

    let incident = node.only_incident();
    assert_eq!(incident.workload.container.as_deref(), Some("trainer"));
    assert_eq!(incident.uuid.as_deref(), Some("GPU-a"));
    assert_eq!(neighbours(&incident), [(12, Some(40 * GIB), None)]);
    assert_eq!(incident.neighbours[0].workload.container.as_deref(), Some("bursty"));
}

#[test]
fn a_process_that_only_nvml_lists_has_the_reading_from_before_the_failure_and_its_age() {
    let mut node = new_node();
    let victim = node.start_on("train", "77", 0);
    let unseen = node.start("renderer", None, 0, Work::IDLE);
    node.run(7);
    node.allocate(victim, 70 * GIB, OUT_OF_MEMORY);
    node.process(unseen).listed.memory_bytes = Some(GIB);
    node.run(10);
    let incident = node.only_incident();
    assert_eq!(neighbours(&incident), [(unseen, None, Some(20 * GIB))]);
    assert_eq!(incident.neighbours[0].memory_used_age_seconds, Some(3.004));
}

#[test]
fn a_neighbour_that_is_older_than_the_probes_has_a_partial_figure() {
    let mut node = new_node();
    let victim = node.start_on("train", "77", 0);
    node.replay.engine.tracker.table.tracing_since_ns = u64::MAX;
    let older = node.start_on("server", "78", 0);
    node.process(older).listed.memory_bytes = Some(60 * GIB);
    node.allocate(older, GIB, 0);
    node.run(5);
    node.allocate(victim, 30 * GIB, OUT_OF_MEMORY);
    node.run(6);
    let incident = node.only_incident();
    assert!(incident.neighbours[0].is_partial && incident.summary.ends_with("held 61 GiB"));
    expect_evidence(&incident, "had allocated at least 1 GiB");
}

#[test]
fn a_process_whose_gpu_is_not_known_is_counted_and_not_named() {
    let mut node = new_node();
    let victim = node.start_on("train", "77", 0);
    let unplaced = node.start("burst", Some("78"), 1, Work::IDLE);
    node.allocate(unplaced, 40 * GIB, 0);
    node.allocate(victim, 50 * GIB, OUT_OF_MEMORY);
    node.exit(unplaced);
    node.run(6);
    let incident = node.only_incident();
    assert_eq!(neighbours(&incident), []);
    expect_evidence(&incident, "are not listed: 1");
}

#[test]
fn under_mig_only_the_victims_instance_has_neighbours() {
    let mut node = new_node();
    let instance = |number| MigInstance { gpu_instance: Some(number), ..MigInstance::default() };
    node.gpus[0].instances = vec![instance(1), instance(2)];
    node.gpus[0].instances[0].figures.memory(Some(10 * GIB), &[]);
    let [victim, other] = [0, 1].map(|instance| {
        let pid = node.start_on("train", &format!("7{instance}"), 0);
        node.process(pid).listed.instance = Some(instance);
        pid
    });
    node.allocate(other, 9 * GIB, 0);
    node.run(5);
    let short = node.start_on("burst", "78", 0);
    node.place(short, 0, Some(1));
    node.allocate(short, 8 * GIB, 0);
    node.allocate(victim, 4 * GIB, OUT_OF_MEMORY);
    node.exit(short);
    node.run(6);
    let incident = node.only_incident();
    assert_eq!(neighbours(&incident), [(short, Some(8 * GIB), None)]);
    assert_eq!(incident.memory_total_bytes, Some(10 * GIB));
}

#[test]
fn an_excluded_process_has_no_incident_and_as_a_neighbour_only_nvmls_figure() {
    let mut node = new_node();
    let exclude = vec!["slurm_job=78".parse().unwrap()];
    node.replay.engine.shared.scope = TraceScope { exclude, ..TraceScope::default() };
    let (victim, excluded) = (node.start_on("train", "77", 0), node.start_on("secret", "78", 0));
    node.allocate(excluded, 40 * GIB, 0);
    node.run(5);
    [excluded, victim].into_iter().for_each(|pid| node.allocate(pid, 50 * GIB, OUT_OF_MEMORY));
    node.run(6);
    let incident = node.only_incident();
    assert_eq!(neighbours(&incident), [(excluded, None, Some(40 * GIB + 500 * MIB))]);
}

#[test]
fn pinned_memory_of_the_host_blames_nobody_on_the_gpu() {
    let mut node = new_node();
    let (victim, other) = (node.start_on("train", "77", 0), node.start_on("server", "78", 0));
    node.allocate(other, 70 * GIB, 0);
    node.call(victim, "cuMemHostAlloc", &[0, 500 * GIB], OUT_OF_MEMORY);
    node.run(6);
    let incident = node.only_incident();
    assert!(
        incident.summary.contains("the host's pinned memory") && incident.neighbours.is_empty()
    );
}

#[test]
fn a_context_that_finds_no_memory_is_an_incident_without_a_size() {
    let mut node = new_node();
    node.gpus.truncate(1);
    let other = node.start_on("server", "78", 0);
    node.allocate(other, 79 * GIB, 0);
    node.run(5);
    let victim = node.start("train", Some("77"), 0, Work::IDLE);
    node.call(victim, "cuDevicePrimaryCtxRetain", &[0, 0], OUT_OF_MEMORY);
    node.exit(victim);
    node.run(1);
    let incident = node.only_incident();
    assert_eq!((incident.requested_bytes, incident.neighbours[0].pid), (None, other));
}

#[test]
fn failures_in_a_tight_loop_do_not_walk_the_processes_for_each_call() {
    let mut node = new_node();
    let pids: Vec<_> = (0..50).map(|_| node.start_on("train", "77", 0)).collect();
    node.run(1);
    let before = crate::work::STEPS.get();
    for _ in 0..5000 {
        node.allocate(pids[0], 70 * GIB, OUT_OF_MEMORY);
        node.call(pids[1], "cuMemAlloc_v2", &[0, GIB], OUT_OF_MEMORY);
        node.call(pids[1], "cuMemAlloc_v2", &[GIB, GIB], 0);
    }
    assert_eq!(crate::work::STEPS.get() - before, (1 + 4) * pids.len());

    // Past its walks, a failure still gets the neighbours of its turn.
    node.allocate(pids[2], 40 * GIB, 0);
    node.call(pids[1], "cuMemAlloc_v2", &[0, 60 * GIB], OUT_OF_MEMORY);
    node.exit(pids[0]);
    node.process(pids[1]).info.workload = info(Node::id(pids[1]), Some("late")).workload;
    let moved = node.process(pids[1]).info.clone();
    node.replay.engine.apply(Input::Identified(Node::id(pids[1]), Some((moved, None))));
    node.run(6);
    let incidents = node.incidents();
    assert_eq!((incidents[0].count, incidents[1].neighbours[0].pid), (5000, pids[2]));
    expect_evidence(&incidents[1], "a moment after the failed call");
}

#[test]
fn a_pool_that_keeps_freed_memory_is_named_if_nvml_saw_it_and_a_small_neighbour_never() {
    for is_polled in [true, false] {
        let mut node = new_node();
        let [victim, pool, small] = ["77", "78", "79"].map(|job| node.start_on("train", job, 0));
        node.allocate(small, GIB, 0);
        node.call(pool, "cuMemAllocAsync", &[GIB, 60 * GIB], 0);
        node.call(pool, "cuMemFreeAsync", &[GIB], 0);
        if is_polled {
            node.process(pool).listed.memory_bytes = Some(60 * GIB);
        }
        node.run(5);
        node.allocate(victim, 20 * GIB, OUT_OF_MEMORY);
        node.run(6);
        let incident = node.only_incident();
        let end = if is_polled { "of job 78 held 60 GiB" } else { "asking for 20 GiB" };
        assert!(incident.summary.ends_with(end), "{incident:#?}");
        assert_eq!(incident.neighbours[0].pid, if is_polled { pool } else { small });
    }
}

#[test]
fn a_process_that_has_released_the_gpu_since_the_last_poll_is_no_neighbour() {
    let mut node = new_node();
    let (victim, moved) = (node.start_on("train", "77", 0), node.start_on("moved", "78", 0));
    node.call_on(moved, 0, "cuMemAlloc_v2", &[GIB, 40 * GIB], 0);
    node.process(moved).listed.memory_bytes = Some(40 * GIB);
    node.run(5);
    node.call(moved, "cuDevicePrimaryCtxRelease_v2", &[0], 0);
    node.allocate(victim, 90 * GIB, OUT_OF_MEMORY);
    node.run(6);
    assert_eq!(neighbours(&node.only_incident()), []);
}
