//! Comparisons of made-up profiles, which go through their JSON as saved ones do.

use agent_common::event::direction::HOST_TO_DEVICE;
use serde_json::{Value, json};

use super::compare::DiffOutcome;
use super::figure::{Basis, Section};
use super::{ProfileDiff, SavedAnalysis, diff_text};
use crate::profile::ProfileAnalysis;
use crate::profile::made_up::Step::{self, *};
use crate::profile::made_up::{FETCH, Job, MB, OPTIMIZER};

const UPLOAD: Step = Transfer(HOST_TO_DEVICE, MB, 100);

fn step(fetch_us: u64, middle: &[Step]) -> Vec<Step> {
    let start = [Marked(FETCH, fetch_us), UPLOAD, Kernel("gemm"), Kernel("gemm")];
    [&start, middle, &[Wait(8000), Marked(OPTIMIZER, 1000)]].concat()
}

fn without_ranges(steps: Vec<Step>) -> Vec<Step> {
    steps.into_iter().map(|step| if let Marked(_, us) = step { Gap(us) } else { step }).collect()
}

fn saved(job: Job) -> Value {
    serde_json::to_value(ProfileAnalysis::of(&job.finish())).unwrap()
}

fn ranks(count: u32, steps: &[Step]) -> Value {
    saved((1..=count).fold(Job::default(), |job, pid| job.with_process(pid, steps)))
}

fn compare(before: &Value, after: &Value) -> ProfileDiff {
    let [before, after] =
        [before, after].map(|json| SavedAnalysis::parse(&json.to_string()).unwrap());
    ProfileDiff::of(["a".into(), "b".into()], [&before, &after])
}

fn changed_names(diff: &ProfileDiff) -> Vec<&str> {
    diff.changes.iter().filter_map(|change| change.name.as_deref()).collect()
}

#[test]
fn like_runs_of_other_lengths_and_sizes_have_no_difference() {
    let plain = without_ranges(step(1000, &[]));
    for (step, basis) in [(step(1000, &[]), Basis::Step), (plain, Basis::Second)] {
        let launcher = [Launch(5), Gap(1_000_000), Wait(5)];
        let many =
            (1..=4).fold(Job::default(), |job, pid| job.with_process(pid, &step.repeat(300)));
        // The short one begins in the middle of a step.
        let diff =
            compare(&ranks(1, &step.repeat(8)[3..]), &saved(many.with_process(9, &launcher)));
        let text = diff_text(&diff);
        assert_eq!((diff.outcome, diff.per), (DiffOutcome::NoDifference, basis), "{text}");
        assert!(text.contains("no difference") && text.contains("of 4 ranks"), "{text}");
    }
}

#[test]
fn a_start_up_or_one_checkpoint_does_not_change_the_steps() {
    let steps = step(1000, &[]).repeat(50);
    let start_up = [UPLOAD, Kernel("init")].repeat(500);
    let diff = compare(
        &ranks(1, &steps),
        &ranks(1, &[&start_up[..], &steps, &[Gap(300_000)], &steps].concat()),
    );
    assert!(diff.changes.iter().all(|change| change.section == Section::HostTime), "{diff:#?}");
}

#[test]
fn a_slower_loader_leads_and_the_same_kernels_have_not_changed() {
    let diff =
        compare(&ranks(2, &step(1000, &[]).repeat(50)), &ranks(1, &step(6000, &[]).repeat(20)));
    assert_eq!(diff.summary, "median step time: 10.1 ms to 15.1 ms (+49%)");
    let second = &diff.changes[1];
    assert_eq!(
        (second.name.as_deref(), &*second.difference_text()),
        (Some("data_wait"), "6.0 times")
    );
    let names = changed_names(&diff);
    assert!(names.contains(&FETCH) && !names.contains(&"gemm"), "{names:?}");
}

#[test]
fn a_new_kernel_and_larger_copies_are_found_with_or_without_steps() {
    let more = [Kernel("cast"), Transfer(HOST_TO_DEVICE, 8 * MB, 20)];
    for prepare in [|steps| steps, without_ranges] {
        let [before, after] =
            [&[], &more[..]].map(|middle| ranks(1, &prepare(step(1000, middle)).repeat(50)));
        let diff = compare(&before, &after);
        let text = diff_text(&diff);
        assert!(diff.summary.contains("copies, bytes a"), "{text}");
        assert!(changed_names(&diff).contains(&"cast") && text.contains(" new "), "{text}");
        assert!(!changed_names(&diff).contains(&"gemm"), "{text}");
    }
}

