//! How ranges are paired, and what counts as a step or as waiting for data.

use agent_common::range::flag;

use super::ranges::{ADAM, FETCH, ZERO_GRAD};
use super::*;

const JOB: ProcessId = ProcessId { pid: 7, start_ns: 2_000_000_000 };
const STEPS: &str = "gpu_process_steps_total";
const DATA_WAIT: &str = "gpu_process_data_wait_seconds_total";

fn started() -> Replay {
    let mut replay = Replay::new();
    replay.start(JOB, "python", Some("train"));
    replay
}

/// Each letter is a range: `f` a fetch, `z` zero_grad, `A` and `S` the steps of two classes of
/// optimizer. A dot is a forward and a backward pass, and a comma is as short as a scalar's.
fn steps_in(script: &str) -> u64 {
    let mut replay = started();
    for letter in script.chars() {
        replay.work(20);
        match letter {
            'f' => replay.range(JOB, FETCH, 500),
            'z' => replay.range(JOB, ZERO_GRAD, 200),
            'A' => replay.range(JOB, ADAM, 1000),
            'S' => replay.range(JOB, "Optimizer.step#SGD.step", 1000),
            ',' => replay.work(30),
            _ => replay.work(5000),
        }
    }
    replay.step_totals(JOB).unwrap().steps
}

#[test]
fn each_turn_of_these_loops_is_one_step() {
    for (turn, what) in [
        ("fz.A", "one optimizer"),
        ("z.A", "no loader"),
        ("z,A", "a toy model"),
        (".A", "no loader, and the model's zero_grad"),
        (".Az", "zero_grad after the step"),
        ("f.f.f.f.Az", "gradient accumulation"),
        ("fzz.AA", "two of one class"),
        ("zz.AA", "the same with no loader"),
        ("zz.A.A", "the same with a gradient scaler's wait between them"),
        (".AzAz", "the same, each with its zero_grad"),
        (".AAA", "three with no zero_grad"),
        ("fz.Az.A", "a GAN"),
        ("fz.Az.Az.Az.Az.Az.A", "a GAN with five updates of its critic"),
        ("z.Az.S", "a GAN of two classes with no loader"),
        ("fz.Afz.S", "a GAN of two classes, each with its own batch"),
    ] {
        assert_eq!(steps_in(&turn.repeat(20)), 20, "{what}");
    }
}

#[test]
fn a_class_that_takes_over_or_steps_only_at_times_loses_no_step() {
    assert_eq!(steps_in(&["fz.A".repeat(10), "fz.S".repeat(10)].concat()), 20);
    assert_eq!(steps_in(&"fz.Sz.Afz.Afz.Afz.A".repeat(5)), 20);
}

#[test]
fn jitter_between_two_optimizers_does_not_split_their_step() {
    assert_eq!(steps_in(&".AzAz.Az,Az".repeat(10)), 20);
}

#[test]
fn a_loader_that_feeds_only_validation_does_not_merge_the_steps() {
    assert_eq!(steps_in(&format!("fff{}", "z.A".repeat(30)).repeat(3)), 90);
}

#[test]
fn a_gan_of_one_class_with_no_loader_looks_like_twice_the_steps() {
    assert_eq!(steps_in(&"z.Az.A".repeat(20)), 40);
}

#[test]
fn a_job_on_the_cpu_has_its_figures_and_is_no_gpu_user() {
    let mut replay = started();
    (0..5).for_each(|_| replay.train_step(JOB, 30, 70));
    let page = replay.page();
    page.expect(&format!("{STEPS} pid=7 uuid=unknown"), 5.0).unwrap();
    page.expect(DATA_WAIT, 0.15).unwrap();
    page.expect("gpu_workload_step_duration_seconds_count container=train", 4.0).unwrap();
    page.expect("gpu_workload_step_duration_seconds_sum", 0.4).unwrap();
    let others = page.samples.iter().filter(|sample| sample.name.starts_with("gpu_process"));
    assert_eq!(others.count(), 2, "{}", page.text);
    let snapshot = replay.diagnosed();
    assert!(snapshot.observations.is_empty() && snapshot.ranks.is_empty());

    replay.exit(JOB);
    assert_eq!(replay.step_totals(JOB).unwrap().step_time, Duration::from_millis(400));
    replay.pass_seconds(5);
    replay.page().expect(STEPS, 5.0).unwrap();
}

#[test]
fn an_optimizer_inside_another_is_part_of_its_step() {
    let mut replay = started();
    for _ in 0..10 {
        replay.work(5000);
        replay.mark(origin(JOB), 0, 2, ADAM);
        replay.work(5000);
        replay.range(JOB, ADAM, 1000);
        replay.work(5000);
        replay.mark(origin(JOB), flag::END, 2, "");
    }
    assert_eq!(replay.step_totals(JOB).unwrap().steps, 10);
    replay.page().expect(DATA_WAIT, None).unwrap();
}

#[test]
fn a_range_that_a_generator_holds_open_does_not_lengthen_the_fetch() {
    let mut replay = started();
    for turn in 0..10 {
        replay.mark(origin(JOB), 0, 2, FETCH);
        replay.mark(origin(JOB), flag::END, 100 + turn, "");
        replay.mark(origin(JOB), 0, 101 + turn, "read");
        replay.work(1000);
        assert!(turn == 0 || replay.step_totals(JOB).unwrap().fetching_since.is_some());
        replay.mark(origin(JOB), flag::END, 2, "");
        replay.work(9000);
        replay.range(JOB, ADAM, 0);
    }
    let totals = replay.step_totals(JOB).unwrap();
    assert_eq!((totals.data_wait, totals.fetching_since), (Duration::from_millis(10), None));
}

