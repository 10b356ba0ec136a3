//! The diagnosis of jobs, with the real probes. The engine's tests have the table of scenarios.

use std::process::Command;
use std::time::SystemTime;

use anyhow::Result;
use serde_json::{Value, json};
use sim::{Agent, AlertCase, Caller, Cgroups, Gpus, Page, Process, Scrape};

use crate::rig::{
    FINDINGS, ONE_GPU, Rig, await_at_least, await_log, await_states, having, isolated, run, uuid,
};

const QUICK: &[&str] = &["--stuck-after", "2s", "--device-interval", "500ms"];
const HANGS: [&str; 6] =
    ["hang", "hang-launch", "hang-copy", "hang-poll", "hang-lock", "hang-beat"];

/// A pid, and the state that its process has to reach.
type ExpectedState = (u32, &'static str);

/// A host with eight GPUs whose figures follow the simulated jobs.
fn live_host(rig: &Rig) -> Result<Gpus> {
    rig.host_libcuda()?;
    rig.write("kernel.log", "")?;
    let gpu = |index| format!("gpu uuid={} bus={index} live=1 utilization=0\n", uuid(index));
    rig.gpus(&String::from_iter((0..8).map(gpu)))
}

/// Starts one job for each way of hanging, and a healthy one, and returns each with its state.
fn start_hangs(rig: &Rig) -> Result<(Vec<Process>, Vec<ExpectedState>)> {
    let kinds = HANGS.into_iter().chain(["inference"]).zip(0..);
    let jobs = kinds.map(|(kind, gpu)| rig.job(kind, gpu)).collect::<Result<Vec<_>>>()?;
    let states = ["stuck"; HANGS.len()].into_iter().chain(["running"]);
    let expected = jobs.iter().map(Process::pid).zip(states).collect();
    Ok((jobs, expected))
}

/// The case of an agent that serves its present page for eight minutes.
fn lasting(agent: &Agent, name: &str, alerts: &'static [&'static str]) -> Result<AlertCase> {
    let (text, unix_time) = (agent.text("/metrics")?, SystemTime::UNIX_EPOCH.elapsed()?);
    let scrape = |_| Ok(Scrape { unix_time, page: Some(Page::parse(text.clone())?) });
    Ok(AlertCase { name: name.into(), scrapes: (0..8).map(scrape).collect::<Result<_>>()?, alerts })
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn with_default_options_a_job_is_stuck_however_it_waits() -> Result<()> {
    isolated(|rig| {
        let _gpus = live_host(rig)?;
        let agent = rig.agent(&[])?;
        let (_jobs, expected) = start_hangs(rig)?;
        let overview = await_states(&agent, &expected)?;
        let hangs = having(&overview["findings"], json!({ "kind": "job_stuck", "origin": "job" }));
        let stuck: Value = expected[..HANGS.len()].iter().map(|(pid, _)| *pid).collect();
        assert_eq!((hangs.len(), &hangs[0]["pids"]), (1, &stuck));
        assert!(overview["reasons"].to_string().contains("6 processes are stuck"), "{overview:#}");

        let copier = having(&overview["processes"], json!({ "comm": "sim-hang-copy" }))[0];
        assert_eq!(copier["blocked_in"], "cuMemcpyDtoHAsync");
        assert!(copier["wait_seconds"].as_f64() >= Some(10.0), "{copier}");
        await_log(&agent, "job finding job_stuck: ")
    })
}

#[test]
#[ignore = "needs root, multi-uprobe links"]
fn a_hang_is_found_again_after_a_pause_and_after_a_restart() -> Result<()> {
    isolated(|rig| {
        let _gpus = live_host(rig)?;
        let agent = rig.agent(QUICK)?;
        let (_jobs, expected) = start_hangs(rig)?;
        await_states(&agent, &expected)?;
        run(&mut rig.client(&["pause"]))?;
        agent.await_sum(&format!("{FINDINGS} kind=job_stuck"), None)?;
        run(&mut rig.client(&["resume"]))?;
        await_states(&agent, &expected)?;
        drop(agent);
        await_states(&rig.agent(QUICK)?, &expected).map(drop)
    })
}

#[test]
#[ignore = "needs root"]
fn silence_is_a_hang_only_in_a_process_whose_libcuda_has_probes() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        let probed = Caller::with_library(&library)?;
        let unprobed = Caller::with_library(&rig.libcuda("other.so")?)?;
        let [probed_pid, unprobed_pid] = [&probed, &unprobed].map(Caller::pid);
        let busy = |pid| format!("\nprocess gpu=0 pid={pid} utilization=100");
        let _gpus = rig.gpus(&[ONE_GPU.into(), busy(probed_pid), busy(unprobed_pid)].concat())?;
        let agent = rig.agent(&[QUICK, &["--libcuda", library.to_str().unwrap()]].concat())?;
        await_states(&agent, &[(probed_pid, "stuck"), (unprobed_pid, "not_traced")]).map(drop)
    })
}

