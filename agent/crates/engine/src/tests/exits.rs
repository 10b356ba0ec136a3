//! What the engine takes from an exit event.

use agent_common::event::ExitDetails;
use warpwatch_model::process::ExitStatus;

use super::*;
use crate::processes::process::TracedProcess;

const BRIEF: ProcessId = ProcessId { pid: 7, start_ns: 999_000_000_000 };
const KNOWN: u32 = ExitDetails::HAS_STATUS | ExitDetails::HAS_UID;

fn exit_with(replay: &mut Replay, details: ExitDetails) -> &TracedProcess {
    let mut exit =
        Lifecycle { origin: origin(BRIEF), time_ns: 999_002_000_000, ..Lifecycle::default() };
    *exit.exit_details_mut() = details;
    replay.engine.observe(Event::Exit(&exit));
    replay.engine.tracker.table.get(BRIEF).unwrap()
}

#[test]
fn a_process_that_proc_no_longer_has_waits_for_its_exit_and_gets_its_user_from_it() {
    let mut replay = Replay::new();
    let start =
        Lifecycle { origin: origin(BRIEF), time_ns: 999_001_000_000, ..Lifecycle::default() };
    replay.engine.observe(Event::Start(&start));
    replay.launch(BRIEF, 1);
    replay.engine.apply(Input::Identified(BRIEF, None));
    replay.pass(Duration::from_millis(1));

    let details = ExitDetails { flags: KNOWN, wait_status: 3 << 8, uid: 1000, process_group: 5 };
    let process = exit_with(&mut replay, details);
    assert!(process.pending.is_some());
    assert_eq!((process.identity.uid, process.identity.process_group), (Some(1000), Some(5)));
    assert_eq!(process.exit_status, Some(ExitStatus::Code(3)));
    assert_eq!(process.first_event_at, Duration::from_millis(999_001));
    assert_eq!(process.exit_event_at, Some(Duration::from_millis(999_002)));
    replay.engine.tick();
    assert!(replay.engine.tracker.table.get(BRIEF).unwrap().pending.is_none());
}

#[test]
fn the_user_and_the_group_from_proc_hold_and_a_core_dump_is_no_part_of_the_signal() {
    let mut replay = Replay::new();
    replay.lifecycle(kind::START, BRIEF, "python");
    let found = ProcessInfo { uid: Some(1), process_group: Some(2), ..info(BRIEF, None) };
    replay.engine.apply(Input::Identified(BRIEF, Some((found, None))));
    let details = ExitDetails { flags: KNOWN, wait_status: 0x80 | 11, uid: 9, process_group: 9 };
    let process = exit_with(&mut replay, details);
    assert_eq!((process.identity.uid, process.identity.process_group), (Some(1), Some(2)));
    assert_eq!(process.exit_status, Some(ExitStatus::Signal(11)));
}

#[test]
fn an_exit_without_details_is_no_success_and_not_roots() {
    let mut replay = Replay::new();
    replay.lifecycle(kind::START, BRIEF, "python");
    let process = exit_with(&mut replay, ExitDetails::default());
    assert_eq!((process.identity.uid, process.identity.process_group), (None, None));
    assert_eq!(process.exit_status, None);
}
