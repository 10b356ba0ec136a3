//! Where a profile's window ends, and what it is told then.

use warpwatch_model::capture::{Outcome, ProfileEnding, RecordingInfo};
use warpwatch_model::finding::{Finding, FindingKind, Severity, Subject};
use warpwatch_model::messages::Query;
use warpwatch_model::probes::ReturnProbes;
use warpwatch_model::records::RecordSender;

use super::*;
use warpwatch_model::records;

#[test]
fn a_profile_keeps_the_calls_of_its_last_drain() {
    for (max_events, ending, kept) in [(100, ProfileEnding::Now, 5), (3, ProfileEnding::IfDue, 3)] {
        let (mut replay, job) = (Replay::new(), process(1, 900));
        replay.start(job, "job", None);
        replay.record(profile_of(max_events));
        replay.engine.apply(Input::PlanApplied(Some(ReturnProbes::Ready)));
        replay.pass_seconds(1);

        for later_ns in 1..=5 {
            let mut call = replay.success(job, "cuLaunchKernel", 0, &[]);
            call.time_ns += later_ns;
            replay.engine.observe(Event::Call(&call));
        }
        replay.pass(Duration::from_nanos(5));
        let mut capture = replay.read_profile(ending);
        warpwatch_analysis::profile::prepare(&mut capture);
        assert!(capture.is_over);
        assert_eq!(capture.spans.len(), kept);
    }
}

#[test]
fn a_profile_that_ends_before_a_process_is_identified_names_that_cause() {
    let (mut replay, job) = (Replay::new(), process(1, 900));
    let selector = Selector { container: Some("trainer".into()), ..Selector::default() };
    replay.record_selected(selector, profile_of(100));
    replay.engine.apply(Input::PlanApplied(Some(ReturnProbes::Ready)));
    replay.pass_seconds(1);

    replay.lifecycle(kind::START, job, "job");
    (0..2).for_each(|_| replay.succeed(job, "cuLaunchKernel", 0, &[]));
    let capture = replay.read_profile(ProfileEnding::Now);
    assert_eq!(
        Vec::from_iter(capture.info.caveats),
        ["2 calls are left out, since their processes' labels were not known yet"]
    );
}

/// A profile that has begun, and a wait that its process is in.
fn profile_with_a_wait() -> (Replay, Call) {
    let (mut replay, job) = (Replay::new(), process(1, 900));
    replay.start(job, "job", None);
    replay.record(profile_of(100));
    replay.engine.apply(Input::PlanApplied(Some(ReturnProbes::Ready)));
    replay.pass_seconds(1);
    let wait = replay.success(job, "cuStreamSynchronize", 0, &[]);
    replay.pass_seconds(1);
    (replay, wait)
}

#[test]
fn a_call_that_returns_around_the_last_map_scan_is_in_the_profile_once() {
    for (is_scanned, has_returned, outcome) in [
        (false, true, Outcome::Success),
        (true, true, Outcome::Success),
        (true, false, Outcome::Unfinished),
    ] {
        let (mut replay, wait) = profile_with_a_wait();
        replay.scan_maps(is_scanned.then_some(Call { flags: 0, ..wait }));
        if has_returned {
            replay.engine.observe(Event::Call(&Call { duration_ns: 1_000_000_000, ..wait }));
        }
        let capture = replay.read_scanned_profile(ProfileEnding::Now);
        assert_eq!(Vec::from_iter(capture.spans.iter().map(|span| span.outcome)), [outcome]);
    }
}

#[test]
fn a_profile_ends_only_in_a_turn_with_a_map_scan() {
    let (mut replay, _) = profile_with_a_wait();
    let read = |ending| Query::ReadProfile { id: "1".into(), ending };
    assert!(!replay.engine.needs_map_scan([read(ProfileEnding::IfDue)].iter()));
    assert!(replay.engine.needs_map_scan([read(ProfileEnding::Now)].iter()));

    replay.engine.apply(Input::ProbesUnloaded);
    assert!(!replay.read_scanned_profile(ProfileEnding::IfDue).is_over);
    assert!(replay.engine.needs_map_scan([read(ProfileEnding::IfDue)].iter()));
    assert!(replay.read_profile(ProfileEnding::IfDue).is_over);
}

