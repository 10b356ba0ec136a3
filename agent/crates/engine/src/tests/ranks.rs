//! What the engine makes of NCCL's calls and of launchers' variables.

use agent_common::communicator::{CommunicationArgs, Identity};
use anyhow::Result;
use warpwatch_model::messages::Output;
use warpwatch_model::process::Lookup;
use warpwatch_model::ranks::{LauncherVariables, PeerCalls, RankObservation};

use super::nccl::{COLLECTIVES, RANK_INFO, communicator};
use super::*;

const JOB: ProcessId = ProcessId { pid: 100, start_ns: 5_000_000_000 };

fn with_rank() -> (Replay, CommunicationArgs) {
    let mut replay = Replay::new();
    replay.start(JOB, "python", Some("trainer"));
    replay.create_communicator(JOB);
    (replay, communicator(0x1000, 0xab, 2, 4))
}

fn launcher(rank: u32) -> LauncherVariables {
    LauncherVariables { rank: Some(rank), world_size: Some(8), run: Some("0123".to_owned()) }
}

/// Each communicator's id, collectives and whether it is closed.
fn summary(replay: &mut Replay, id: ProcessId) -> Vec<(String, u64, bool)> {
    let all = replay.communicators(id).into_iter();
    let short = |id: String| id.trim_start_matches('0').to_owned();
    all.map(|one| {
        (
            short(one.identity.unwrap_or_else(|| panic!("no identity")).id),
            one.collectives,
            one.is_closed,
        )
    })
    .collect()
}

#[test]
fn operations_are_counted_by_kind_with_their_bytes_and_peers() -> Result<()> {
    let (mut replay, world) = with_rank();
    replay.all_reduce(JOB, world, 3);
    replay.communicate(JOB, "ncclBroadcast", CommunicationArgs { data_type: 9, peer: 3, ..world });
    replay.communicate(JOB, "ncclAllGather", CommunicationArgs { data_type: 99, ..world });
    for (symbol, peer) in [("ncclSend", 3), ("ncclSend", 3), ("ncclRecv", 1), ("ncclRecv", -1)] {
        replay.communicate(JOB, symbol, CommunicationArgs { count: 10, peer, ..world });
    }
    replay.all_reduce(JOB, CommunicationArgs { address: 0, ..world }, 1);

    let [seen] = &replay.communicators(JOB)[..] else { panic!("not one communicator") };
    assert_eq!((seen.collectives, seen.collective_bytes), (5, 3 * 1024 + 512));
    assert_eq!((seen.sends, seen.sent_bytes, seen.receives, seen.received_bytes), (2, 80, 2, 80));
    let peers =
        [(1, PeerCalls { sends: 0, receives: 1 }), (3, PeerCalls { sends: 2, receives: 0 })];
    assert_eq!((&seen.peers, seen.lacks_peers), (&peers.into(), false));
    let roots: Vec<_> = seen.recent_collectives.iter().map(|call| call.peer).collect();
    assert_eq!(roots, [None, None, None, Some(3), None]);

    let page = replay.page();
    let labels = "pid=100 comm=python container=trainer communicator=00000000000000ab rank=2";
    page.expect(&format!("{COLLECTIVES} {labels}"), 5.0)?;
    page.expect(&format!("{RANK_INFO} {labels}"), 1.0)?;
    page.expect("gpu_process_collective_bytes_total", 3584.0)?;
    page.expect("gpu_process_point_to_point_calls_total direction=send", 2.0)?;
    page.expect("gpu_process_point_to_point_bytes_total direction=receive", 80.0)?;
    page.expect("gpu_communicator_ranks communicator=00000000000000ab", 4.0)?;
    page.expect("gpu_process_observed_since_timestamp_seconds", None)
}

