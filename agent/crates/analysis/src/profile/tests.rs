//! The verdicts on made-up live profiles, each beside a look-alike that has another.

use agent_common::event::direction::{DEVICE_TO_HOST, HOST_TO_DEVICE};
use warpwatch_model::capture::{RecordingDiagnosis, Span, SpanKind};
use warpwatch_model::finding::FindingKind;

use super::made_up::Step::{self, Allocate, EventWait, Gap, Launch, Load, Transfer, Wait};
use super::made_up::{Job, MB};
use super::verdict::ProfileVerdict::{
    Compiling, CopyBound, LaunchBound, StarvedOfInput, Stuck, Unclear, WaitingOnGpu,
};
use super::{ProfileAnalysis, html, text_report};

#[track_caller]
fn assert_has(report: &str, words: &str) {
    assert!(report.contains(words), "{words:?} is not in:\n{report}");
}

#[test]
fn patterns_that_look_alike_get_their_own_verdicts() {
    let launching = || Job::repeating(&[Gap(20), Launch(5)]);
    launching().expect(LaunchBound);
    launching().on_busy_gpu(0.3).expect(LaunchBound);
    // With a busy GPU, the process may be waiting by polling, which is not probed.
    launching().on_busy_gpu(0.98).expect(WaitingOnGpu);
    Job::repeating(&[Gap(200_000), Load(300), Gap(20), Launch(5)]).expect(Compiling);
    Job::repeating(&[Gap(30_000), Launch(5)]).expect(Unclear);
}

#[test]
fn a_loader_that_makes_a_100_ms_step_130_ms_starves_the_gpu() {
    let input = Transfer(HOST_TO_DEVICE, MB, 50);
    let step = |loader_us| Job::repeating(&[Gap(loader_us), input, Launch(5), Wait(100_000)]);
    let report = step(30_000).on_busy_gpu(0.69).expect(StarvedOfInput);
    assert_has(&report, "it left its GPU idle for 31% of the time");
    assert_has(&report, "77% to waits, 23% to gaps that end with an upload");
    assert_has(&step(30_000).expect(StarvedOfInput), "idle for 23% of the time while it got input");
    assert_has(
        &step(5000).on_busy_gpu(0.95).expect(WaitingOnGpu),
        "5% to gaps that end with an upload",
    );
}

#[test]
fn a_loader_that_runs_while_the_gpu_works_starves_nothing() {
    let input = Transfer(HOST_TO_DEVICE, MB, 10);
    let prefetching = || Job::repeating(&[Launch(5), Gap(30_000), input, Wait(70_000)]);
    prefetching().expect(WaitingOnGpu);
    prefetching().on_busy_gpu(0.99).expect(WaitingOnGpu);
    let never_waiting = || Job::repeating(&[Gap(30_000), input, Launch(5)]);
    never_waiting().on_busy_gpu(0.99).with_own_share(0.99).expect(WaitingOnGpu);
    never_waiting().on_busy_gpu(0.8).expect(StarvedOfInput);
    let one_step_ahead = || Job::repeating(&[Gap(30_000), input, Launch(5), EventWait(70_000)]);
    one_step_ahead().expect(WaitingOnGpu);
    one_step_ahead().on_busy_gpu(0.69).expect(StarvedOfInput);
}

#[test]
fn a_copy_to_the_host_behind_kernels_is_waiting() {
    let step =
        |bytes, us| Job::repeating(&[Launch(5), Transfer(DEVICE_TO_HOST, bytes, us), Wait(2)]);
    // Each has 100 ms of kernels, and then a copy at 4.3 GB/s or at 25 GB/s.
    for (bytes, us) in [(4, 100_000), (64 * MB, 114_900), (256 * MB, 110_200)] {
        step(bytes, us).expect(WaitingOnGpu);
        step(bytes, us).on_busy_gpu(0.87).expect(WaitingOnGpu);
    }
    // These have next to no kernels, and a copy at 4.3 GB/s or at 1.5 GB/s.
    step(64 * MB, 14_900).expect(CopyBound);
    step(64 * MB, 42_700).on_busy_gpu(0.02).expect(CopyBound);
}

#[test]
fn launches_that_block_on_a_saturated_mig_instance_are_waiting() {
    for blocked_us in [40, 200, 450, 3000] {
        Job::repeating(&[Gap(10), Launch(blocked_us)]).expect(WaitingOnGpu);
    }
    Job::repeating(&[Gap(10), Launch(8)]).expect(LaunchBound);
}