#[test]
fn a_call_that_the_map_scan_meets_twice_counts_once() {
    let (mut replay, wait) = profile_with_a_wait();
    replay.scan_maps([Call { flags: 0, ..wait }; 2]);
    let rows = warpwatch_analysis::overview(&replay.engine.snapshot()).processes;
    assert_eq!(rows[0].wait_seconds, Some(1.0));
}

#[test]
fn a_step_of_the_wall_clock_neither_skips_nor_moves_a_record() {
    for step_seconds in [-3600, 0, 3600] {
        let (mut replay, wait) = profile_with_a_wait();
        let unstepped_ns = (replay.now + UNIX_OFFSET).as_nanos() as u64;
        let wall_ns = unstepped_ns.strict_add_signed(step_seconds * 1_000_000_000);
        replay.engine.set_time(replay.now, Duration::from_nanos(wall_ns));

        let line = format!(
            r#"{{"type":"kernel","name":"k","duration_ns":1,"start_ns":{}}}"#,
            wall_ns - 1000
        );
        let id = ProcessId::from(wait.origin).procfs_id();
        let sender = RecordSender { id, comm: String::new(), workload: Arc::default(), user: 0 };
        let records = vec![records::parse(line.as_bytes(), &[]).unwrap()];
        replay.engine.answer(Query::AddRecords { sender, records });

        let capture = replay.read_profile(ProfileEnding::Now);
        assert_eq!(
            Vec::from_iter(capture.spans.iter().map(|span| span.start_ns)),
            [unstepped_ns - 1000]
        );
    }
}

#[test]
fn a_recording_gets_the_findings_about_its_processes_and_their_gpus_only() {
    let finding = |summary: &str, pid, uuid: Option<&str>| {
        let subject = Subject { pid, uuid: uuid.map(str::to_owned), ..Subject::default() };
        Finding::new(FindingKind::Other, Severity::Warning, subject, Duration::ZERO, summary)
    };
    let mut snapshot = Replay::new().engine.snapshot();
    snapshot.findings = vec![
        finding("its process", Some(1), None),
        finding("its GPU", None, Some("GPU-a")),
        Finding { pids: vec![2, 1], ..finding("its job", None, None) },
        finding("a neighbour on its GPU", Some(2), Some("GPU-a")),
        finding("another GPU", None, Some("GPU-b")),
        finding("the agent", None, None),
    ];
    let mut recording = RecordingInfo::default();
    recording.processes.entry(1).or_default().gpus.insert(Some(0), "GPU-a".into());
    let diagnosis = warpwatch_analysis::recording_diagnosis(&snapshot, &recording);
    let summaries = Vec::from_iter(diagnosis.findings.iter().map(|one| &*one.summary));
    assert_eq!(summaries, ["its process", "its GPU", "its job"]);
    assert!(diagnosis.shared_gpus.is_empty());
}

#[test]
fn a_profile_has_its_own_processes_ranges_and_those_still_open() {
    let (mut replay, job, neighbour) = (Replay::new(), process(1, 900), process(2, 900));
    replay.start(job, "python", Some("trainer"));
    replay.start(neighbour, "python", Some("other"));
    replay.train_step(job, 30, 70);
    let selector = Selector { container: Some("trainer".into()), ..Selector::default() };
    replay.record_selected(selector, profile_of(100));
    replay.engine.apply(Input::PlanApplied(Some(ReturnProbes::Ready)));
    replay.pass_seconds(1);

    (0..4).for_each(|_| replay.train_step(job, 30, 70));
    let mut capture = replay.read_profile(ProfileEnding::IfDue);
    replay.train_step(neighbour, 30, 70);
    replay.mark(origin(job), 0, 5, "load\x1b");
    replay.pass_seconds(2);
    capture.append(replay.read_profile(ProfileEnding::Now));
    warpwatch_analysis::profile::prepare(&mut capture);

    assert!(capture.ranges.len() == 13 && capture.ranges.iter().all(|range| range.pid == 1));
    let open = capture.ranges[12];
    assert_eq!((capture.name(open.name), open.is_unfinished), (r"load\x1b", true));
    assert_eq!(open.duration_ns, 2_000_000_000);
    let steps = warpwatch_analysis::profile::ProfileAnalysis::of(&capture).steps.unwrap();
    assert_eq!((steps.count, steps.median_seconds), (3, 0.1));
    assert!((steps.data_wait_ratio.unwrap() - 0.3).abs() < 1e-9);
}
