//! Hangs that the counts do not explain, and their look-alikes.

use super::*;

#[test]
fn a_dead_rank_is_named_whatever_its_count() {
    Fleet::hung(2, 2).with(2, Exited, 1).expect(RankDied, &[2], "has exited and has issued 1");
    Fleet::hung(2, 2).with(2, Exited, 0).expect(RankDied, &[2], "has not closed");
    let others_behind = [0, 1, 3].into_iter();
    others_behind
        .fold(Fleet::hung(2, 2).with(2, Exited, 0), |fleet, rank| {
            fleet.with(rank, WaitingForGpu, 1)
        })
        .expect(RankDied, &[2], "rank 2 on node-2");
}

#[test]
fn a_rank_that_finished_or_that_a_watchdog_killed_is_not_named() {
    let mut finished = Fleet::hung(2, 2).with(2, Exited, 0);
    finished.rank(2).communicators[0].is_closed = true;
    finished.expect(CannotTell, &[], "(process 1000, python3) exited 30 s ago");
    let most_finished = (1..4).fold(Fleet::hung(1, 4), |fleet, rank| fleet.with(rank, Exited, 0));
    most_finished.expect(CannotTell, &[], "");

    let mut killed = Fleet::hung(2, 2).with(2, Exited, 0);
    killed.rank(2).exited_seconds_ago = Some(7.0);
    killed.expect(CannotTell, &[], "exited 7 s ago");
    Fleet::hung(2, 2).with(2, Exited, 1).with(3, OffGpu, 2).expect(WaitedFor, &[3], "");

    let last_alive = Fleet::hung(2, 2).with(3, OffGpu, 2).each(|rank, process| {
        if rank != 3 {
            (process.activity, process.activity_before_exit) = (Exited, Some(WaitingForGpu));
        }
    });
    last_alive.expect(WaitedFor, &[3], "");
}

#[test]
fn graph_replay_is_no_hang_and_its_counts_accuse_nobody() {
    let captured = |_, process: &mut ProcessReport| process.communicators[0].is_in_graph = true;
    let replaying = |_, process: &mut ProcessReport| process.replays_graphs = true;
    let uneven = || Fleet::hung(2, 2).with(1, WaitingForGpu, 9).each(captured);
    uneven().each(|_, process| process.activity = Working).expect(Running, &[], "");
    uneven().expect(CannotTell, &[], "replays are not counted");
    uneven().with(3, OffGpu, 0).expect(WaitedFor, &[3], "do not show this");
    Fleet::hung(2, 2).each(replaying).expect(CannotTell, &[], "graphs were launched");
}

#[test]
fn a_rank_that_is_only_slow_is_no_hang() {
    let running = |slow_waits: f64| {
        Fleet::hung(4, 1).with(2, Working, 3).each(|rank, process| {
            process.activity = Working;
            let wait_ratio = if rank == 2 { slow_waits } else { 0.7 };
            process.pace = Some(Pace { launches_per_second: 100.0, wait_ratio });
        })
    };
    let explanation = running(0.02).expect(SlowRank, &[], "rank 2 on node-3 holds the others back");
    assert!(ranks(&explanation.slow) == [2] && explanation.waiting.is_empty());
    assert!(running(0.6).expect(Running, &[], "").slow.is_empty());
}

#[test]
fn counts_of_a_late_agent_are_never_compared() {
    let late = || {
        let mut fleet = Fleet::hung(2, 2).with(2, WaitingForGpu, 60).with(3, WaitingForGpu, 60);
        (2..4).for_each(|rank| fleet.rank(rank).communicators[0].is_fully_counted = false);
        fleet
    };
    late().expect(CannotTell, &[], "cannot be compared");
    late().with(2, OffGpu, 60).with(3, OffGpu, 60).expect(CannotTell, &[], "");
    late().with(3, OffGpu, 60).expect(WaitedFor, &[3], "do not show this");
}

#[test]
fn a_hang_from_before_the_agents_is_explained_by_the_launchers_ranks() {
    let hung = || Fleet::hung(4, 1).with(2, OffGpu, 0).each(in_pods).each(only_launcher);
    hung().expect(WaitedFor, &[2], "no NCCL call has been seen");
    hung().without_host(0).expect(CannotTell, &[], "rank 0 of the job's 4");
    // Of four replicas, one hangs and three rest.
    let replicas = hung().each(|rank, process| {
        process.activity = if rank == 0 { WaitingForGpu } else { OffGpu };
    });
    replicas.expect(Stuck, &[], "no other rank is known");
    hung().with_activity(3, OffGpu).expect(CannotTell, &[], "");
}

#[test]
fn a_rank_that_stalls_before_its_first_collective_is_known_from_its_launcher() {
    let mut fleet = Fleet::hung(2, 2).with(3, OffGpu, 0).each(with_launcher);
    fleet.rank(3).communicators.clear();
    fleet.expect(WaitedFor, &[3], "do not show this");
}

#[test]
fn ranks_that_block_while_they_connect_wait_for_the_one_that_is_elsewhere() {
    let in_split = || {
        Fleet::hung(2, 2).each(|rank, process| {
            (process.activity, process.stack) = (OffGpu, stack(&[("next_batch", "a.py", 3)]));
            if rank != 2 {
                inside_nccl(process);
            }
        })
    };
    in_split().expect(WaitedFor, &[2], "seem to wait for rank 2 on node-2, which is in next_batch");
    in_split().each(only_launcher).expect(WaitedFor, &[2], "");
    in_split().with(2, OffGpu, 1).expect(WaitedFor, &[2], "1 collective fewer");
    let mut unread = in_split();
    unread.rank(2).stack = None;
    unread.expect(CannotTell, &[], "inside NCCL");

    let mut first_call = in_split().each(with_launcher).each(|_, process| process.stack = None);
    first_call.rank(2).communicators.clear();
    first_call.expect(CannotTell, &[], "only its stack can show");
}

#[test]
fn a_rank_that_dies_before_its_first_collective_is_named_and_one_of_an_earlier_run_is_not() {
    let died = |seconds_ago| {
        let mut fleet = Fleet::hung(2, 2).with(2, Exited, 0).each(with_launcher);
        fleet.rank(2).communicators.clear();
        fleet.rank(2).exited_seconds_ago = Some(seconds_ago);
        fleet
    };
    died(35.0).expect(RankDied, &[2], "");
    died(800.0).expect(CannotTell, &[], "");
}

#[test]
fn the_agents_own_finding_stands_unless_the_counts_overrule_it() {
    let without_ranks =
        Fleet::hung(1, 4).with(3, OffGpu, 0).each(|_, one| one.communicators.clear());
    let explanation =
        without_ranks.with_finding(3, FindingKind::RankWaitedFor, pid(1003)).explained();
    assert_eq!(explanation.summary, "The others seem to wait for process 1003 on node-1.");
    assert_eq!(explanation.findings.len(), 1);

    let overruled = Fleet::hung(2, 4).with(3, OffGpu, 0).with(7, OffGpu, 2);
    let overruled = overruled.with_finding(3, FindingKind::RankWaitedFor, pid(1003));
    assert!(overruled.expect(WaitedFor, &[7], "").findings.is_empty());
}
