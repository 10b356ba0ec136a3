//! What is stored, what a new agent is told, and what happens while writes fail.

use warpwatch_model::history::Omission;
use warpwatch_model::source::SourceState;

use super::*;

#[test]
fn a_later_copy_replaces_the_stored_one() {
    let mut store = Store::new();
    store.offer_incident(incident("a", START));
    store.write([running(1, 5), job(2)]);
    store.offer_incident(Incident { count: 2, ..incident("a", START) });
    store.write([running(1, 6), running(1, 7)]);
    assert_eq!(store.jobs(), [running(1, 7), job(2)]);
    assert_eq!(store.incidents(), [Incident { count: 2, ..incident("a", START) }]);
    assert_eq!(store.caveats(None), "");
}

#[test]
fn until_the_engine_continues_the_history_only_final_records_are_stored() {
    let mut store = Store::new();
    let records = vec![running(1, 5), job(2)];
    let batch = JobBatch { sequence: 1, continues_history: false, records };
    store.handle.offer(&Output::Jobs(batch)).unwrap();
    store.turn();
    assert_eq!(store.jobs(), [job(2)]);
}

#[test]
fn the_next_agent_is_told_once_of_the_open_jobs_and_the_last_hours_incidents() {
    let mut store = Store::new();
    for (id, age) in [("old", 4000.0), ("first", 100.0), ("second", 50.0)] {
        store.offer_incident(incident(id, START - age));
    }
    store.write([running(1, 5), job(2)]);
    store.kill();
    store.turn();
    std::fs::remove_dir_all(&store.config.folder).unwrap();
    assert_eq!(store.write([job(3)]).state, SourceState::Healthy);
    assert_eq!(store.jobs(), [job(3)]);

    let [Input::RecentIncidents(incidents), Input::OpenJobs(jobs)] = &store.inputs[..] else {
        panic!("{:?}", store.inputs);
    };
    assert_eq!(jobs, &[running(1, 5)]);
    assert_eq!(incidents, &[incident("first", START - 100.0), incident("second", START - 50.0)]);
}

#[test]
fn a_folder_that_becomes_usable_gets_what_came_before() {
    let mut store = Store::new();
    std::fs::write(&store.config.folder, "").unwrap();
    let status = store.write([job(1)]);
    assert_eq!((status.state, &*status.reason), (SourceState::Failed, "unusable"));
    assert!(store.refusal().contains("/state is not being kept") && store.inputs.is_empty());

    std::fs::remove_file(&store.config.folder).unwrap();
    assert_eq!(store.turn().state, SourceState::Healthy);
    assert_eq!((store.jobs(), store.inputs.len()), (vec![job(1)], 2));
}

#[test]
fn while_writes_fail_the_backlog_is_bounded_and_each_loss_is_counted_once() {
    let mut store = Store::new();
    store.write([job(0)]);
    let other = store.connect();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(store.write([running(1, 5)]).reason, "busy");

    let large = |number| JobRecord { gpus: vec![JobGpu::default(); 300], ..job(number) };
    store.offer((2..102).map(large));
    // Neither a job that will be handed out again nor the end of one that waits is a loss.
    store.offer([JobRecord { is_final: false, ..large(200) }, large(1)]);
    let statistics = store.writer.statistics();
    let dropped = statistics.omitted(Omission::Dropped);
    assert!((1..50).contains(&dropped) && statistics.backlog + dropped == 101, "{statistics:?}");
    assert_eq!(store.ids(), ["job-0"]);
    let (caveats, loss) = (store.caveats(None), format!("not be written ({dropped} in all)"));
    assert!(caveats.contains("have not been written yet") && caveats.contains(&loss), "{caveats}");

    drop(other);
    assert_eq!(store.turn().state, SourceState::Healthy);
    store.kill();
    store.turn();
    let jobs = store.jobs();
    assert_eq!((jobs.len() as u64 + dropped, &jobs[1]), (102, &large(1)));
    assert!(store.caveats(None).ends_with(&loss) && store.caveats(Some(START)).is_empty());
}

#[test]
fn an_answer_says_so_if_the_writer_has_not_got_to_its_batch() {
    let mut store = Store::new();
    store.turn();
    store.offer([job(1)]);
    store.handle.await_batch(1, Duration::ZERO);
    assert!(store.caveats(None).contains("have not been written yet (1 in all)"));
    store.turn();
    assert_eq!(store.caveats(None), "");
}

#[test]
fn a_record_that_cannot_be_read_back_costs_only_itself() {
    let mut store = Store::new();
    let broken = JobRecord { end_timestamp_seconds: None, ..job(1) };
    let status = store.write([JobRecord { updated_timestamp_seconds: f64::NAN, ..broken }, job(2)]);
    assert_eq!((status.state, store.jobs()), (SourceState::Healthy, vec![job(2)]));
    assert!(store.caveats(None).contains("are left out"));
}
