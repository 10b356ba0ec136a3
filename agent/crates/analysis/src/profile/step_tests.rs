//! The steps that a profile's ranges show, and the verdicts that rest on them.

use agent_common::event::direction::HOST_TO_DEVICE;
use serde_json::Value;

use super::made_up::Step::{self, *};
use super::made_up::{FETCH, Job, MB, OPTIMIZER};
use super::verdict::ProfileVerdict::{StarvedOfInput, Unclear, WaitingOnGpu};
use super::{ProfileAnalysis, StepSummary, html, write_timeline};

const UPLOAD: Step = Transfer(HOST_TO_DEVICE, MB, 20);
const OPTIMIZE: Step = Marked(OPTIMIZER, 0);

fn summary(steps: &[Step]) -> Option<StepSummary> {
    ProfileAnalysis::of(&Job::default().with_process(1, steps).finish()).steps
}

#[test]
fn a_job_that_waits_for_its_loader_is_starved_unless_its_gpu_hides_that() {
    // The batch is on the GPU already, so no upload shows what the gap was for.
    let job = || Job::repeating(&[Marked(FETCH, 6200), Launch(5), Wait(3795), OPTIMIZE]);
    let report = job().on_busy_gpu(0.38).expect(StarvedOfInput);
    assert!(report.contains("it waits for its data loader for 62% of each step, and"), "{report}");
    assert!(report.contains("its 199 whole steps took 10.0 ms on average"), "{report}");
    job().expect(StarvedOfInput);
    job().on_busy_gpu(0.99).with_own_share(0.99).expect(WaitingOnGpu);
    Job::repeating(&[Gap(6200), Launch(5), Wait(3795)]).on_busy_gpu(0.38).expect(Unclear);
}

#[test]
fn one_long_fetch_at_an_epochs_start_starves_nothing() {
    let steps = [Marked(FETCH, 10), Launch(5), Wait(9985), OPTIMIZE].repeat(50);
    let job =
        Job::default().with_process(1, &[&steps[..], &[Marked(FETCH, 700_000)], &steps].concat());
    job.on_busy_gpu(0.6).expect(WaitingOnGpu);
}

#[test]
fn a_stall_that_is_under_way_at_the_start_is_reported() {
    let steps = [UPLOAD, Launch(5), Wait(9965), OPTIMIZE, Marked(FETCH, 10)].repeat(300);
    let begun_at = |start_ms: u64| {
        let mut job =
            Job::default().with_process(1, &[&[Marked(FETCH, 20_000_000)], &steps[..]].concat());
        job.capture.info.start_ns = start_ms * 1_000_000;
        job
    };
    let report = begun_at(11_000).expect(Unclear);
    assert!(report.contains("it waited 9.00 s for its data loader before or after"), "{report}");
    assert!(report.contains("fetch for the profile's first 9 s"), "{report}");
    let report = begun_at(18_000).expect(WaitingOnGpu);
    assert!(report.contains("fetch for the profile's first 2 s"), "{report}");
    let report = begun_at(19_900).expect(WaitingOnGpu);
    assert!(!report.contains("profile's first"), "{report}");
}

#[test]
fn one_batch_between_two_long_fetches_is_active_for_all_of_the_profile() {
    let batch = [Marked(FETCH, 1_450_000), Launch(5), Wait(49_995), Marked(FETCH, 500_000)];
    let analysis = ProfileAnalysis::of(&Job::default().with_process(1, &batch).finish());
    // `diff` divides by this time.
    assert_eq!((analysis.verdict, analysis.processes[0].active_seconds), (Unclear, 2.0));
}

#[test]
fn slow_work_before_an_upload_is_not_put_down_to_a_fast_loader() {
    let step = [Marked(FETCH, 50), Gap(6000), UPLOAD, Launch(5), Wait(3945), OPTIMIZE];
    let report = Job::repeating(&step).on_busy_gpu(0.4).expect(StarvedOfInput);
    assert!(report.contains("The data loader is not the cause"), "{report}");
}

#[test]
fn several_optimizers_and_several_fetches_make_one_step() {
    let (fetch, adam, sgd) =
        (Marked(FETCH, 1000), Marked(OPTIMIZER, 500), Marked("Optimizer.step#SGD.step", 500));
    for (step, data_wait_seconds) in [
        (&[fetch, Gap(8000), adam, adam][..], Some(0.001)),
        (&[fetch, Gap(3750), fetch, Gap(3750), adam], Some(0.002)),
        (&[Gap(9000), adam, sgd], None),
    ] {
        let steps = summary(&step.repeat(11)).unwrap();
        assert_eq!((steps.count, steps.median_seconds), (10, 0.01));
        let wait_us = |seconds: f64| (seconds * 1e6).round();
        assert_eq!(steps.data_wait_seconds.map(wait_us), data_wait_seconds.map(wait_us));
    }
    let gan = [fetch, Gap(4000), adam, Gap(4000), adam].repeat(11);
    let begun_midway = summary(&gan[3..]).unwrap();
    assert_eq!((begun_midway.count, begun_midway.standard_deviation_seconds < 1e-9), (9, true));
    assert!(summary(&[fetch, adam]).is_none() && summary(&[fetch; 9]).is_none());
}

#[test]
fn ranges_have_a_track_of_their_own_and_their_names_stay_text() {
    let mut capture =
        Job::repeating(&[Marked("<b>", 10), OPTIMIZE, Launch(5), Marked(FETCH, 2_000_000)])
            .finish();
    capture.ranges.last_mut().unwrap().is_unfinished = true;
    let analysis = ProfileAnalysis::of(&capture);
    assert!(analysis.evidence.concat().contains("had been in a data loader's fetch for 2 s"));
    assert_eq!((&*analysis.ranges[0].name, analysis.ranges[0].count), (FETCH, 199));
    assert!(html(&capture, &analysis).contains(">&lt;b&gt;</td>"));

    let mut timeline = Vec::new();
    write_timeline(&capture, &mut timeline).unwrap();
    let timeline: Value = serde_json::from_slice(&timeline).unwrap();
    let events = || timeline["traceEvents"].as_array().unwrap().iter();
    let track = events().find(|event| event["args"]["name"] == "ranges of thread 1").unwrap();
    let on_track: Vec<_> =
        events().filter(|one| one["tid"] == track["tid"] && one["ph"] == "X").collect();
    assert!(on_track.len() == 600 && on_track.iter().all(|event| event["cat"] == "range"));
    assert_eq!(on_track[599]["args"]["result"], "unfinished");
}
