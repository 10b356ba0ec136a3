//! What one job is, and who it runs for.

use warpwatch_model::jobs::JobKind;
use warpwatch_model::workload::WorkloadInstance;

use super::*;

#[test]
fn a_job_has_its_owner_and_its_sums_and_the_counters_have_the_same() {
    let mut host = Host::new();
    host.allocate("77", &[0]);
    let pid = host.start(slurm("77"), 0);
    host.work(pid, 0.5);
    host.call(pid, "cuMemAlloc_v2", &[0xa000, 3 << 30], 0);
    host.run(100.0);
    let running = host.only_record();
    assert_eq!((running.end_timestamp_seconds, running.ending), (None, None));
    host.exit(pid, 0);
    host.other_jobs.clear();
    let record = host.final_record();

    assert_eq!((record.key.kind, &record.workload), (JobKind::Batch, &slurm("77")));
    let JobOwner { user, account, partition, .. } = record.owner.clone();
    assert_eq!([user, account, partition].map(Option::unwrap), ["user-a", "physics", "gpu"]);
    assert_eq!((record.launches, record.processes, record.observed_ratio()), (Some(5000), 1, 1.0));
    assert_near(record.duration_seconds(), 100.0, 1e-3);
    assert_near(record.held_gpu_seconds(), 100.0, 1e-3);
    assert_near(record.busy_gpu_seconds(), 50.0, 0.1);
    assert_near(record.energy_joules(), 40_000.0, 100.0);
    let [gpu] = &record.gpus[..] else { panic!("{record:?}") };
    assert!(gpu.is_assigned && !gpu.is_estimate);
    assert_eq!((gpu.peak_memory_bytes, gpu.tensor_active_seconds), (Some(3 << 30), None));
    assert_near(gpu.sm_active_seconds.unwrap() / gpu.activity_seconds, 0.25, 1e-6);

    let page = host.replay.page();
    let counter = |name| page.sum(&format!("gpu_workload_{name}_total slurm_job=77 uuid=GPU-a"));
    assert_near(counter("held_seconds"), record.held_gpu_seconds(), 1e-6);
    assert_near(counter("busy_seconds"), record.busy_gpu_seconds().unwrap(), 1e-6);
    assert_near(counter("energy_joules"), record.energy_joules().unwrap(), 1e-6);
    assert_eq!(
        page.sum("gpu_workload_info slurm_job=77 user=user-a account=physics partition=gpu"),
        Some(1.0)
    );
}

#[test]
fn a_job_between_two_polls_has_its_time_and_an_estimate_of_energy_and_no_busy_time() {
    let mut host = Host::new();
    host.run(1.0);
    let pid = host.start(Workload::default(), 0);
    host.work(pid, 1.0);
    host.run(0.3);
    host.exit(pid, 0);
    let at_once = host.only_record();
    assert_eq!(at_once.ending.unwrap().kind, EndingKind::Completed);
    let record = host.final_record();
    assert_near(record.held_gpu_seconds(), 0.3, 1e-3);
    assert_near(record.energy_joules(), 0.3 * BUSY_WATTS, 1.0);
    assert_eq!(
        (record.launches, record.busy_gpu_seconds(), record.is_estimate()),
        (Some(30), None, true)
    );
}

#[test]
fn a_job_gets_a_poll_at_its_start_and_one_at_its_end_and_no_more() {
    let mut host = Host::new();
    host.run(0.5);
    let polls = host.polls;
    let pid = host.start(Workload::default(), 0);
    host.work(pid, 1.0);
    host.run(3.0);
    host.exit(pid, 0);
    host.run(1.4);
    let record = host.only_record();
    assert_eq!(host.polls - polls, 2);
    assert_near(record.busy_gpu_seconds(), 3.0, 1e-3);
    assert_near(record.energy_joules(), 3.0 * BUSY_WATTS, 100.0);
}

#[test]
fn a_script_is_one_job_across_its_programs_and_a_reused_group_number_is_another() {
    let mut host = Host::new();
    let in_group = |worker: &mut Worker| worker.info.process_group = Some(500);
    let key = JobKey::of(&Workload::default(), &Default::default(), 500);
    host.allocate("", &[]);
    host.other_jobs[0].key = key;
    for _ in 0..2 {
        let pid = host.start_with(0, in_group);
        host.work(pid, 1.0);
        host.run(2.0);
        host.exit(pid, 0);
        host.run(60.0);
    }
    let script = host.only_record();
    assert_eq!((script.processes, script.launches, script.is_final), (2, Some(400), false));
    assert_near(script.held_gpu_seconds(), 4.0, 1e-3);

    host.next_pid = 499;
    host.start(Workload::default(), 0);
    host.run(2.0);
    let [script, other] = host.records().try_into().unwrap();
    assert_eq!((script.processes, script.is_final, other.pids), (2, true, vec![500]));
}

#[test]
fn a_pod_is_one_job_with_all_its_containers_and_one_that_is_made_again_is_another() {
    let mut host = Host::new();
    for uid in ["first", "second"] {
        let pids = [("main", 0), ("side", 1)].map(|(container, gpu)| {
            host.start_with(gpu, |worker| {
                worker.info.workload = Arc::new(pod("web-0", container));
                let pod_uid = Some(uid.to_owned());
                worker.info.instance = Arc::new(WorkloadInstance { pod_uid, ..Default::default() });
            })
        });
        host.run(10.0);
        pids.into_iter().for_each(|pid| host.exit(pid, 0));
    }
    let records = host.records();
    assert_eq!(records.len(), 2);
    for record in records {
        assert_eq!(record.workload, Workload { container: None, ..pod("web-0", "") });
        assert_near(record.held_gpu_seconds(), 20.0, 1e-3);
    }
    let held = "gpu_workload_held_seconds_total container=side uuid=GPU-b";
    assert_near(host.replay.page().sum(held), 20.0, 1e-3);
}

