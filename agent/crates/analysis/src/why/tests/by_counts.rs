//! Hangs that the counts explain, and their look-alikes.

use super::*;

#[test]
fn one_rank_behind_is_named_with_its_host_its_line_and_its_count() {
    let waiting = [("train_step", "/job/train.py", 90), ("main", "/job/train.py", 300)];
    let mut fleet = Fleet::hung(32, 8).each(|_, process| process.stack = stack(&waiting));
    fleet.rank(137).stack = stack(&[
        ("wait", "/usr/lib/python3.12/threading.py", 355),
        ("_get_data", "/venv/lib/python3.12/site-packages/torch/utils/data/dataloader.py", 1),
        ("next_batch", "/job/train.py", 211),
    ]);
    let explanation = fleet.with(137, OffGpu, 3).expect(
        WaitedFor,
        &[137],
        "255 ranks here: ranks 0-136, 138-255 on 32 hosts",
    );
    assert_eq!(
        explanation.summary,
        "The others wait for rank 137 on node-18, which is in next_batch (train.py:211) and has \
         issued 3 collectives fewer."
    );
    assert_eq!(explanation.waiting.len(), 255);
    assert_eq!(explanation.jobs[0].stack_groups[0].ranks, [137]);
}

#[test]
fn victims_that_stopped_at_different_counts_are_not_named() {
    let fleet = Fleet::hung(2, 4).with(1, WaitingForGpu, 2).with(6, OffGpu, 3);
    fleet.expect(WaitedFor, &[6], "waiting for another rank: rank 1 on node-1");
    Fleet::hung(2, 4).with(6, OffGpu, 3).expect(WaitedFor, &[6], "stack --pid 1002` on node-2");
}

#[test]
fn counts_decide_without_nvml() {
    let fleet = Fleet::hung(1, 4).each(|_, process| process.activity = Silent).with(2, Silent, 1);
    assert_eq!(ranks(&fleet.expect(WaitedFor, &[2], "1 collective fewer").waiting), [0, 1, 3]);
}

#[test]
fn a_chain_through_two_communicators_ends_at_its_last_rank() {
    let fleet = Fleet::hung(3, 1)
        .with_group("data", &[(0, 50), (1, 48)])
        .with_group("tensor", &[(1, 70), (2, 69)])
        .with(2, OffGpu, 0);
    assert_eq!(ranks(&fleet.expect(WaitedFor, &[2], "communicator tensor").waiting), [0, 1]);
}

#[test]
fn a_whole_node_behind_is_named_whole() {
    for activity in [OffGpu, WaitingForGpu] {
        let fleet = (4..8).fold(Fleet::hung(3, 4), |fleet, rank| fleet.with(rank, activity, 2));
        fleet.expect(WaitedFor, &[4, 5, 6, 7], "ranks 4-7 on node-2, which have issued 2");
    }
}

#[test]
fn a_silent_agent_leaves_nobody_to_name() {
    let hidden_culprit = || Fleet::hung(3, 2).with(4, OffGpu, 3);
    hidden_culprit().without_host(2).expect(CannotTell, &[], "has seen ranks 4-5 of the 6");
    for activity in [WaitingForGpu, Silent] {
        hidden_culprit().with(0, activity, 1).without_host(2).expect(CannotTell, &[], "--peer");
    }
    hidden_culprit().without_host(0).expect(WaitedFor, &[4], "has seen ranks 0-1 of the 6");
    let alone = hidden_culprit().with(5, OffGpu, 3).without_host(0).without_host(0);
    alone.expect(CannotTell, &[], "whether others wait for ranks 4-5");
}

#[test]
fn different_collectives_name_the_minority_and_never_one_side_of_a_tie() {
    let with_broadcast = |hosts, odd: usize| {
        let mut fleet = Fleet::hung(hosts, 1);
        fleet.rank(odd).communicators[0].recent_collectives[14].function = "ncclBroadcast".into();
        fleet
    };
    with_broadcast(4, 2).expect(
        Mismatch,
        &[2],
        "collective 99 of communicator world is ncclBroadcast",
    );
    with_broadcast(2, 1).expect(Mismatch, &[], "no variant has a majority");
    with_broadcast(4, 2).each(|_, process| process.activity = Working).expect(Running, &[], "");
    let mut other_size = Fleet::hung(3, 1);
    other_size.rank(0).communicators[0].recent_collectives[15].count = 7;
    other_size.expect(Mismatch, &[0], "(7 of float32)");
}