#[test]
#[ignore = "needs root, Prometheus"]
fn status_and_the_alerts_name_the_rank_that_the_others_wait_for() -> Result<()> {
    isolated(|rig| {
        let (_gpus, cgroups) = (live_host(rig)?, Cgroups::of_our_own(rig.path("cgroups"))?);
        let job = cgroups.0.join("slurm/uid_1000/job_77/step_0");
        std::fs::create_dir_all(&job)?;
        let agent = rig.agent(QUICK)?;
        let mut cases = vec![lasting(&agent, "an idle host", &[])?];
        let start_rank = |(kind, gpu): (&str, u8)| {
            let mut command = Command::new("sh");
            command.args(["-c", r#"echo $$ > "$0/cgroup.procs" && exec "$@""#]).arg(&job);
            command.arg(sim::jobs()).args([kind, &gpu.to_string(), "python3"]);
            command.env("LD_LIBRARY_PATH", rig.path("host/usr/lib64"));
            Process::spawn(command.env(Gpus::VARIABLE, rig.path("gpus")))
        };
        let kinds = ["hang-launch", "hang-launch", "absent", "hang-launch"].into_iter().zip(0..);
        let ranks = kinds.map(start_rank).collect::<Result<Vec<_>>>()?;
        let absent = ranks[2].pid();
        let named = format!("{FINDINGS} kind=rank_waited_for pid={absent} slurm_job=77");
        await_at_least(&agent, &named, 1.0)?;

        let status = run(&mut rig.client(&["status"]))?;
        let first = status.lines().nth(2).unwrap();
        let accused = format!("process {absent} (python3) of job 77 is the rank");
        assert!(first.starts_with("critical (job, ") && first.contains(&accused), "{status}");
        assert!(status.contains("3 processes of job 77 are stuck"), "{status}");
        cases.push(lasting(&agent, "a hung job", &["GpuJobHung", "GpuStragglerRank"])?);

        drop(ranks);
        let mut server = Caller::with_library(&rig.path("host/usr/lib64/libcuda.so.1"))?;
        server.call_failing(700, "cuCtxSynchronize")?;
        await_states(&agent, &[(server.pid(), "failing")])?;
        agent.await_sum(&format!("{FINDINGS} slurm_job=77"), None)?;
        cases.push(lasting(&agent, "a lost context", &["GpuJobFailing"])?);
        let mut gone = lasting(&agent, "an agent that has gone", &["WarpwatchDown"])?;
        gone.scrapes[1..].iter_mut().for_each(|scrape| scrape.page = None);
        cases.push(gone);
        AlertCase::check_all(&cases)
    })
}

#[test]
#[ignore = "needs root"]
fn only_an_allocation_that_finds_no_memory_and_is_not_made_up_for_is_a_finding() -> Result<()> {
    isolated(|rig| {
        let _gpus = live_host(rig)?;
        let (agent, mut healthy) = rig.traced_caller(QUICK)?;
        healthy.call_failing(800, "cuMemCreate out 2097152 [1,1,0,0]")?;
        healthy.call_failing(2, "cuMemAlloc_v2 out 1048576")?;
        healthy.call(1, "cuMemAlloc_v2 out 1048576")?;
        let mut dying = Caller::with_library(&rig.path("host/usr/lib64/libcuda.so.1"))?;
        dying.call_failing(2, "cuMemAlloc_v2 out 3221225472")?;
        let pid = dying.pid();
        await_at_least(&agent, &format!("{FINDINGS} kind=out_of_memory pid={pid}"), 1.0)?;
        drop(dying);
        await_log(&agent, "ran out of memory and exited")?;

        let health: Value = serde_json::from_str(&agent.text("/api/v1/health")?)?;
        let of_jobs = having(&health["findings"], json!({ "origin": "job" }));
        assert_eq!((of_jobs.len(), &of_jobs[0]["pids"]), (1, &json!([pid])));
        assert!(of_jobs[0]["evidence"][0].to_string().contains("asked for 3 GiB"), "{health:#}");
        assert!(!health["reasons"].to_string().contains("out of memory"), "{health:#}");
        Ok(())
    })
}