#[test]
fn assigned_gpus_that_nothing_uses_count_too() {
    let mut host = Host::new();
    host.run(1.0);
    host.allocate("5", &[0]);
    host.assign(&[(&pod("idle", "main"), "GPU-b::1"), (&pod("idle", "main"), "GPU-b::2")]);
    host.run(60.0);
    host.other_jobs.clear();
    host.assign(&[]);
    host.run(16.0);
    let records = host.records();
    assert_eq!(records.len(), 2);
    for record in records {
        assert!(record.is_final);
        // A scan or a round sees each end within its interval.
        assert_near(record.gpus[0].time_use_seconds.never_used, 60.0, 1.1);
        assert_near(record.energy_joules(), 60.0 * IDLE_WATTS, 600.0);
        assert_eq!((record.busy_gpu_seconds(), record.launches), (Some(0.0), None));
        assert_eq!(record.ending.unwrap().kind, EndingKind::Released);
    }
    assert_eq!(host.replay.page().sum("gpu_workload_kernel_launches_total"), None);
}

#[test]
fn gpus_that_the_kubelet_does_not_name_are_not_counted_beside_those_in_use() {
    let mut host = Host::new();
    let workload = pod("claims", "main");
    host.assign(&[(&workload, "claim-1"), (&workload, "claim-2")]);
    host.start(workload, 0);
    host.run(100.0);
    let record = host.only_record();
    assert_near(record.held_gpu_seconds(), 200.0, 1.5);
    assert!(record.is_estimate());
}

#[test]
fn a_process_without_probes_is_counted_from_the_gpus_lists() {
    let mut host = Host::new();
    let pid = host.start_with(0, |worker| worker.is_traced = false);
    host.work(pid, 0.8);
    host.run(50.0);
    host.exit(pid, 0);
    let record = host.final_record();
    assert_near(record.held_gpu_seconds(), 50.0, 0.3);
    assert_near(record.gpus[0].time_use_seconds.working, 50.0, 0.3);
    assert_eq!((record.launches, record.ending.unwrap().kind), (None, EndingKind::Unknown));
}

#[test]
fn a_launcher_that_only_asks_for_the_gpus_is_no_job() {
    let mut host = Host::new();
    let id = process(7, 1005);
    host.replay.start(id, "torchrun", None);
    host.replay.succeed(id, "cuDeviceGetUuid_v2", 0, &[0]);
    host.run(10.0);
    assert_eq!(host.records(), []);
}

#[test]
fn a_process_that_lets_go_of_its_gpu_stops_paying() {
    let mut host = Host::new();
    let pid = host.start(Workload::default(), 0);
    host.run(11.0);
    host.call(pid, "cuDevicePrimaryCtxRelease_v2", &[0], 0);
    host.workers.get_mut(&pid).unwrap().has_context = false;
    host.run(100.0);
    assert_near(host.only_record().held_gpu_seconds(), 11.5, 0.7);
}

#[test]
fn a_script_pays_from_its_context_and_is_busy_from_its_first_kernel() {
    let mut host = Host::new();
    let pid = host.start_with(1, |worker| worker.has_context = false);
    host.run(61.0);
    host.call(pid, "cuDevicePrimaryCtxRetain", &[0xc0, 0], 0);
    // NVML lists it a moment later.
    host.run(1.5);
    host.workers.get_mut(&pid).unwrap().has_context = true;
    host.run(9.0);
    host.work(pid, 0.9);
    host.run(4.0);
    host.exit(pid, 0);
    let record = host.final_record();
    assert_eq!(record.gpus.len(), 1);
    assert_near(record.duration_seconds(), 75.5, 1e-3);
    assert_near(record.held_gpu_seconds(), 14.5, 1e-3);
    assert_near(record.busy_gpu_seconds(), 3.6, 0.9);
}

#[test]
fn users_of_one_unit_have_a_record_each() {
    let mut host = Host::new();
    for (uid, seconds) in [(1000, 1.0), (1001, 6.0), (1000, 1.0)] {
        let pid = host.start_with(0, |worker| {
            let unit = Some("cron.service".to_owned());
            worker.info.workload = Arc::new(Workload { unit, ..Workload::default() });
            worker.info.uid = Some(uid);
        });
        host.run(seconds);
        host.exit(pid, 0);
    }
    host.run(16.0);
    let [first, second] = host.records().try_into().unwrap();
    assert!(first.is_final && second.is_final);
    assert_near(first.held_gpu_seconds(), 2.0, 1e-3);
    assert_near(second.held_gpu_seconds(), 6.0, 1e-3);
    assert_eq!([first, second].map(|record| record.owner.user.unwrap()), ["user-a", "1001"]);
}

#[test]
fn a_process_that_moves_to_another_gpu_stops_paying_for_the_first() {
    let mut host = Host::new();
    let pid = host.start(Workload::default(), 1);
    host.run(11.0);
    host.call(pid, "cuDevicePrimaryCtxRelease_v2", &[0], 0);
    host.workers.get_mut(&pid).unwrap().gpu = 0;
    host.call(pid, "cuDevicePrimaryCtxRetain", &[0xc1, 1], 0);
    host.run(100.0);
    let [second, first] = host.only_record().gpus.try_into().unwrap();
    assert_near(first.held_seconds, 11.5, 0.7);
    assert_near(second.held_seconds, 100.0, 0.2);
}
