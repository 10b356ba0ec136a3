//! The retention and the size.

use warpwatch_model::history::Omission;

use super::*;
use crate::folder;

const MIB: u64 = 1 << 20;

fn of_user(uid: u32, number: u64) -> JobRecord {
    JobRecord { owner: JobOwner { uid: Some(uid), ..JobOwner::default() }, ..job(number) }
}

/// Writes the records a hundred at a time, and checks the size after each turn.
fn write_within_size(store: &mut Store, records: impl Iterator<Item = JobRecord>) {
    for batch in records.collect::<Vec<_>>().chunks(100) {
        store.pass(5);
        assert_eq!(store.write(batch.to_vec()).reason, "");
        let bytes = folder::total_bytes(&store.path("history.db"));
        assert!(bytes <= store.config.max_bytes, "{bytes}");
    }
}

#[test]
fn entries_expire_and_a_running_job_never_does() {
    let mut store = Store::new();
    store.offer_incident(incident("a", START));
    store.write([job(1), running(2, 5)]);
    store.pass(89 * DAY);
    store.write([job(3)]);
    assert_eq!((store.ids().len(), store.incidents().len()), (3, 1));
    store.pass(2 * DAY);
    store.turn();
    assert_eq!((store.jobs(), store.incidents()), (vec![running(2, 5), job(3)], vec![]));
    assert_eq!(store.writer.statistics().omitted(Omission::Expired), 2);
    assert_eq!(
        store.caveats(None),
        "records of jobs up to 2027-01-15T07:59:59Z have been removed for --history-retention \
         (1 in all)"
    );
    assert_eq!(store.caveats(Some(START)), "");
}

#[test]
fn downtime_and_the_time_of_killed_agents_count() {
    let mut store = Store::new();
    store.write([job(1)]);
    store.pass(85 * DAY);
    store.turn();
    store.kill();
    store.pass(6 * DAY);
    store.turn();
    assert_eq!(store.jobs(), []);
}

#[test]
fn a_wrong_wall_clock_erases_nothing_and_keeps_nothing_for_ever() {
    for error in [20.0 * 365.0 * DAY as f64, -START] {
        let mut store = Store::new();
        store.write([job(1)]);
        store.now.timestamp += error;
        store.turn();
        for _ in 0..20 {
            store.kill();
            store.turn();
        }
        store.write([JobRecord { end_timestamp_seconds: Some(START + error), ..job(2) }]);
        store.stop();
        store.now.timestamp -= error;
        store.turn();
        assert_eq!(store.ids(), ["job-1", "job-2"]);
        store.pass(91 * DAY);
        store.turn();
        assert_eq!(store.jobs(), []);
    }
}

#[test]
fn the_oldest_make_room_and_a_running_job_never_does() {
    let mut store = Store::with_size(MIB);
    store.write([running(0, 5)]);
    write_within_size(&mut store, (1..=2000).map(|number| of_user(number as u32 % 5, number)));
    let evicted = store.writer.statistics().omitted(Omission::Evicted);
    assert!((1000..1600).contains(&evicted), "{evicted}");
    let kept = std::iter::once(0).chain(evicted + 1..=2000).map(|number| job(number).id);
    assert_eq!(store.ids(), kept.collect::<Vec<_>>());
    assert!(store.caveats(None).ends_with(&format!("for --history-size ({evicted} in all)")));
}

#[test]
fn one_tenants_flood_leaves_the_others_their_history() {
    let mut store = Store::with_size(MIB);
    write_within_size(&mut store, (0..200).map(|number| of_user(number as u32 % 5, number)));
    // Writing one record again and again must not make its tenant look large.
    (0..50).for_each(|_| drop(store.write((195..200).map(|number| of_user(4, number)))));
    write_within_size(&mut store, (200..2000).map(|number| of_user(666, number)));
    for number in 0..2000 {
        let summary = job(number).top_kernels.remove(0).name;
        let flood = incident(&number.to_string(), START);
        store.offer_incident(Incident { uid: Some(666), summary, ..flood });
    }
    store.turn();
    assert_eq!(store.ids(), (0..200).map(|number| job(number).id).collect::<Vec<_>>());
    let count = |query| store.connect().query_row(query, [], |row| row.get::<_, i64>(0)).unwrap();
    assert_eq!(count("SELECT sum(bytes) FROM tenants"), count("SELECT sum(bytes) FROM entries"));
    assert_eq!(count("SELECT count() FROM documents"), count("SELECT count() FROM entries"));
}

#[test]
fn a_smaller_size_gives_the_space_back() {
    let mut store = Store::with_size(8 * MIB);
    write_within_size(&mut store, (0..3000).map(job));
    store.config.max_bytes = MIB;
    store.stop();
    assert!(folder::total_bytes(&store.path("history.db")) > 2 * MIB);
    write_within_size(&mut store, [job(3000)].into_iter());
    assert!(store.jobs().len() > 400);
}

#[test]
fn a_reader_that_never_ends_stops_the_writes_and_not_the_limit() {
    let mut store = Store::with_size(MIB);
    store.write([job(0)]);
    let other = store.connect();
    other.execute_batch("BEGIN; SELECT count() FROM entries").unwrap();
    assert_eq!(store.write((1..3000).map(job)).reason, "busy");
    assert!(folder::total_bytes(&store.path("history.db")) < MIB + MIB / 4);
    drop(other);
    assert_eq!((&*store.turn().reason, store.jobs().pop()), ("", Some(job(2999))));
}
