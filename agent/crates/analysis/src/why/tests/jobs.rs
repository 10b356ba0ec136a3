//! Which processes are one job, how they are numbered, and how answers are merged and shown.

use super::*;

#[test]
fn ranks_without_python_that_spin_in_the_same_driver_call_are_one_group() {
    let fleet = Fleet::hung(1, 3).each(|rank, process| {
        let frames = [
            (format!("spin_{rank}"), "libcuda.so.1"),
            ("cuCtxSynchronize".into(), "libcuda.so.1"),
            ("main".into(), "job"),
        ];
        let native = frames.map(|(function, module)| NativeFrame {
            function: Some(function),
            module: module.into(),
        });
        let main = ThreadStack { native: native.into(), ..ThreadStack::default() };
        process.stack = Some(ProcessStack { threads: vec![main], ..ProcessStack::default() });
    });
    fleet.expect(
        GpuOrNetwork,
        &[],
        "3 ranks here: ranks 0-2 on node-1\n    cuCtxSynchronize (libcuda",
    );
}

#[test]
fn one_rank_for_each_pod_is_one_job_whichever_pod_is_selected() {
    let fleet = Fleet::hung(4, 1).each(in_pods).with(3, OffGpu, 1);
    let gathered = GatheredReports { hosts: fleet.hosts, unanswered: Vec::new() };
    let explanation =
        explain(gathered, |_, process| process.workload.pod.as_deref() == Some("worker-0"));
    assert_eq!((explanation.jobs.len(), ranks(&explanation.waited_for)), (1, vec![3]));
    assert_eq!(explanation.jobs[0].title, "team/worker-0 and 3 more");
}

#[test]
fn another_tenant_with_the_same_communicator_id_is_another_job() {
    let mut fleet = Fleet::hung(2, 2).with(1, OffGpu, 1);
    let other = Fleet::hung(2, 2).each(in_pods).each(|_, process| {
        process.pid += 10;
        process.activity = Working;
        process.communicators[0].collectives = 20;
    });
    for (host, other) in fleet.hosts.iter_mut().zip(other.hosts) {
        host.processes.extend(other.processes);
    }
    let hosts = fleet.hosts.clone();
    let explanation = fleet.expect(WaitedFor, &[1], "No rank hangs");
    assert_eq!(explanation.waited_for[0].pid, 1001);

    let gathered = GatheredReports { hosts, unanswered: Vec::new() };
    let selected = explain(gathered, |_, process| process.workload.pod.is_some());
    assert_eq!(selected.verdict, Running);
    assert!(!serde_json::to_string(&selected).unwrap().contains("slurm_job"));
}

#[test]
fn two_claims_to_one_rank_name_nobody() {
    let mut fleet = Fleet::hung(1, 4).with(3, OffGpu, 5);
    fleet.rank(3).communicators[0].identity.as_mut().unwrap().rank = 0;
    fleet.expect(CannotTell, &[], "claim the same rank");
}

#[test]
fn a_job_that_was_killed_in_a_hang_is_explained_as_it_was() {
    let kill = |_, process: &mut ProcessReport| {
        process.activity_before_exit = Some(std::mem::replace(&mut process.activity, Exited));
    };
    Fleet::hung(2, 2).with(1, OffGpu, 3).each(kill).expect(WaitedFor, &[1], "before it ended");
    let idle = Fleet::hung(2, 2).each(|_, process| process.activity = OffGpu);
    idle.each(kill).expect(NoJob, &[], "");
    Fleet::hung(2, 2).each(|_, process| process.activity = Exited).expect(NoJob, &[], "");
}

#[test]
fn an_answer_from_before_the_hang_accuses_nobody() {
    let mut fleet = Fleet::hung(2, 2).with(2, Working, 40).with(3, Working, 40);
    fleet.hosts[1].timestamp_seconds -= 60.0;
    fleet.expect(CannotTell, &[], "from before the others stopped");
    let mut resting = Fleet::hung(2, 2).with(2, OffGpu, 40).with(3, OffGpu, 40);
    resting.hosts[1].timestamp_seconds -= 60.0;
    resting.expect(CannotTell, &[], "from before the others stopped");
}

#[test]
fn a_second_run_in_the_same_batch_job_is_judged_apart() {
    let with_second_run = |first: Fleet| {
        let mut fleet = first.each(with_launcher);
        let second = Fleet::hung(1, 4).each(with_launcher).each(|_, process| {
            (process.pid, process.activity) = (process.pid + 10, Working);
            process.launcher.run = Some("second".into());
            process.communicators[0].identity.as_mut().unwrap().id = "second".into();
        });
        fleet.hosts[0].processes.extend(second.hosts[0].processes.clone());
        fleet
    };
    assert_eq!(with_second_run(Fleet::hung(1, 4)).expect(GpuOrNetwork, &[], "").jobs.len(), 2);
    let ended = Fleet::hung(1, 4).with(2, OffGpu, 1).each(|_, process| {
        process.activity_before_exit = Some(std::mem::replace(&mut process.activity, Exited));
    });
    assert!(with_second_run(ended).expect(Running, &[], "before it ended").waiting.is_empty());
}

#[test]
fn a_side_process_is_never_named() {
    let mut fleet = Fleet::hung(1, 4).with(3, OffGpu, 0);
    fleet.rank(3).communicators.clear();
    let three = |_, process: &mut ProcessReport| {
        process.communicators.iter_mut().for_each(|calls| calls.identity.as_mut().unwrap().size = 3)
    };
    fleet.each(three).expect(GpuOrNetwork, &[], "all 3 ranks were seen");
}

#[test]
fn ranks_are_numbered_by_a_communicator_of_the_whole_job_or_else_by_the_launcher() {
    let spawned = |_, process: &mut ProcessReport| process.launcher.rank = Some(0);
    Fleet::hung(1, 4).each(spawned).with(3, OffGpu, 1).expect(WaitedFor, &[3], "");
    let second_half = |rank, process: &mut ProcessReport| {
        (process.launcher.rank, process.launcher.world_size) = (Some(rank as u32 + 4), Some(8));
    };
    Fleet::hung(1, 4).each(second_half).with(3, OffGpu, 1).expect(WaitedFor, &[7], "ranks 0-3 of");
}

#[test]
fn an_agent_that_answers_twice_counts_once_and_keeps_its_stacks() {
    let mut fleet = Fleet::hung(1, 2).with(1, OffGpu, 1);
    let later = HostReport { timestamp_seconds: 1001.0, ..fleet.hosts[0].clone() };
    fleet.rank(1).stack = stack(&[("save", "a.py", 3)]);
    fleet.hosts.push(later);
    assert_eq!(fleet.expect(WaitedFor, &[1], "is in save (a.py:3)").sources.hosts.len(), 1);
}

#[test]
fn hostile_numbers_and_text_are_harmless() {
    let mut fleet = Fleet::hung(1, 2).with(1, OffGpu, 1).each(|rank, process| {
        let identity = process.communicators[0].identity.as_mut().unwrap();
        (identity.rank, identity.size) = (u32::MAX - 1 - rank as u32, u32::MAX);
        process.communicators[0].collectives = u64::MAX - rank as u64;
    });
    fleet.hosts[0].hostname = "a\x1b[2J\n".into();
    fleet.expect(WaitedFor, &[u32::MAX - 2], r"on a\x1b[2J\x0a, which");
}
