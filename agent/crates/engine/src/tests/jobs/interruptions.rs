//! A job's record across a restart of the agent, a pause and an outage.

use super::*;

impl Host {
    /// Lets time pass in which no call and no poll reaches the agent.
    fn pass_unseen(&mut self, seconds: u64) {
        self.replay.now += Duration::from_secs(seconds);
        self.steps = 0;
    }

    fn start_agent(&mut self) {
        let now = self.replay.now;
        self.replay = Replay::of(engine_with(ROOMY, now), now);
        self.replay.engine.tracker.table.tracing_since_ns = now.as_nanos() as u64;
    }

    fn open_history(&mut self) {
        let open = self.history.values().filter(|record| !record.is_final).cloned();
        self.replay.engine.apply(Input::OpenJobs(open.collect()));
    }

    fn restart_after(&mut self, seconds: u64) {
        self.pass_unseen(seconds);
        self.start_agent();
        self.open_history();
    }
}

fn with_busy_job(seconds: f64) -> (Host, u32) {
    let mut host = Host::new();
    let pid = host.start(slurm("1"), 0);
    host.work(pid, 1.0);
    host.run(seconds);
    (host, pid)
}

#[test]
fn crashes_lose_a_few_seconds_each_and_every_second_is_held_or_marked() {
    let (mut host, pid) = with_busy_job(20.0);
    for crash in 0..20 {
        host.restart_after(3);
        host.run(10.0 + 0.3 * f64::from(crash));
    }
    let watched = 20.0 + 20.0 * 10.0 + 0.3 * 190.0;
    assert!(host.replay.page().sum("gpu_workload_held_seconds_total") < Some(17.0));
    host.exit(pid, 0);
    let record = host.final_record();
    assert!(
        (watched - 20.0 * 5.0..=watched + 0.3).contains(&record.held_gpu_seconds()),
        "{record:?}"
    );
    assert_near(
        record.held_gpu_seconds() + record.unobserved_seconds,
        record.duration_seconds(),
        1e-3,
    );
    assert_near(record.launches.unwrap() as f64 / 100.0, record.held_gpu_seconds(), 2.1);
    assert_near(record.energy_joules().unwrap() / record.held_gpu_seconds(), BUSY_WATTS, 15.0);
    assert_eq!((record.processes, record.gaps.len()), (1, 8));
    assert_eq!(record.gpus[0].time_use_seconds.before_first_kernel, 0.0);
    assert_eq!(record.ending.unwrap().kind, EndingKind::Completed);
}

#[test]
fn a_pause_is_a_gap() {
    let (mut host, _) = with_busy_job(20.0);
    host.replay.engine.apply(Input::ProbesUnloaded);
    host.replay.read(Source::NVML, Vec::new());
    host.replay.pass_seconds(900);
    assert_eq!(host.only_record().end_timestamp_seconds, None);
    host.steps = 0;
    host.run(20.0);
    let record = host.only_record();
    assert_eq!((record.launches, record.processes, record.gaps.len()), (Some(4000), 1, 1));
    assert_near(record.unobserved_seconds, 900.0, 0.1);
    assert_near(record.held_gpu_seconds(), 40.0, 0.1);
}

#[test]
fn a_job_that_ended_unseen_ends_where_it_was_last_seen_for_no_known_reason() {
    let (mut host, pid) = with_busy_job(20.0);
    host.records();
    host.workers.remove(&pid);
    host.restart_after(3600);
    let record = host.final_record();
    assert_near(record.duration_seconds(), 20.0, 1e-3);
    assert_eq!(record.ending.unwrap().kind, EndingKind::Unknown);
}

#[test]
fn a_job_with_an_old_jobs_key_gets_its_own_record() {
    let (mut host, pid) = with_busy_job(20.0);
    host.workers.remove(&pid);
    host.restart_after(86_400);
    host.run(0.2);
    host.start(slurm("1"), 0);
    host.run(10.0);
    let [old, new] = host.records().try_into().unwrap();
    assert_eq!((old.is_final, new.is_final, new.observed_ratio()), (true, false, 1.0));
}

#[test]
fn a_job_that_is_older_than_the_agent_says_so() {
    let (mut host, _) = with_busy_job(30.0);
    host.history.clear();
    host.restart_after(0);
    host.run(10.0);
    assert_near(host.only_record().observed_ratio(), 0.25, 0.01);
}

#[test]
fn the_time_that_another_agent_has_recorded_is_not_counted_again() {
    let (mut first, _) = with_busy_job(60.0);
    first.records();
    let (mut second, _) = with_busy_job(60.0);
    second.history = first.history;
    // Two real agents never begin in the same nanosecond.
    second.history = second
        .history
        .into_values()
        .map(|record| ("x".to_owned(), JobRecord { id: "x".into(), ..record }))
        .collect();
    second.open_history();
    second.run(10.0);
    let record = second.only_record();
    assert_near(record.held_gpu_seconds(), 70.0, 1.0);
    assert_near(record.launches.unwrap() as f64, 7000.0, 100.0);
}

#[test]
fn a_pod_keeps_its_gpu_while_the_kubelet_is_down() {
    let mut host = Host::new();
    let workload = pod("idle", "main");
    host.allocate("", &[]);
    host.other_jobs[0].key = JobKey::of(&workload, &Default::default(), 0);
    host.assign(&[(&workload, "GPU-a")]);
    host.run(10.0);
    host.replay.engine.apply(Input::Assignments(Vec::new()));
    host.replay
        .engine
        .apply(Input::SourceStatus(Source::POD_RESOURCES, SourceStatus::failed("down", "")));
    host.run(50.0);
    host.other_jobs.clear();
    assert_near(host.final_record().held_gpu_seconds(), 62.0, 4.0);
}
