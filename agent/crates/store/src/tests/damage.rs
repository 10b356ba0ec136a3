//! Damaged files.

use std::fs::File;
use std::os::unix::fs::FileExt as _;

use warpwatch_model::source::SourceState;
use warpwatch_runtime::check::CheckResult;

use super::*;
use crate::doctor;

type Damage = fn(&File, u64) -> std::io::Result<()>;

const DAMAGES: [(&str, Damage); 5] = [
    ("header", |file, _| file.write_all_at(&[0xa5; 100], 0)),
    ("schema", |file, _| file.write_all_at(&[0xa5; 3000], 100)),
    ("middle", |file, bytes| file.write_all_at(&[0xa5; 40_000], bytes / 2)),
    ("truncated", |file, bytes| file.set_len(bytes / 2)),
    ("empty", |file, _| file.set_len(0)),
];

fn filled() -> Store {
    let mut store = Store::new();
    store.write((1..300).map(job));
    store.stop();
    store
}

/// Returns the damaged file's contents.
fn apply(store: &Store, damage: Damage) -> Vec<u8> {
    let file = File::options().write(true).open(store.path("history.db")).unwrap();
    damage(&file, file.metadata().unwrap().len()).unwrap();
    std::fs::read(store.path("history.db")).unwrap()
}

fn expect_new_history(store: &mut Store, name: &str, damaged: &[u8]) {
    let status = store.write([job(0)]);
    assert_eq!((status.state, &*status.reason), (SourceState::Degraded, "damaged"), "{name}");
    assert!(status.detail.contains("history.damaged-1.db"), "{name}: {status:?}");
    assert!(store.files()["history.damaged-1.db"] == damaged, "{name}");
    assert_eq!(store.jobs(), [job(0)], "{name}");
    assert!(store.caveats(None).contains("a damaged file was set aside"), "{name}");
    assert_eq!(store.inputs.len(), 2, "{name}");
    store.pass(3600);
    assert_eq!(store.turn().state, SourceState::Healthy, "{name}");
    assert_eq!(doctor::check(&store.config).result, CheckResult::Warn, "{name}");
}

#[test]
fn a_file_that_is_damaged_at_start_is_set_aside_as_it_is() {
    for (name, damage) in DAMAGES {
        let mut store = filled();
        let damaged = apply(&store, damage);
        expect_new_history(&mut store, name, &damaged);
    }
}

#[test]
fn damage_that_a_reader_finds_later_fails_that_answer_and_is_set_aside() {
    for (name, damage) in DAMAGES {
        let mut store = filled();
        store.turn();
        let damaged = apply(&store, damage);
        assert!(store.refusal().contains("is damaged"), "{name}: {}", store.refusal());
        expect_new_history(&mut store, name, &damaged);
    }
}

#[test]
fn damage_that_the_writer_finds_later_loses_no_new_record() {
    let mut store = Store::new();
    store.write((1..3000).map(job));
    store.stop();
    store.turn();
    apply(&store, |file, bytes| file.write_all_at(&vec![0xa5; bytes as usize - 4096], 4096));
    assert_eq!(store.write((1..500).map(job)).reason, "damaged");
    assert_eq!(store.jobs().len(), 499);
}

#[test]
fn with_three_damaged_files_the_history_stops_and_deletes_none() {
    let mut store = filled();
    for number in 1..=4 {
        store.stop();
        std::fs::write(store.path("history.db"), format!("damage {number}")).unwrap();
        assert_eq!(store.turn().reason, "damaged");
    }
    assert_eq!(store.write([job(1)]).state, SourceState::Failed);
    let texts: Vec<_> = store.files().into_values().filter(|text| !text.is_empty()).collect();
    assert_eq!(texts, [b"damage 1", b"damage 2", b"damage 3", b"damage 4"]);
    std::fs::remove_file(store.path("history.damaged-2.db")).unwrap();
    assert_eq!((store.turn().state, store.jobs()), (SourceState::Degraded, vec![job(1)]));
}

#[test]
fn a_changed_byte_in_one_record_costs_that_record() {
    let mut store = Store::new();
    store.write([job(1), job(2)]);
    let change = "UPDATE documents SET document =
        unhex(hex(substr(document, 1, 99)) || 'a5a5' || hex(substr(document, 102))) WHERE number = 1";
    store.connect().execute_batch(change).unwrap();
    assert_eq!(store.ids(), ["job-2"]);
    assert_eq!(store.caveats(None), "some records of jobs are damaged, and are left out");
}

#[test]
fn a_log_that_was_torn_loses_only_its_last_write() {
    let mut store = filled();
    store.write([job(300)]);
    store.write([job(301)]);
    store.kill();
    let log = File::options().write(true).open(store.path("history.db-wal")).unwrap();
    log.set_len(log.metadata().unwrap().len() - 100).unwrap();
    assert_eq!((store.turn().state, store.jobs().pop()), (SourceState::Healthy, Some(job(300))));
}