#[test]
fn the_last_sixteen_calls_of_each_kind_are_kept_with_their_numbers_and_times() {
    let (mut replay, world) = with_rank();
    for count in 1..=20 {
        replay.communicate(JOB, "ncclAllReduce", CommunicationArgs { count, ..world });
        replay.communicate(JOB, "ncclSend", CommunicationArgs { count, peer: 1, ..world });
        replay.communicate(JOB, "ncclRecv", CommunicationArgs { count, peer: 3, ..world });
        replay.pass_seconds(1);
    }
    let seen = replay.communicators(JOB).remove(0);
    assert!(
        seen.recent_collectives
            .iter()
            .map(|call| (call.sequence, call.count))
            .eq((5..=20).zip(5..=20))
    );
    assert!(seen.recent_point_to_point.iter().map(|call| call.sequence).eq(25..=40));
    let last = &seen.recent_point_to_point[15];
    assert_eq!((last.function.as_str(), last.peer, last.data_type), ("ncclRecv", Some(3), 7));
    assert_eq!(last.timestamp_seconds, UNIX_OFFSET.as_secs_f64() + 1019.0);
}

#[test]
fn a_call_that_arrives_late_from_another_thread_gets_its_number_by_its_time() {
    let (mut replay, world) = with_rank();
    for count in [2, 4, 5, 3].into_iter().chain(6..=18).chain([1]) {
        let call = replay.operation(JOB, "ncclAllReduce", CommunicationArgs { count, ..world });
        replay.engine.observe(Event::Call(&Call { time_ns: call.time_ns + count, ..call }));
    }
    let recent = replay.communicators(JOB).remove(0).recent_collectives;
    assert!(recent.iter().map(|call| (call.sequence, call.count)).eq((3..=18).zip(3..=18)));
}

#[test]
fn a_captured_call_is_not_counted_even_on_a_stream_that_joined_the_capture() {
    let (mut replay, world) = with_rank();
    let on_stream = |replay: &mut Replay, stream, call: Call| {
        replay.engine.observe(Event::Call(&Call { stream, ..call }));
    };
    let all_reduce = replay.operation(JOB, "ncclAllReduce", world);
    let [begin, record, wait, end] =
        ["cuStreamBeginCapture_v2", "cuEventRecord", "cuStreamWaitEvent", "cuStreamEndCapture"]
            .map(|symbol| replay.success(JOB, symbol, 0, &[0xe0]));
    on_stream(&mut replay, 10, begin);
    on_stream(&mut replay, 20, all_reduce);
    assert!(!replay.communicators(JOB)[0].is_in_graph);
    for (stream, call) in [(10, all_reduce), (10, record), (20, wait), (20, all_reduce), (10, end)]
    {
        on_stream(&mut replay, stream, call);
    }
    on_stream(&mut replay, 20, all_reduce);
    let launched_at = replay.now;
    replay.succeed(JOB, "cuGraphLaunch", 0, &[1]);

    let rank = replay.rank(JOB).unwrap();
    let seen = &rank.communicators[0];
    assert_eq!((seen.collectives, seen.is_in_graph, seen.is_fully_counted), (2, true, true));
    assert_eq!(rank.last_graph_launch, Some(launched_at));
}

#[test]
fn an_address_that_is_used_again_is_another_communicator() {
    let (mut replay, first) = with_rank();
    replay.all_reduce(JOB, first, 3);
    replay.destroy_communicator(JOB, first);
    replay.all_reduce(JOB, communicator(first.address, 0xcd, 0, 2), 2);
    // This one's predecessor was destroyed by a call that has no probe.
    replay.all_reduce(JOB, communicator(first.address, 0xef, 0, 2), 1);
    let expected = [("ab".into(), 3, true), ("cd".into(), 2, true), ("ef".into(), 1, false)];
    assert_eq!(summary(&mut replay, JOB), expected);
}

#[test]
fn a_call_whose_identity_could_not_be_read_counts_for_the_communicator_at_its_address() {
    let (mut replay, world) = with_rank();
    let unread = communicator(world.address, 0, 0, 0);
    for arguments in [unread, world, unread] {
        replay.all_reduce(JOB, arguments, 1);
    }
    assert_eq!(summary(&mut replay, JOB), [("ab".into(), 3, false)]);
}