#[test]
fn a_circle_of_waits_is_a_deadlock_and_has_no_culprit() {
    Fleet::hung(2, 1)
        .with_group("a", &[(0, 51), (1, 50)])
        .with_group("b", &[(0, 60), (1, 61)])
        .expect(Deadlock, &[], "ranks 0-1 on node-1 and node-2 wait for each other");
    let both_receive = Fleet::hung(2, 1).with_peer_calls(0, 1, 5, 6).with_peer_calls(1, 0, 5, 6);
    both_receive.expect(Deadlock, &[], "1 send fewer");
}

#[test]
fn a_pipeline_waits_for_the_stage_that_has_not_sent() {
    let pipeline = || {
        Fleet::hung(3, 1)
            .with_peer_calls(0, 1, 9, 0)
            .with_peer_calls(1, 0, 0, 10)
            .with_peer_calls(1, 2, 9, 0)
            .with_peer_calls(2, 1, 0, 10)
    };
    pipeline().with(0, OffGpu, 0).expect(WaitedFor, &[0], "1 send fewer than rank 1");
    pipeline().each(|_, process| process.activity = Working).expect(Running, &[], "");
    // This send has gone into NCCL's buffers, and its sender rests.
    let buffered = Fleet::hung(2, 1).with_peer_calls(0, 1, 1, 0);
    buffered.each(|_, process| process.activity = OffGpu).expect(Idle, &[], "");
}

#[test]
fn level_ranks_point_at_a_gpu_or_the_network_and_at_a_rank_only_with_a_fault() {
    Fleet::hung(2, 4).expect(GpuOrNetwork, &[], "have issued the same operations");
    Fleet::hung(2, 4).with(3, OffGpu, 0).expect(CannotTell, &[], "and its GPU has none");
    let scattered = Fleet::hung(2, 4).with(0, WaitingForGpu, 2).with(5, WaitingForGpu, 2);
    scattered.expect(GpuOrNetwork, &[], "Even the ranks that are behind");
    let on_gpu = |uuid: &str| Subject { uuid: Some(uuid.into()), ..Subject::default() };
    let with_xid = |uuid| Fleet::hung(2, 4).with_finding(5, FindingKind::GpuFatalXid, on_gpu(uuid));
    with_xid("GPU-5").expect(GpuOrNetwork, &[5], "on node-2, it is so");
    with_xid("GPU-unused").expect(GpuOrNetwork, &[], "");
    Fleet::hung(2, 4).with(6, Activity::Failing, 0).expect(
        WaitedFor,
        &[6],
        "no longer use its GPU",
    );
}

#[test]
fn a_checkpoint_and_an_evaluation_are_waited_for_and_not_faulty() {
    let mut fleet = Fleet::hung(2, 2).with(0, OffGpu, 1);
    fleet.rank(0).checkpoint_bytes = Some(8 << 30);
    let text =
        explanation_text(&fleet.expect(WaitedFor, &[0], "8 GiB to the host, as for a checkpoint"));
    assert!(!text.contains("fault"), "{text}");
    Fleet::hung(2, 2).with(0, Working, 1).expect(WaitedFor, &[0], "still submits work");
}

#[test]
fn a_rank_that_is_ahead_with_an_idle_gpu_waits_for_nobody() {
    let ahead = |own, others| {
        (1..4).fold(Fleet::hung(1, 4).with(0, own, 0), |fleet, rank| fleet.with(rank, others, 1))
    };
    ahead(OffGpu, OffGpu).expect(CannotTell, &[], "but no GPU has work");
    ahead(OffGpu, Working).expect(Running, &[], "");
    ahead(Silent, Silent).expect(CannotTell, &[], "");
}

#[test]
fn scattered_counts_without_nvml_name_nobody() {
    let scattered =
        (0..4).fold(Fleet::hung(1, 4), |fleet, rank| fleet.with(rank, Silent, rank as u64));
    scattered.expect(CannotTell, &[], "");
}

#[test]
fn a_rank_that_stalls_after_posting_a_receive_is_no_deadlock() {
    let mut fleet = Fleet::hung(2, 1).with_peer_calls(0, 1, 5, 6).with_peer_calls(1, 0, 5, 6);
    fleet.rank(0).in_call = None;
    fleet.expect(CannotTell, &[], "perhaps only late: rank 0 on node-1");
}

#[test]
fn a_difference_that_nccl_has_got_past_hides_no_culprit() {
    let mut fleet = Fleet::hung(1, 4).with(2, OffGpu, 1);
    fleet.rank(0).communicators[0].recent_collectives[3].count = 5;
    fleet.expect(WaitedFor, &[2], "");
    let mut same_bytes = Fleet::hung(1, 4);
    let call = &mut same_bytes.rank(0).communicators[0].recent_collectives[3];
    (call.count, call.data_type) = (4096, 1);
    same_bytes.expect(GpuOrNetwork, &[], "");
}
