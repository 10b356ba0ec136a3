//! The values in the dashboard's rows of findings, steps and accounting, on a real Prometheus.
//! `cargo xtask test --deploy` checks that every panel has data.

use std::ops::Range;
use std::process::Command;

use anyhow::{Context as _, Result};
use sim::{Caller, Cgroups, Prometheus};

use crate::prometheus::scraping;
use crate::rig::{FAST, Rig, isolated, read_json};

const BY_WORKLOAD: &str = "GPU-hours and energy, by workload";
const BY_USER: &str = "GPU-hours and energy, by user";

/// A panel's queries, with the variables that Grafana fills in when every filter is set to All.
fn queries_of<const COUNT: usize>(title: &str) -> Result<[String; COUNT]> {
    let dashboard = read_json(&sim::repository().join("deploy/grafana/dashboard.json"))?;
    let panel = dashboard["panels"].as_array().unwrap().iter().find(|one| one["title"] == title);
    let targets =
        panel.with_context(|| format!("no panel is named {title}"))?["targets"].as_array();
    let queries = targets.unwrap().iter().map(|target| {
        let query = target["expr"].as_str().unwrap();
        let query = query.replace("$__rate_interval", "5s").replace("$__range", "1h");
        let filters = ["$instance", "$namespace", "$pod", "$slurm_job", "$unit"];
        filters.iter().fold(query, |query, name| query.replace(name, ".*"))
    });
    Ok(queries.collect::<Vec<_>>().try_into().unwrap())
}

/// Waits until the answer has exactly these series. Each is given by a part of its labels, and by
/// the range that its value lies in.
fn await_series(server: &Prometheus, query: &str, expected: &[(&str, Range<f64>)]) -> Result<()> {
    server.await_answer(query, |answer| {
        let series: Vec<_> = answer.lines().filter_map(|line| line.split_once(" => ")).collect();
        let is_there = |(part, range): &(&str, Range<f64>)| {
            series.iter().any(|(labels, value)| {
                labels.contains(part) && value.parse().is_ok_and(|value| range.contains(&value))
            })
        };
        series.len() == expected.len() && expected.iter().all(is_there)
    })
}

/// Waits for a panel that shows one number. `None` stands for unknown.
fn await_number(server: &Prometheus, title: &str, expected: Option<u32>) -> Result<()> {
    let [query] = queries_of(title)?;
    let expected = expected.map(|number| format!("{{}} => {number}")).unwrap_or_default();
    server.await_answer(&query, |answer| answer == expected)
}

#[test]
#[ignore = "needs Prometheus"]
fn the_dashboard_lists_open_findings_and_never_counts_a_silent_node_as_healthy() -> Result<()> {
    let rig = Rig::new()?;
    let gpus = rig.gpus("gpu uuid=GPU-a temperature=40")?;
    rig.write("kernel.log", "")?;
    let mut agent = rig.agent(FAST)?;
    let prometheus = scraping(&rig, &[agent.address])?;
    let [findings] = queries_of("Open findings")?;
    await_number(&prometheus, "Warnings", Some(0))?;
    await_number(&prometheus, "Nodes that do not answer", Some(0))?;
    // This agent has its probes off.
    await_number(&prometheus, "Nodes without probes or NVML", Some(1))?;
    await_series(&prometheus, &findings, &[])?;

    gpus.set("gpu uuid=GPU-a temperature=95")?;
    await_number(&prometheus, "Warnings", Some(1))?;
    await_number(&prometheus, "Critical findings", Some(0))?;
    for label in [r#"kind="gpu_overheating""#, r#"order="2""#, r#"device="0 GPU-a"#] {
        await_series(&prometheus, &findings, &[(label, 1.0..sim::PATIENCE.as_secs_f64())])?;
    }

    agent.process.0.kill()?;
    await_number(&prometheus, "Nodes that do not answer", Some(1))?;
    await_number(&prometheus, "Warnings", None)?;
    await_number(&prometheus, "Critical findings", None)
}