#[test]
fn a_communicator_without_an_identity_has_counts_and_no_series() -> Result<()> {
    let (mut replay, _) = with_rank();
    replay.all_reduce(JOB, communicator(0x1000, 0, 0, 0), 2);
    replay.all_reduce(JOB, communicator(0x2000, 0xab, 4, 4), 1);
    let seen = replay.communicators(JOB);
    assert!(
        seen.iter().map(|one| (one.identity.is_none(), one.collectives)).eq([(true, 2), (true, 1)])
    );
    let page = replay.page();
    [COLLECTIVES, RANK_INFO, "gpu_communicator_ranks"]
        .iter()
        .try_for_each(|name| page.expect(name, None))
}

#[test]
fn splits_with_one_hash_get_ordinals_whatever_their_ranks() {
    let (mut replay, first) = with_rank();
    replay.all_reduce(JOB, first, 1);
    replay.all_reduce(JOB, communicator(0x2000, 0xab, 1, 4), 2);
    replay.destroy_communicator(JOB, first);
    replay.pass(RankObservation::SHOWN_AFTER_EXIT + Duration::from_secs(1));
    replay.all_reduce(JOB, first, 3);
    assert_eq!(summary(&mut replay, JOB), [("ab-2".into(), 2, false), ("ab-3".into(), 3, false)]);
}

#[test]
fn several_ranks_in_one_process_share_the_id_and_have_their_own_gpus() -> Result<()> {
    let (mut replay, _) = with_rank();
    for device in [0, 1] {
        let (context, ordinal) = (0xc0 + u64::from(device), u64::from(device));
        replay.succeed(JOB, "cuDeviceGetUuid", 0, &[ordinal + 1, 0, ordinal]);
        replay.succeed(JOB, "cuDevicePrimaryCtxRetain", 0, &[context, ordinal]);
        replay.succeed(JOB, "cuLaunchKernel", context, &[]);
        let identity = Identity { hash: 0xab, rank: device.into(), size: 2, device };
        let arguments = CommunicationArgs { identity, ..communicator(context, 0, 0, 0) };
        replay.all_reduce(JOB, arguments, 5 + u32::from(device));
    }
    let page = replay.page();
    let launches = page.select(LAUNCHES);
    assert_eq!(launches.len(), 2);
    for (rank, launches) in launches.iter().enumerate() {
        let uuid = launches.label("uuid");
        let labels = format!("communicator=00000000000000ab rank={rank} uuid={uuid}");
        page.expect(&format!("{COLLECTIVES} {labels}"), 5.0 + rank as f64)?;
    }
    page.expect("gpu_communicator_ranks", 2.0)
}

#[test]
fn a_fork_and_an_exec_start_afresh() {
    let (mut replay, world) = with_rank();
    replay.engine.apply(Input::Launcher(JOB, launcher(2)));
    replay.all_reduce(JOB, world, 3);
    let [heir, creator] = [101, 102].map(|pid| process(pid, 6));
    for child in [heir, creator] {
        let fork = Lifecycle { origin: origin(child), parent: origin(JOB), ..Lifecycle::default() };
        replay.engine.observe(Event::Fork(&fork));
        assert!(replay.rank(child).is_none());
        replay.start(child, "python", None);
    }
    replay.all_reduce(heir, world, 1);
    replay.create_communicator(creator);
    replay.all_reduce(creator, communicator(world.address, 0xcd, 0, 1), 1);
    replay.lifecycle(kind::EXEC, JOB, "next");
    assert!(replay.rank(JOB).is_none());
    replay.all_reduce(JOB, world, 2);

    for (id, hash, count, is_fully_counted) in
        [(heir, "ab", 1, false), (creator, "cd", 1, true), (JOB, "ab", 2, true)]
    {
        assert_eq!(summary(&mut replay, id), [(hash.into(), count, false)]);
        assert_eq!(replay.communicators(id)[0].is_fully_counted, is_fully_counted, "{id:?}");
    }
    assert_eq!(replay.rank(JOB).unwrap().launcher, LauncherVariables::default());
}