#[test]
fn a_kernel_that_takes_longer_on_the_gpu_is_named() {
    let with_records = |gemm_seconds: f64| {
        let mut analysis = ranks(1, &without_ranges(step(1000, &[])).repeat(100));
        let group =
            |name, seconds: f64| json!({ "name": name, "count": 100, "gpu_seconds": seconds });
        analysis["gpu_kernels"] = json!([group("gemm", gemm_seconds), group("relu", 0.1)]);
        analysis
    };
    let diff = compare(&with_records(0.4), &with_records(0.6));
    assert_eq!(changed_names(&diff), ["gemm"]);
    let [first, second] = &diff.changes[..] else { panic!("{diff:#?}") };
    assert_eq!([first, second].map(|change| change.difference_text()), ["+50%", "+40%"]);
    assert_eq!(compare(&with_records(0.4), &with_records(0.41)).outcome, DiffOutcome::NoDifference);
}

#[test]
fn what_one_profile_does_not_show_is_not_zero() {
    let marked = step(1000, &[]).repeat(50);
    let mut with_records = ranks(1, &marked);
    with_records["gpu_kernels"] = json!([{ "name": "gemm", "count": 100, "gpu_seconds": 0.4 }]);
    let unnamed =
        marked.iter().map(|step| if let Kernel(_) = step { Kernel("unknown") } else { *step });
    let diff = compare(&with_records, &ranks(1, &without_ranges(unnamed.collect())));
    assert_eq!((diff.outcome, diff.per), (DiffOutcome::NoDifference, Basis::Second), "{diff:#?}");
    let words = "not compared, since the later profile has none: steps, kernels on the GPU, ranges";
    assert_eq!(diff.caveats[0], words);
    let mut of_gemm = diff.figures.iter().filter(|figure| figure.name.as_deref() == Some("gemm"));
    assert!(of_gemm.clone().count() == 4 && of_gemm.all(|figure| figure.after.is_none()));

    let empty = saved(Job::default());
    assert_eq!(compare(&with_records, &empty).outcome, DiffOutcome::CannotTell);
    assert_eq!(compare(&empty, &empty).outcome, DiffOutcome::CannotTell);
}

#[test]
fn a_files_text_cannot_steer_the_terminal() {
    let mut after = ranks(1, &step(1000, &[Kernel("\x1b[2J\n")]).repeat(50));
    after["verdict"] = json!("\x1b]0;");
    after["caveats"] = json!(["\x07"]);
    let text = diff_text(&compare(&ranks(1, &step(1000, &[]).repeat(50)), &after));
    assert!(text.contains(r"\x1b[2J\x0a") && !text.contains(['\x1b', '\x07']), "{text}");
}

#[test]
fn a_wrong_file_is_told_by_what_it_is() {
    for (json, words) in [
        (" ", "it is empty"),
        ("[1]", "not a JSON object"),
        (r#"{"version":1,"kernels":["#, "not valid JSON"),
        (r#"{"traceEvents":[]}"#, "warpwatch import"),
        (r#"{"version":1,"hosts":[]}"#, "not the analysis of a profile"),
        (r#"{"version":2,"kernels":7}"#, "it has version 2"),
        (r#"{"version":1,"kernels":[]}"#, "missing field"),
    ] {
        let error = SavedAnalysis::parse(json).err().unwrap().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_kernel_is_the_same_with_other_parameters_and_not_with_other_template_arguments() {
    let with = |kernel| ranks(1, &step(1000, &[Kernel(kernel)]).repeat(50));
    let before = with("void f<(E)1>(int, void (*)(int))");
    assert_eq!(compare(&before, &with("void f<(E)1>(long)")).outcome, DiffOutcome::NoDifference);
    let other = compare(&before, &with("void f<(E)2>(long)"));
    assert_eq!(changed_names(&other), ["void f<(E)1>", "void f<(E)2>"]);
}
