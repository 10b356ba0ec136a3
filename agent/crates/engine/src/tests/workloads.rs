//! Which workloads have series when there are more than the table holds.

use anyhow::Result;
use warpwatch_model::messages::Output;

use super::*;

fn run_short_jobs(replay: &mut Replay, names: &[&str]) {
    for (name, pid) in names.iter().zip(100..) {
        replay.start(process(pid, 2), "short", Some(name));
        replay.launch(process(pid, 2), 1);
        replay.exit(process(pid, 2));
        replay.pass(Duration::from_millis(1));
    }
}

fn launches(page: &Page, selector: &str) -> Option<f64> {
    page.sum(&format!("{WORKLOAD_LAUNCHES} {selector}"))
}

#[test]
fn the_workload_that_ended_first_makes_way_once_it_has_been_scraped() {
    let (mut replay, job) = (Replay::new(), process(1, 2));
    run_short_jobs(&mut replay, &["first", "second"]);
    replay.scrape();
    replay.start(job, "train", Some("long"));
    replay.launch(job, 7);

    let page = replay.page();
    let counts = ["container=first", "container=second", "container=long", "unit=other"];
    assert_eq!(counts.map(|one| launches(&page, one)), [None, Some(1.0), Some(7.0), None]);
    let ended = replay.engine.end_turn().into_iter().filter_map(|output| match output {
        Output::WorkloadEnded(ended) => {
            Some((ended.totals.labels.title(), ended.totals.by_gpu[0].all.launches))
        }
        _ => None,
    });
    assert_eq!(Vec::from_iter(ended), [(Some("first".to_owned()), 1)]);
}

#[test]
fn no_unseen_counts_are_pushed_out_and_a_long_job_gets_the_first_free_place() -> Result<()> {
    let (mut replay, job, latecomer) = (Replay::new(), process(1, 2), process(2, 2));
    run_short_jobs(&mut replay, &["first", "second", "third"]);
    replay.start(job, "train", Some("long"));
    replay.pass_seconds(10);
    replay.launch(job, 1);
    let page = replay.page();
    page.expect(WORKLOAD_LAUNCHES, 4.0)?;
    assert_eq!(launches(&page, "unit=other"), Some(2.0));

    replay.scrape();
    replay.start(latecomer, "short", Some("late"));
    replay.launch(latecomer, 1);
    replay.exit(latecomer);
    replay.pass_seconds(1);
    replay.launch(job, 7);
    let page = replay.page();
    let counts = ["container=long", "container=late", "unit=other"];
    assert_eq!(counts.map(|one| launches(&page, one)), [Some(7.0), None, Some(3.0)]);
    Ok(())
}

#[test]
fn a_long_job_gets_its_series_after_the_retention_period_if_nothing_scrapes() {
    let (mut replay, job) = (Replay::new(), process(1, 2));
    run_short_jobs(&mut replay, &["first", "second"]);
    replay.start(job, "train", Some("long"));
    replay.launch(job, 1);
    replay.pass_seconds(91);
    replay.launch(job, 7);
    assert_eq!(launches(&replay.page(), "container=long"), Some(7.0));
}

#[test]
fn a_workload_with_a_live_process_never_makes_way_however_idle() {
    let mut replay = Replay::new();
    for (name, pid) in ["first", "second", "third"].into_iter().zip(1..) {
        replay.start(process(pid, 2), "train", Some(name));
        replay.launch(process(pid, 2), 1);
        replay.scrape();
        replay.pass_seconds(1000);
    }
    let page = replay.page();
    let counts = ["container=first", "container=second", "container=third", "unit=other"];
    assert_eq!(counts.map(|one| launches(&page, one)), [Some(1.0), Some(1.0), None, Some(1.0)]);
}