#[test]
#[ignore = "needs root, Prometheus"]
fn the_dashboard_shows_steps_by_rank_and_bills_only_what_is_known() -> Result<()> {
    isolated(|rig| {
        let (cgroups, driver) = (Cgroups::of_our_own(rig.path("cgroups"))?, rig.host_libcuda()?);
        let torch = rig.install(&sim::libtorch(), "libtorch_cpu.so")?;
        let nccl = rig.install(&sim::libnccl(), "libnccl.so.2")?;
        let gpus = rig.gpus("")?;
        let start_job = |id: u32| {
            let caller = Caller::spawn(&mut Command::new(sim::caller()))?;
            cgroups.put(&format!("slurm/uid_0/job_{id}/step_batch"), caller)
        };
        let mut jobs = [start_job(7)?, start_job(8)?];
        // Job 8's GPU reports neither utilization nor power.
        gpus.set(&format!(
            "driver version=595.45.04
             gpu uuid={} utilization=50 milliwatts=200000
             gpu uuid={}
             process gpu=0 pid={} memory=1 utilization=50",
            sim::uuid(0),
            sim::uuid(1),
            jobs[0].pid()
        ))?;
        let mut command = rig.command(FAST);
        let agent = rig.start(command.arg("--libtorch").arg(&torch).arg("--libnccl").arg(&nccl))?;
        let prometheus = scraping(rig, &[agent.address])?;

        for (device, job) in (0..).zip(&mut jobs) {
            job.open(&driver)?;
            job.use_device(device)?;
            job.launch(1)?;
        }
        // Job 7 is rank 2 of the whole job, and rank 0 of a smaller group. Job 8 has no rank.
        jobs[0].open(&nccl)?;
        for (id, rank, size) in [(1, 0, 2), (2, 2, 4)] {
            let communicator = jobs[0].create_communicator(id, rank, size)?;
            jobs[0].all_reduce(1, communicator)?;
        }
        // Each step of job 7 waits 50 ms of its 200 ms for data, and of job 8 400 ms of 500 ms.
        for (job, step) in jobs.iter_mut().zip(["50000 150000", "400000 100000"]) {
            job.open(&torch)?;
            job.tell(&format!("call 100000 simTrainStep {step} 0"))?;
        }

        let (seven, eight) = (r#"slurm_job="7""#, r#"slurm_job="8""#);
        let rank = r#"rank="rank 2", slurm_job="7""#;
        let [step_time] = queries_of("Mean step time, on the host")?;
        await_series(&prometheus, &step_time, &[(seven, 0.19..0.3), (eight, 0.49..0.7)])?;
        let [steps] = queries_of("Steps a second, by rank")?;
        await_series(&prometheus, &steps, &[(rank, 3.0..5.5), (eight, 1.2..2.5)])?;
        let [data_wait] = queries_of("Share of time waiting for data, by rank")?;
        await_series(&prometheus, &data_wait, &[(rank, 0.2..0.35), (eight, 0.6..0.95)])?;

        let (some_seconds, one) = (1.0 / 3600.0..0.5, 0.95..1.05);
        let [held, busy, watt_hours] = queries_of(BY_WORKLOAD)?;
        let both = [(seven, some_seconds.clone()), (eight, some_seconds)];
        await_series(&prometheus, &held, &both)?;
        await_series(&prometheus, &busy, &both[..1])?;
        await_series(&prometheus, &format!("({busy}) / ({held})"), &[(seven, 0.45..0.55)])?;
        await_series(&prometheus, &format!("({watt_hours}) / ({held})"), &[(seven, 180.0..220.0)])?;
        for (of_user, of_jobs) in queries_of::<3>(BY_USER)?.iter().zip([held, busy, watt_hours]) {
            let share = format!("({of_user}) / scalar(sum({of_jobs}))");
            await_series(&prometheus, &share, &[("user=", one.clone())])?;
        }

        // A job that has ended has no step time, rather than a time of 0.
        drop(jobs);
        await_series(&prometheus, &step_time, &[])
    })
}
