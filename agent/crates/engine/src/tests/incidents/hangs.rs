//! A hang's one incident, from the diagnosis to its end.

use warpwatch_model::incident::{HangEnding, HangReport, HungRank};
use warpwatch_model::stack::{ProcessStack, PythonFrame, ThreadStack};

use super::*;
use crate::tests::scenarios::jobs::{SYNCHRONIZE, start_mps, warm_ranks};

/// Rank 3 of four stops on the host, and the others wait for it.
fn stall(node: &mut Node) {
    [1, 2, 4].into_iter().for_each(|pid| node.block(pid, SYNCHRONIZE, Work::SPINNING));
    node.process(3).work = Work::IDLE;
}

fn go_on(node: &mut Node) {
    (1..=4).for_each(|pid| node.unblock(pid, Work::TRAINING));
}

fn stalled_node() -> Node {
    let mut node = new_node();
    warm_ranks(&mut node, 4);
    stall(&mut node);
    node
}

fn stack(pid: u32, frames: usize) -> ProcessStack {
    let frame = PythonFrame { function: "next_batch".into(), file: "x".repeat(200), line: Some(7) };
    let main = ThreadStack { tid: pid, python: vec![frame; frames], ..ThreadStack::default() };
    ProcessStack { pid, threads: vec![main], ..ProcessStack::default() }
}

fn pids(ranks: &[HungRank]) -> Vec<u32> {
    ranks.iter().map(|rank| rank.pid).collect()
}

#[test]
fn a_hang_that_a_watchdog_ends_keeps_the_rank_waited_for_and_the_stacks() {
    let mut node = stalled_node();
    let began = node.unix_seconds();
    node.run(60);
    assert_eq!(node.only_incident().ending, None);
    node.stacks = (1..=4).map(|pid| stack(pid, 3)).collect();
    node.run(540);
    node.stacks.clear();
    for pid in [3, 1, 2, 4] {
        node.exit(pid);
        node.run(5);
    }

    let hang = node.only_incident();
    assert_eq!((pids(&hang.waited_for), pids(&hang.waiting)), (vec![3], vec![1, 2, 4]));
    assert!(hang.waited_for.iter().chain(&hang.waiting).all(|rank| rank.stack.is_some()));
    assert_eq!((hang.timestamp_seconds, hang.duration_seconds), (began, Some(615.0)));
    assert_eq!(
        (hang.ending, hang.verdict.as_deref()),
        (Some(HangEnding::Exited), Some("waited_for"))
    );
    assert!(!format!("{} {:?}", hang.summary, hang.evidence).contains("next_batch"));
    let announced = node.incident_updates.iter().find(|update| update.is_announcement).unwrap();
    assert_eq!(pids(&announced.incident.waited_for), [3]);
    assert!(node.incident_updates.len() < 30, "{}", node.incident_updates.len());
}

#[test]
fn hangs_that_go_on_are_folded_and_the_gravest_is_shown() {
    let mut node = stalled_node();
    for seconds in [30, 90, 20] {
        node.run(seconds);
        go_on(&mut node);
        node.run(60);
        stall(&mut node);
    }
    let hang = node.only_incident();
    assert_eq!((hang.count, hang.ending), (3, Some(HangEnding::WentOn)));
    assert_eq!(hang.duration_seconds, Some(91.0));

    node.run(40);
    assert_eq!(node.only_incident().ending, None);
    (1..=4).for_each(|pid| node.exit(pid));
    node.run(5);
    let hang = node.only_incident();
    assert_eq!(
        (hang.count, hang.ending, hang.duration_seconds),
        (4, Some(HangEnding::Exited), Some(40.0))
    );
}

#[test]
fn a_hang_goes_on_across_a_restart_as_the_same_one() {
    let mut node = stalled_node();
    node.stacks = vec![stack(3, 3)];
    node.run(4000);
    node.stacks.clear();
    node.restart_agent();
    node.run(1);
    assert_eq!(node.only_incident().ending, Some(HangEnding::Unknown));
    node.run(100);
    let hang = node.only_incident();
    assert_eq!((hang.count, hang.ending, pids(&hang.waited_for)), (1, None, vec![3]));
    assert!(
        hang.duration_seconds > Some(4070.0) && hang.waited_for[0].stack.is_some(),
        "{hang:#?}"
    );

    (1..=4).for_each(|pid| node.exit(pid));
    node.run(10);
    assert_eq!(node.only_incident().ending, Some(HangEnding::Exited));
}