#[test]
fn counters_outlast_a_destroy_and_an_exit_with_their_labels_and_the_rank_stays_longer() -> Result<()>
{
    let (mut replay, world) = with_rank();
    let part = communicator(0x2000, 0xcd, 0, 2);
    replay.poll(&[(JOB, "GPU-a")]);
    replay.launch(JOB, 1);
    replay.all_reduce(JOB, world, 3);
    replay.all_reduce(JOB, part, 40);
    let launches = replay.page().select(LAUNCHES)[0].labels.clone();
    assert_eq!(launches["uuid"], "GPU-a");
    let expect = |replay: &mut Replay, collectives: Option<f64>, open: Option<f64>| {
        let page = replay.page();
        for series in page.select(COLLECTIVES) {
            assert!(launches.iter().all(|(name, value)| series.label(name) == value), "{series:?}");
        }
        page.expect(COLLECTIVES, collectives).and(page.expect(RANK_INFO, open))
    };
    expect(&mut replay, Some(43.0), Some(2.0))?;
    replay.destroy_communicator(JOB, part);
    replay.pass_seconds(60);
    expect(&mut replay, Some(43.0), Some(1.0))?;

    let exited_at = replay.now;
    replay.exit(JOB);
    replay.poll(&[]);
    expect(&mut replay, Some(43.0), None)?;
    replay.pass_seconds(60);
    expect(&mut replay, Some(3.0), None)?;
    replay.pass_seconds(30);
    expect(&mut replay, None, None)?;
    replay.pass_seconds(800);
    let rank = replay.rank(JOB).unwrap();
    assert_eq!((rank.exited_at, rank.communicators.len()), (Some(exited_at), 2));
    replay.pass_seconds(10);
    assert!(replay.rank(JOB).is_none());
    Ok(())
}

#[test]
fn a_reused_pid_with_the_same_hash_gives_no_series_twice() -> Result<()> {
    let (mut replay, world) = with_rank();
    replay.all_reduce(JOB, world, 3);
    replay.exit(JOB);
    replay.pass_seconds(5);
    let successor = process(JOB.pid, 9);
    replay.start(successor, "python", Some("trainer"));
    replay.all_reduce(successor, world, 1);
    replay.page().expect(COLLECTIVES, 1.0)
}

#[test]
fn a_process_is_a_rank_by_its_nccl_calls_or_by_its_variables_and_a_gpu() {
    let (mut replay, _) = with_rank();
    let [ranked, unranked, without_gpu] = [101, 102, 103].map(|pid| process(pid, 6));
    for id in [ranked, unranked, without_gpu] {
        replay.start(id, "python", None);
    }
    for id in [ranked, without_gpu] {
        replay.engine.apply(Input::Launcher(id, launcher(id.pid)));
    }
    replay.launch(ranked, 1);
    replay.launch(unranked, 1);
    assert_eq!(replay.rank(ranked).unwrap().launcher, launcher(101));
    assert!(replay.engine.snapshot().ranks.iter().map(|rank| rank.id.pid).eq([100, 101]));
}

#[test]
fn a_process_that_only_a_gpu_lists_is_asked_about_until_it_answers_and_is_a_rank_while_listed() {
    let mut replay = Replay::new();
    let [hung, plain, unanswered] = [101, 102, 103].map(|pid| process(pid, 0));
    let poll = |replay: &mut Replay| -> Vec<u32> {
        replay.poll(&[(hung, "GPU-a"), (plain, "GPU-b"), (unanswered, "GPU-c")]);
        let outputs = replay.engine.end_turn().into_iter();
        outputs
            .filter_map(|output| match output {
                Output::Lookup(Lookup::Launcher(id)) => Some(id.pid),
                _ => None,
            })
            .collect()
    };
    assert_eq!(poll(&mut replay), [101, 102, 103]);
    replay.engine.apply(Input::ListedLauncher(hung.procfs_id(), launcher(5)));
    replay.engine.apply(Input::ListedLauncher(plain.procfs_id(), LauncherVariables::default()));
    assert!(poll(&mut replay).is_empty());
    replay.pass_seconds(30);
    assert_eq!(poll(&mut replay), [103]);

    let [rank] = &replay.engine.snapshot().ranks[..] else { panic!("not one rank") };
    assert_eq!((rank.id, &rank.launcher), (hung.procfs_id(), &launcher(5)));
    assert_eq!(rank.labels.uuid.as_deref(), Some("GPU-a"));
    replay.poll(&[]);
    assert!(replay.rank(hung).is_none());
}
