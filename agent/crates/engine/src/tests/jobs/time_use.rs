//! Where a job's hours went.

use warpwatch_model::jobs::GpuTimeUse;
use warpwatch_model::steps::StepTotals;

use super::*;

fn time_use(host: &mut Host) -> GpuTimeUse {
    host.final_record().gpus[0].time_use_seconds
}

#[test]
fn each_phase_of_a_job_has_its_time() {
    let mut host = Host::new();
    let pid = host.start(slurm("1"), 0);
    for (busy_ratio, seconds) in [(0.0, 12.3), (1.0, 40.0), (0.0, 21.5), (1.0, 20.0), (0.0, 7.7)] {
        host.work(pid, busy_ratio);
        host.run(seconds);
    }
    let running = host.only_record().gpus[0].time_use_seconds;
    assert_near(running.idle, 21.5 + 7.7, 0.3);
    host.exit(pid, 0);
    let ended = time_use(&mut host);
    assert_near(ended.before_first_kernel, 12.3, 0.15);
    assert_near(ended.working, 60.0, 0.3);
    assert_near(ended.idle, 21.5, 0.15);
    assert_near(ended.after_last_kernel, 7.7, 0.15);
}

#[test]
fn a_long_kernel_is_work_and_a_hang_is_not() {
    for (seconds, stuck, ending) in
        [(8.0, 0.0, EndingKind::Killed), (120.0, 120.0, EndingKind::Hang)]
    {
        let mut host = Host::new();
        let pid = host.start(slurm("1"), 0);
        host.work(pid, 1.0);
        host.run(22.2);
        host.workers.get_mut(&pid).unwrap().launches_each_step = 0;
        host.run(seconds);
        host.exit(pid, 9);
        let record = host.final_record();
        let time_use = record.gpus[0].time_use_seconds;
        assert_near(time_use.stuck, stuck, 0.2);
        assert_near(time_use.working, 22.2 + seconds - stuck, 0.3);
        assert_eq!(record.ending.unwrap().kind, ending);
    }
}

#[test]
fn ranks_share_their_steps_and_a_later_run_adds_to_them() {
    let mut host = Host::new();
    host.allocate("1", &[]);
    for _ in 0..2 {
        let ranks = [0, 1].map(|gpu| host.start(slurm("1"), gpu));
        ranks.into_iter().for_each(|pid| host.work(pid, 1.0));
        for steps in 1..=200 {
            for pid in ranks {
                let process =
                    host.replay.engine.tracker.table.get_mut(host.workers[&pid].id).unwrap();
                let data_wait = Duration::from_millis(40 * steps);
                let totals = StepTotals { steps, data_wait, ..StepTotals::default() };
                process.activity.progress.history.steps = Some(totals);
            }
            host.run(0.1);
        }
        ranks.into_iter().for_each(|pid| host.exit(pid, 0));
    }
    host.other_jobs.clear();
    let record = host.final_record();
    assert_eq!(record.steps.unwrap().count, 400);
    assert_near(record.steps.unwrap().data_wait_seconds, 16.0, 1e-6);
    assert_near(record.gpus[1].time_use_seconds.waiting_for_data, 16.0, 1.0);
}

#[test]
fn a_job_that_uses_one_of_its_two_gpus_has_never_used_the_other() {
    let mut host = Host::new();
    host.allocate("1", &[0, 1]);
    host.run(7.0);
    let pid = host.start(slurm("1"), 1);
    host.work(pid, 1.0);
    host.run(30.0);
    host.exit(pid, 0);
    host.other_jobs.clear();
    let [unused, used] = host.final_record().gpus.try_into().unwrap();
    assert_near(unused.time_use_seconds.never_used, 37.0, 1e-3);
    assert_near(used.time_use_seconds.before_first_kernel, 7.0, 0.1);
    assert_near(used.time_use_seconds.working, 30.0, 0.2);
}

#[test]
fn a_process_on_one_of_two_gpus_that_cannot_be_told_makes_neither_used_nor_unused() {
    let mut host = Host::new();
    host.has_nvml = false;
    host.allocate("1", &[0, 1]);
    let pid = host.start(slurm("1"), 1);
    host.work(pid, 1.0);
    host.run(30.0);
    host.exit(pid, 0);
    host.other_jobs.clear();
    for gpu in <[_; 2]>::try_from(host.final_record().gpus).unwrap() {
        assert_near(gpu.time_use_seconds.unknown, 30.0, 3.0);
        assert_eq!(gpu.busy_seconds, None);
    }
}