#[test]
fn a_gpu_that_another_process_keeps_busy_says_nothing_about_this_one() {
    let slow = || Job::repeating(&[Gap(2_000_000), Launch(5)]).on_busy_gpu(1.0);
    slow().expect(Unclear);
    assert_has(&slow().with_own_share(0.01).expect(Unclear), "shared: its own work ran for 1%");
    slow().with_own_share(0.99).expect(WaitingOnGpu);

    let quick = || Job::repeating(&[Gap(20), Launch(5)]).on_busy_gpu(1.0);
    quick().with_own_share(0.1).expect(LaunchBound);
    assert_has(&quick().with_neighbour().expect(LaunchBound), "does not say whose work");
    quick().with_neighbour().with_own_share(0.97).expect(WaitingOnGpu);
}

#[test]
fn waits_for_an_idle_gpu_are_not_put_down_to_its_kernels() {
    let waiting = || Job::repeating(&[Launch(5), Wait(10_000)]);
    assert_has(&waiting().on_busy_gpu(0.1).expect(Unclear), "a GPU that was mostly idle");
    assert_has(&waiting().on_busy_gpu(0.6).expect(WaitingOnGpu), "filling its idle 40%");
}

#[test]
fn two_allocations_are_no_launching() {
    let job = || Job::default().with_process(1, &[Allocate(3), Gap(94), Allocate(3)]);
    let report = job().on_busy_gpu(1.0).expect(Unclear);
    assert!(report.contains("it launched nothing") && !report.contains("launching"), "{report}");
    let analysis = ProfileAnalysis::of(&job().finish());
    assert_eq!(analysis.processes[0].time_ratios.unwrap().launching, 0.0);
}

#[test]
fn records_on_two_streams_count_once() {
    let with_records = |second_start_us: u64| {
        let mut job = Job::repeating(&[Launch(5), Gap(9995)]);
        for start_us in (0..200).flat_map(|step| [step * 10_000, step * 10_000 + second_start_us]) {
            let (start_ns, duration_ns) = (start_us * 1000, 5_000_000);
            let record = Span { kind: SpanKind::GpuKernel, pid: 1, ..Span::default() };
            job.capture.spans.push(Span { start_ns, duration_ns, ..record });
        }
        job
    };
    assert_has(&with_records(0).expect(Unclear), "cover 50% of its time");
    with_records(5000).expect(WaitingOnGpu);
}

/// Seven ranks have waited for 20 s, and the eighth has made no call.
fn seven_waiting() -> Job {
    let waiting = |job: Job, pid| job.with_process(pid, &[Launch(5), Wait(20_000_000)]);
    (1..8).fold(Job::default(), waiting).with_process(8, &[]).in_calls()
}

#[test]
fn a_hung_job_leads_with_the_rank_that_is_waited_for_or_with_none() {
    let stuck =
        || seven_waiting().with_finding(FindingKind::JobStuck, None, &[1, 2, 3, 4, 5, 6, 7]);
    assert_has(&stuck().expect(Stuck), "stuck\n  job_stuck\n  cannot tell which process");

    let capture = stuck().with_finding(FindingKind::RankWaitedFor, Some(8), &[8]).finish();
    let analysis = ProfileAnalysis::of(&capture);
    assert_eq!(analysis.evidence, ["rank_waited_for", "job_stuck"]);
    assert!(analysis.processes.iter().all(|process| process.verdict == Stuck));
    assert_has(&text_report(&analysis), "Finding (job_stuck, critical): job_stuck\n  <seen>\n");
    assert_has(&html(&capture, &analysis), "<li>&lt;seen&gt;</li>");
}

#[test]
fn only_a_profile_without_a_diagnosis_judges_a_hang_itself() {
    assert_has(&seven_waiting().expect(Stuck), "stuck\n  7 of 8 processes have this verdict");
    let mut with_longer_limit = seven_waiting();
    with_longer_limit.capture.diagnosis = Some(RecordingDiagnosis::default());
    with_longer_limit.expect(WaitingOnGpu);

    let silent = || Job::default().with_process(1, &[Gap(1_000_000)]);
    silent().expect(Unclear);
    silent().with_finding(FindingKind::JobStuck, Some(1), &[1]).expect(Stuck);
}

#[test]
fn the_one_rank_that_does_not_wait_leads_and_a_side_process_does_not() {
    let with_third = |steps: &[Step]| {
        let waiting = [Launch(5), Wait(100_000)].repeat(20);
        let mut job = Job::default().with_process(1, &waiting).with_process(2, &waiting);
        job = job.with_process(3, steps);
        for process in job.capture.info.processes.values_mut() {
            process.workload.slurm_job = Some("77".into());
        }
        job
    };
    let slow_rank = [Launch(5), Gap(99_000), Wait(1000)].repeat(20);
    assert_has(&with_third(&slow_rank).expect(Unclear), "unclear\n  process 3: ");
    with_third(&[Launch(5), Gap(1_000_000)].repeat(3)).expect(WaitingOnGpu);
}
