//! Jobs on one GPU.

use super::*;

/// Runs two jobs on the first GPU for 100 s, and returns their records and the GPU's energy.
fn share(mut host: Host, ratios: [f64; 2]) -> ([JobRecord; 2], f64) {
    let before = host.joules[0];
    let pids = ["1", "2"].map(|job| host.start(slurm(job), 0));
    pids.into_iter().zip(ratios).for_each(|(pid, ratio)| host.work(pid, ratio));
    host.run(100.0);
    let joules = host.joules[0] - before;
    pids.into_iter().for_each(|pid| host.exit(pid, 0));
    host.run(16.0);
    let mut records: [JobRecord; 2] = host.records().try_into().unwrap();
    records.sort_by_key(|record| record.key.clone());
    (records, joules)
}

#[test]
fn shares_follow_use_and_add_up_to_the_gpus_time_and_energy() {
    // Under MPS, NVML has no figure for each process, and launches stand in.
    for has_process_utilization in [true, false] {
        let ([first, second], joules) =
            share(Host { has_process_utilization, ..Host::new() }, [0.6, 0.2]);
        assert!(first.is_estimate() && second.is_estimate());
        assert_near(first.held_gpu_seconds() + second.held_gpu_seconds(), 100.0, 1e-3);
        assert_near(first.held_gpu_seconds(), 70.0, 0.5);
        assert_near(first.busy_gpu_seconds(), 60.0, 0.5);
        assert_near(second.busy_gpu_seconds(), 20.0, 0.5);
        assert_near(first.energy_joules(), 0.75 * joules, 0.01 * joules);
        assert_near(second.energy_joules(), 0.25 * joules, 0.01 * joules);
        assert_eq!(first.gpus[0].sm_active_seconds, None);
    }
}

#[test]
fn an_idle_neighbour_gets_none_of_the_busy_time() {
    let ([_, idle], _) = share(Host::new(), [0.9, 0.0]);
    assert_eq!(idle.busy_gpu_seconds(), Some(0.0));
    assert_near(idle.held_gpu_seconds(), 5.0, 0.2);
}

#[test]
fn jobs_that_follow_each_other_on_a_gpu_are_no_estimates() {
    let mut host = Host::new();
    for job in ["1", "2"] {
        host.allocate(job, &[0]);
        let pid = host.start(slurm(job), 0);
        host.work(pid, 1.0);
        host.run(31.3);
        host.exit(pid, 0);
        host.other_jobs.clear();
    }
    host.run(16.0);
    for record in <[_; 2]>::try_from(host.records()).unwrap() {
        assert_near(record.held_gpu_seconds(), 31.3, 1e-3);
        assert_near(record.energy_joules(), 31.3 * BUSY_WATTS, 200.0);
        assert!(!record.is_estimate());
    }
}

#[test]
fn a_mig_instance_is_its_fraction_of_the_gpu() {
    let mut host = Host { instances: 4, ..Host::new() };
    for instance in 0..4 {
        host.start_with(0, |worker| worker.instance = Some(instance));
    }
    host.run(100.0);
    for record in <[_; 4]>::try_from(host.records()).unwrap() {
        assert_near(record.held_gpu_seconds(), 25.0, 0.3);
        assert!(record.is_estimate());
    }
}

#[test]
fn a_storm_of_short_jobs_beside_a_long_one_stays_within_the_gpu_and_each_has_a_record() {
    let mut host = Host::new();
    let before = host.joules[0];
    let long = host.start(slurm("1"), 0);
    host.work(long, 0.5);
    for _ in 0..100 {
        let pids = [(); 5].map(|()| host.start(Workload::default(), 0));
        pids.into_iter().for_each(|pid| host.work(pid, 0.1));
        host.run(0.2);
        pids.into_iter().for_each(|pid| host.exit(pid, 0));
    }
    host.exit(long, 0);
    host.run(16.0);
    let records = host.records();
    assert_eq!(records.iter().filter(|record| record.is_final).count(), 501);
    assert_eq!(records.iter().filter_map(|record| record.launches).sum::<u64>(), 2000);
    assert_near(records.iter().map(JobRecord::held_gpu_seconds).sum::<f64>(), 20.0, 1e-3);
    let joules: f64 = records.iter().filter_map(JobRecord::energy_joules).sum();
    assert!((0.95 * 20.0 * BUSY_WATTS..=host.joules[0] - before).contains(&joules), "{joules}");
}
