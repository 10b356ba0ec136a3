//! Fatal errors, repeats, and the limits on how much a tenant can have logged and stored.

use warpwatch_model::losses::Loss;
use warpwatch_model::messages::Output;

use super::*;

fn crash(node: &mut Node, job: &str, gpu: usize, code: i32) -> u32 {
    let pid = node.start_on("train", job, gpu);
    match code {
        OUT_OF_MEMORY => node.allocate(pid, 90 * GIB, code),
        _ => (0..3).for_each(|_| node.call(pid, "cuStreamSynchronize", &[], code)),
    }
    node.exit(pid);
    pid
}

fn counts(node: &Node) -> Vec<u64> {
    node.incidents().iter().map(|incident| incident.count).collect()
}

#[test]
fn a_process_that_exits_at_its_fatal_error_has_an_incident_and_it_is_counted() {
    let mut node = new_node();
    let counter = "warpwatch_incidents_total kind=fatal_error";
    assert_eq!(node.replay.page_now().sum(counter), Some(0.0));
    let pid = crash(&mut node, "77", 2, ILLEGAL_ADDRESS);
    node.diagnose();
    let incident = node.only_incident();
    assert_eq!(
        (incident.kind, incident.pid, incident.count),
        (IncidentKind::FatalError, Some(pid), 1)
    );
    assert!(incident.summary.contains("of job 77 had a fatal error on GPU 2: a kernel used an"));
    assert_eq!(incident.error.unwrap().name.unwrap(), "CUDA_ERROR_ILLEGAL_ADDRESS");
    assert_eq!(node.replay.page_now().sum(counter), Some(1.0));
    assert_eq!(node.replay.page_now().sum("warpwatch_incidents_total"), Some(1.0));
}

#[test]
fn a_crash_loop_is_one_incident_across_a_restart_until_an_hour_has_passed() {
    for code in [OUT_OF_MEMORY, ILLEGAL_ADDRESS] {
        let mut node = new_node();
        for round in 0..6 {
            crash(&mut node, "77", 0, code);
            node.run(300);
            if round == 2 {
                node.restart_agent();
            }
        }
        let incident = node.only_incident();
        assert_eq!((incident.count, incident.pids.len()), (6, 6));
        assert_eq!(incident.last_timestamp_seconds - incident.timestamp_seconds, 1500.0);
        node.run(3600);
        crash(&mut node, "77", 0, code);
        node.run(1);
        assert_eq!(counts(&node), [6, 1]);
    }
}

#[test]
fn ranks_that_fail_together_are_folded_and_other_jobs_gpus_and_errors_are_not() {
    let mut node = new_node();
    (0..4).for_each(|gpu| _ = crash(&mut node, "77", gpu, ILLEGAL_ADDRESS));
    node.run(120);
    assert_eq!(node.only_incident().uuids, ["GPU-0", "GPU-1", "GPU-2", "GPU-3"]);
    crash(&mut node, "78", 0, ILLEGAL_ADDRESS);
    crash(&mut node, "77", 5, ILLEGAL_ADDRESS);
    crash(&mut node, "77", 0, 710);
    node.run(5);
    assert_eq!(counts(&node), [4, 1, 1, 1]);
}

#[test]
fn a_repeat_beside_a_new_large_neighbour_is_an_incident_of_its_own() {
    let mut node = new_node();
    crash(&mut node, "77", 0, OUT_OF_MEMORY);
    node.run(60);
    let neighbour = node.start_on("burst", "78", 0);
    node.allocate(neighbour, 40 * GIB, 0);
    for _ in 0..2 {
        crash(&mut node, "77", 0, OUT_OF_MEMORY);
        node.run(60);
    }
    assert_eq!(counts(&node), [1, 2]);
}

#[test]
fn a_retry_loop_is_updated_at_a_bounded_rate_and_in_full_when_the_jobs_are_saved() {
    let mut node = new_node();
    let pid = node.start_on("train", "77", 0);
    for _ in 0..95 {
        (0..10).for_each(|_| node.allocate(pid, 90 * GIB, OUT_OF_MEMORY));
        node.replay.pass(Duration::from_millis(100));
        node.diagnose();
    }
    assert_eq!((node.incident_updates.len(), node.only_incident().count), (5, 800));
    node.replay.engine.answer(Query::SaveJobs);
    let outputs = node.replay.engine.end_turn();
    let is_whole = |output: &Output| matches!(output, Output::Incident(update) if update.incident.count == 950);
    assert!(outputs.iter().any(is_whole), "{outputs:?}");
}

#[test]
fn a_tenants_flood_is_cut_and_counted_and_costs_another_tenant_nothing() {
    let mut node = new_node();
    let mut crash_as = |uid, job: u32| {
        let pid = node.start("train", Some(&job.to_string()), 0, Work::IDLE);
        node.process(pid).info.uid = Some(uid);
        node.call(pid, "cuStreamSynchronize", &[], ILLEGAL_ADDRESS);
        node.exit(pid);
    };
    (0..600).for_each(|job| crash_as(1000, job));
    crash_as(1001, 600);
    node.run(3);
    let of = |uid| node.incidents().iter().filter(|incident| incident.uid == Some(uid)).count();
    assert_eq!((of(1000), of(1001)), (256, 1));
    assert_eq!(node.latest.losses.get(Loss::IncidentDropped), 600 - 256);
}

#[test]
fn ids_differ_after_a_restart() {
    let mut node = new_node();
    for job in ["77", "78"] {
        crash(&mut node, job, 0, ILLEGAL_ADDRESS);
        node.run(1);
        node.restart_agent();
    }
    assert_eq!(counts(&node), [1, 1]);
    assert!(node.incidents().iter().all(|incident| incident.id.starts_with("node-1-")));
}
