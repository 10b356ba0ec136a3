//! Why a job ended.

use warpwatch_model::device::{Xid, XidSource};
use warpwatch_model::jobs::JobEnding;

use super::*;

fn ending_after(last_act: impl FnOnce(&mut Host, u32), wait_status: u32) -> JobEnding {
    let mut host = Host::new();
    let pid = host.start(slurm("1"), 0);
    host.work(pid, 1.0);
    host.run(6.0);
    host.work(pid, 0.0);
    last_act(&mut host, pid);
    host.exit(pid, wait_status);
    host.final_record().ending.unwrap()
}

#[test]
fn an_ending_has_the_exit_and_the_failure_before_it() {
    let failed = ending_after(|_, _| {}, 3 << 8);
    assert_eq!((failed.kind, failed.exit_code), (EndingKind::Failed, Some(3)));
    assert_eq!(ending_after(|_, _| {}, 11).evidence, ["process 101 (python) was ended by SIGSEGV"]);

    let no_room = |host: &mut Host, pid| host.call(pid, "cuMemAlloc_v2", &[0, 8 << 30], 2);
    let out_of_memory = ending_after(no_room, 1 << 8);
    assert_eq!(out_of_memory.kind, EndingKind::OutOfMemory);
    assert!(out_of_memory.evidence[1].contains("8 GiB"), "{out_of_memory:?}");

    let fatal = ending_after(|host, pid| host.call(pid, "cuStreamSynchronize", &[], 700), 6);
    assert_eq!((fatal.kind, fatal.signal), (EndingKind::FatalError, Some(6)));
}

#[test]
fn a_job_that_got_over_a_failed_allocation_has_completed() {
    let recover = |host: &mut Host, pid| {
        host.call(pid, "cuMemAlloc_v2", &[0, 8 << 30], 2);
        host.work(pid, 1.0);
        host.run(1.0);
    };
    assert_eq!(ending_after(recover, 0).kind, EndingKind::Completed);
}

#[test]
fn a_fault_is_the_cause_only_of_a_failure_soon_after_it_on_the_jobs_own_gpu() {
    let ending = |gpu: usize, seconds_before, wait_status| {
        let fault = |host: &mut Host, _| {
            let (uuid, at) = (Some(GPUS[gpu].to_owned()), host.replay.now);
            let xid = Xid { code: 79, uuid, pci_address: None, at, source: XidSource::Nvml };
            host.replay.engine.apply(Input::Xids(vec![xid]));
            host.run(seconds_before);
        };
        ending_after(fault, wait_status)
    };
    let hit = ending(0, 0.0, 6);
    assert_eq!(hit.kind, EndingKind::GpuFault);
    assert!(hit.evidence[1].contains("Xid 79"), "{hit:?}");
    let kinds =
        [ending(1, 0.0, 6), ending(0, 300.0, 6), ending(0, 0.0, 0)].map(|ending| ending.kind);
    assert_eq!(kinds, [EndingKind::Killed, EndingKind::Killed, EndingKind::Completed]);
}

#[test]
fn the_first_rank_to_fail_is_named_unless_a_later_attempt_succeeds() {
    let mut host = Host::new();
    host.allocate("1", &[]);
    let ranks = [0, 1].map(|gpu| host.start(slurm("1"), gpu));
    host.run(5.0);
    host.exit(ranks[1], 11);
    host.run(300.0);
    host.exit(ranks[0], 1 << 8);
    let ending = host.only_record().ending.unwrap();
    assert_eq!((ending.pid, ending.signal), (Some(ranks[1]), Some(11)));

    host.run(5.0);
    let again = host.start(slurm("1"), 0);
    host.run(5.0);
    host.exit(again, 0);
    assert_eq!(host.only_record().ending.unwrap().kind, EndingKind::Completed);
}