#[test]
fn a_hang_goes_on_across_a_pause_as_the_same_one() {
    let mut node = stalled_node();
    node.run(30);
    node.replay.engine.apply(Input::ProbesUnloaded);
    node.replay.read(Source::NVML, Vec::new());
    for _ in 0..60 {
        node.replay.pass_seconds(5);
        node.diagnose();
    }
    assert_eq!(node.only_incident().ending, Some(HangEnding::Unknown));
    node.run(60);
    let hang = node.only_incident();
    assert_eq!((hang.count, hang.ending, pids(&hang.waited_for)), (1, None, vec![3]));
    assert!(hang.duration_seconds > Some(330.0), "{hang:#?}");
}

#[test]
fn a_hang_that_was_stored_and_not_yet_logged_is_logged_by_the_next_agent() {
    let mut node = new_node();
    let pid = node.start("train", Some("77"), 0, Work::TRAINING);
    node.run(30);
    node.block(pid, SYNCHRONIZE, Work::SPINNING);
    node.run(11);
    node.replay.engine.answer(Query::SaveJobs);
    node.diagnose();
    assert!(node.incidents()[0].is_provisional && !node.incident_updates[0].is_announcement);
    node.restart_agent();
    node.run(60);
    assert!(!node.only_incident().is_provisional);
}

#[test]
fn a_hang_under_mps_names_the_gpu_and_no_process() {
    let mut node = new_node();
    start_mps(&mut node);
    for count in 1..=2 {
        (1..=2).for_each(|pid| node.process(pid).work = Work::SPINNING);
        node.run(60);
        (1..=2).for_each(|pid| node.process(pid).work = Work::TRAINING);
        node.run(10);
        let hang = node.only_incident();
        assert_eq!((hang.pid, hang.uuid.as_deref()), (None, Some("GPU-0")));
        assert_eq!((hang.count, hang.ending), (count, Some(HangEnding::Unknown)));
    }
}

#[test]
fn two_jobs_that_hang_have_an_incident_each() {
    let mut node = new_node();
    for (name, job, gpu) in
        [("a", Some("77"), 0), ("b", Some("78"), 1), ("c", None, 2), ("d", None, 3)]
    {
        node.start(name, job, gpu, Work::TRAINING);
    }
    node.run(30);
    (1..=4).for_each(|pid| node.block(pid, SYNCHRONIZE, Work::SPINNING));
    node.run(30);
    let mut found: Vec<_> =
        node.incidents().into_iter().map(|one| (one.pids, one.waited_for.len())).collect();
    found.sort();
    assert_eq!(found, [1, 2, 3, 4].map(|pid| (vec![pid], 0)));
}

#[test]
fn a_checkpoint_is_no_hang_and_its_writer_is_not_named_when_it_takes_too_long() {
    let mut node = stalled_node();
    node.process(3).work = Work { downloaded_bytes: GIB, ..Work::IDLE };
    node.run(500);
    assert_eq!(node.incidents(), []);
    node.run(100);
    assert_eq!(node.only_incident().waited_for, []);
}

#[test]
fn the_stacks_of_a_hang_are_bounded_and_the_rank_waited_for_has_its_own() {
    let mut node = new_node();
    let ranks = warm_ranks(&mut node, 8);
    ranks[..7].iter().for_each(|pid| node.block(*pid, SYNCHRONIZE, Work::SPINNING));
    node.process(8).work = Work::IDLE;
    node.stacks = ranks.iter().map(|pid| stack(*pid, 1000)).collect();
    node.run(70);
    let hang = node.only_incident();
    let stacks = hang.waited_for.iter().chain(&hang.waiting).filter_map(|rank| rank.stack.as_ref());
    assert!(stacks.map(ProcessStack::bytes).sum::<usize>() <= HangReport::MAX_STACK_BYTES);
    assert!(hang.waited_for[0].stack.as_ref().unwrap().caveats[0].contains("left out"));
}

#[test]
fn a_hang_that_waits_for_another_rank_is_an_incident_of_its_own() {
    // The rank is named in the first report or in a later one, as the polls fall.
    for pause in 60..65 {
        let mut node = stalled_node();
        node.run(90);
        go_on(&mut node);
        node.run(pause);
        let first = node.only_incident();
        [1, 3, 4].into_iter().for_each(|pid| node.block(pid, SYNCHRONIZE, Work::SPINNING));
        node.process(2).work = Work::IDLE;
        node.run(30);
        let [earlier, later] = &node.incidents()[..] else { panic!("{:#?}", node.incidents()) };
        assert_eq!(*earlier, first);
        assert_eq!((pids(&later.waited_for), later.count, later.ending), (vec![2], 1, None));
    }
}