#[test]
fn without_ids_ranges_pair_in_each_threads_order() {
    let (mut replay, other) = (started(), Origin { tid: 8, ..origin(JOB) });
    replay.mark(origin(JOB), flag::END, 0, "");
    replay.mark(origin(JOB), 0, 0, FETCH);
    replay.mark(origin(JOB), 0, 0, "decode");
    replay.mark(other, 0, 0, "upload");
    for _ in 0..2 {
        replay.work(1000);
        replay.mark(origin(JOB), flag::END, 0, "");
    }
    replay.range(JOB, ADAM, 0);
    assert_eq!(replay.step_totals(JOB).unwrap().data_wait, Duration::from_millis(2));
}

#[test]
fn a_thread_that_fetches_ahead_is_not_waiting_for_data() {
    let (mut replay, prefetcher) = (started(), Origin { tid: 8, ..origin(JOB) });
    for _ in 0..3 {
        replay.mark(prefetcher, 0, 2, FETCH);
        replay.work(5000);
        replay.mark(prefetcher, flag::END, 2, "");
        replay.range(JOB, ADAM, 0);
    }
    let page = replay.page();
    page.expect(STEPS, 3.0).unwrap();
    page.expect(DATA_WAIT, None).unwrap();
}

#[test]
fn a_process_that_only_fetches_has_figures_once_it_gives_a_gpu_work() {
    let mut replay = started();
    replay.range(JOB, FETCH, 250_000);
    replay.page().expect(DATA_WAIT, None).unwrap();
    replay.launch(JOB, 1);
    replay.range(JOB, FETCH, 250_000);
    let page = replay.page();
    page.expect(DATA_WAIT, 0.5).unwrap();
    page.expect(STEPS, None).unwrap();
}

#[test]
fn ranges_that_never_end_are_forgotten_before_an_open_step() {
    let mut replay = started();
    replay.mark(origin(JOB), 0, 1, ADAM);
    (10..110).for_each(|id| replay.mark(origin(JOB), 0, id, "leaked"));
    replay.mark(origin(JOB), flag::END, 1, "");
    let page = replay.page();
    page.expect(STEPS, 1.0).unwrap();
    page.expect("warpwatch_events_incomplete_total reason=range_table_full", 37.0).unwrap();
}

#[test]
fn nothing_is_timed_across_a_lost_record() {
    let mut replay = started();
    (0..2).for_each(|_| replay.train_step(JOB, 10, 90));
    replay.mark(origin(JOB), 0, 2, FETCH);
    replay.work(3_000_000);
    replay.mark(origin(JOB), flag::END | flag::AFTER_LOSS, 2, "");
    (0..2).for_each(|_| replay.train_step(JOB, 10, 90));
    let page = replay.page();
    page.expect(DATA_WAIT, 0.04).unwrap();
    page.expect("gpu_workload_step_duration_seconds_sum", 0.2).unwrap();
    page.expect("gpu_process_steps_unseen_seconds_total", 3.0).unwrap();
}

#[test]
fn a_stripped_build_has_steps_and_no_data_wait() {
    let mut replay = started();
    for name in [FETCH, ZERO_GRAD, ADAM, ADAM].repeat(5) {
        replay.mark(origin(JOB), flag::ENDS_UNSEEN, 0, name);
        replay.work(25_000);
    }
    let page = replay.page();
    page.expect(STEPS, 5.0).unwrap();
    page.expect("gpu_workload_step_duration_seconds_sum", 0.4).unwrap();
    page.expect(DATA_WAIT, None).unwrap();
}

#[test]
fn a_process_that_the_scope_leaves_out_has_no_figures() {
    let (mut config, now) = (config(LIMITS), Duration::from_secs(1000));
    config.scope.exclude.push("container=train".parse().unwrap());
    let mut replay = Replay::of(Engine::new(config, now), now);
    replay.train_step(JOB, 1, 1);
    replay.start(JOB, "python", Some("train"));
    replay.train_step(JOB, 1, 1);
    replay.page().expect(STEPS, None).unwrap();
    replay.engine.end_turn();
    assert_eq!(replay.step_totals(JOB), None);
}

#[test]
fn a_job_on_the_cpu_is_found_when_its_steps_become_slower() {
    let mut replay = started();
    let mut train = |steps, fetch_ms| {
        for _ in 0..steps {
            replay.train_step(JOB, fetch_ms, 500);
            replay.diagnosed();
            replay.engine.end_turn();
        }
        replay.diagnosed()
    };
    assert!(train(200, 10).findings.iter().all(|finding| finding.pids.is_empty()));
    let slowed = train(100, 500);
    let [finding] = Vec::from_iter(slowed.findings.iter().filter(|one| one.pids == [7]))[..] else {
        panic!("{:?}", slowed.findings)
    };
    assert!(finding.summary.ends_with("96% longer than before, and its data loader is the cause"));
    assert!(slowed.observations.is_empty() && slowed.judgements.is_empty());
}
