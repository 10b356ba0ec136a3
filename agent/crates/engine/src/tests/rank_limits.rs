//! The limits on communicators, peers and exited ranks, and who gives way at them.

use agent_common::communicator::CommunicationArgs;
use warpwatch_model::losses::Loss;

use super::nccl::communicator;
use super::*;

fn start_as(replay: &mut Replay, pid: u32, uid: u32) -> ProcessId {
    let id = process(pid, 5);
    replay.lifecycle(kind::START, id, "python");
    let info = ProcessInfo { uid: Some(uid), ..info(id, None) };
    replay.engine.apply(Input::Identified(id, Some((info, None))));
    id
}

fn numbered(number: u64) -> CommunicationArgs {
    communicator(number, number, 0, 4096)
}

fn losses(replay: &Replay) -> u64 {
    replay.engine.snapshot().losses.get(Loss::RankTableFull)
}

#[test]
fn a_communicator_that_found_no_room_is_not_fully_counted_once_it_does() {
    let mut replay = Replay::new();
    let id = start_as(&mut replay, 100, 1000);
    (1..=257).for_each(|number| replay.all_reduce(id, numbered(number), 1));
    assert_eq!((replay.communicators(id).len(), losses(&replay)), (256, 1));
    replay.destroy_communicator(id, numbered(1));
    replay.all_reduce(id, numbered(257), 1);
    let seen = replay.communicators(id);
    let partial = seen.iter().filter(|one| !one.is_fully_counted);
    assert!(partial.map(|one| one.identity.clone().unwrap().id).eq([format!("{:016x}", 257)]));
    assert_eq!((seen.len(), losses(&replay)), (256, 2));
}

#[test]
fn a_job_that_makes_and_destroys_communicators_for_ever_stays_fully_counted() {
    let mut replay = Replay::new();
    let id = start_as(&mut replay, 100, 1000);
    for number in 1..=1000 {
        replay.all_reduce(id, numbered(number), 1);
        replay.destroy_communicator(id, numbered(number));
    }
    let seen = replay.communicators(id);
    assert!(seen.len() == 256 && seen.iter().all(|one| one.is_fully_counted));
}

#[test]
fn peers_beyond_the_limit_have_no_row_and_the_others_stay_exact() {
    let mut replay = Replay::new();
    let id = start_as(&mut replay, 100, 1000);
    for peer in (0..1030).chain([7]) {
        replay.communicate(id, "ncclSend", CommunicationArgs { peer, ..numbered(1) });
    }
    let seen = replay.communicators(id).remove(0);
    assert_eq!((seen.sends, seen.peers.len(), seen.peers[&7].sends), (1031, 1024, 2));
    assert!(seen.lacks_peers && seen.is_fully_counted && losses(&replay) == 6);
}

#[test]
fn a_user_who_floods_the_table_loses_only_its_own_communicators() {
    let mut replay = Replay::new();
    let flooders: Vec<_> = (200..220).map(|pid| start_as(&mut replay, pid, 1001)).collect();
    let job = start_as(&mut replay, 100, 1000);
    for id in flooders.iter().chain([&job]) {
        (1..=256).for_each(|number| replay.all_reduce(*id, numbered(number), 1));
    }
    let own = replay.communicators(job);
    assert!(own.len() == 256 && own.iter().all(|one| one.is_fully_counted));
    let ranks = replay.engine.snapshot().ranks;
    let kept: usize = ranks.iter().map(|rank| rank.communicators.len()).sum();
    assert!((3500..=4096).contains(&kept), "{kept}");
    assert_eq!(losses(&replay), (21 * 256 - kept) as u64);

    let cut = ranks.iter().find(|rank| rank.communicators.len() < 256).unwrap();
    let cut = process(cut.id.pid, 5);
    replay.exit(job);
    replay.pass_seconds(4);
    replay.all_reduce(cut, numbered(256), 1);
    assert!(!replay.communicators(cut).last().unwrap().is_fully_counted);
}

#[test]
fn a_storm_of_short_ranks_does_not_push_out_another_users_dead_rank() {
    let mut replay = Replay::new();
    let mut run = |pid, uid| {
        let id = start_as(&mut replay, pid, uid);
        replay.all_reduce(id, numbered(1), 1);
        replay.exit(id);
        replay.pass(Duration::from_millis(100));
    };
    run(100, 1000);
    (200..1000).for_each(|pid| run(pid, 1001));
    replay.pass_seconds(4);
    let ranks = replay.engine.snapshot().ranks;
    assert_eq!((ranks.len(), ranks[0].id.pid, ranks[511].id.pid), (512, 100, 999));
    assert_eq!(losses(&replay), 801 - 512);
}
