//! Incidents, from the real probes to the log and `warpwatch incidents`. The engine's tests have the
//! rules' corner cases.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use sim::{Agent, Caller, Cgroups, Gpus, Process};

use crate::faults::log;
use crate::rig::{FAST, Rig, await_states, expect_fields, having, isolated, run_json, uuid};

const GIB: u64 = 1 << 30;
const QUICK: &[&str] = &["--stuck-after", "2s", "--device-interval", "500ms"];

/// A host with Slurm and four GPUs whose figures follow the simulated jobs.
struct Host<'a> {
    rig: &'a Rig,
    gpus: Gpus,
    cgroups: Cgroups,
}

impl<'a> Host<'a> {
    fn new(rig: &'a Rig) -> Result<Self> {
        rig.host_libcuda()?;
        rig.write("kernel.log", "")?;
        let gpu = |index| format!("gpu uuid={} bus={index} live=1 utilization=0\n", uuid(index));
        let gpus = rig.gpus(&String::from_iter((0..4).map(gpu)))?;
        gpus.allow_xids()?;
        Ok(Self { rig, gpus, cgroups: Cgroups::of_our_own(rig.path("cgroups"))? })
    }

    /// A process of a Slurm job, which has made no call yet.
    fn process(&self, job: u32) -> Result<Caller> {
        let mut command = Command::new(sim::caller());
        let caller = Caller::spawn(command.env(Gpus::VARIABLE, self.gpus.folder()))?;
        let mut caller = self.cgroups.put(&format!("slurm/uid_1000/job_{job}/step_0"), caller)?;
        caller.open(&self.rig.path("host/usr/lib64/libcuda.so.1"))?;
        Ok(caller)
    }

    /// One that has asked for its GPU's UUID and made a context, as the CUDA runtime does.
    fn process_on(&self, job: u32, gpu: u32) -> Result<Caller> {
        let mut caller = self.process(job)?;
        caller.call(1, &format!("cuDeviceGetUuid [0] {gpu}"))?;
        caller.use_device(gpu)?;
        Ok(caller)
    }

    /// Waits until an incident has these fields, and returns it with how many there are in all.
    fn await_incident(&self, fields: Value) -> Result<(Value, usize)> {
        sim::eventually(|| {
            let all = run_json(&mut self.rig.client(&["incidents", "--json"]))?["incidents"].take();
            let found = having(&all, fields.clone());
            ensure!(found.len() == 1, "not one with {fields} in {all:#}");
            Ok((found[0].clone(), all.as_array().unwrap().len()))
        })
    }
}

fn logged_incidents(agent: &Agent) -> Vec<String> {
    let log = agent.log();
    log.lines().filter_map(|line| Some(line.split_once(" incident ")?.1.to_owned())).collect()
}

fn allocation(bytes: u64) -> String {
    format!("cuMemAlloc_v2 out {bytes}")
}

#[test]
#[ignore = "needs root"]
fn a_neighbour_that_held_40_gib_between_two_polls_is_remembered_after_all_have_gone() -> Result<()>
{
    isolated(|rig| {
        let host = Host::new(rig)?;
        let agent = rig.agent(&["--device-interval", "5m"])?;
        agent.await_sum("warpwatch_incidents_total kind=out_of_memory", 0.0)?;
        let (mut elsewhere, mut caching) = (host.process_on(79, 1)?, host.process_on(80, 2)?);
        elsewhere.call(1, &allocation(70 * GIB))?;
        let cache = caching.get(&allocation(60 * GIB))?;
        caching.call_failing(2, &allocation(30 * GIB))?;
        caching.call(1, &format!("cuMemFree_v2 {cache}"))?;
        caching.call(1, &allocation(30 * GIB))?;
        caching.finish()?;

        let (mut neighbour, mut victim) = (host.process_on(78, 0)?, host.process_on(77, 0)?);
        let (neighbour_pid, victim_pid) = (neighbour.pid(), victim.pid());
        victim.call(1, &allocation(30 * GIB))?;
        let burst = neighbour.get(&allocation(40 * GIB))?;
        victim.call_failing(2, &allocation(20 * GIB))?;
        neighbour.call(1, &format!("cuMemFree_v2 {burst}"))?;
        drop((neighbour, victim));

        let expected = json!({
            "kind": "out_of_memory", "pid": victim_pid, "labels": { "slurm_job": "77" },
            "uuid": uuid(0), "requested_bytes": 20 * GIB, "allocated_bytes": 30 * GIB,
        });
        let (incident, count) = host.await_incident(expected)?;
        assert_eq!((count, incident["neighbours"].as_array().unwrap().len()), (1, 1));
        let held = json!({ "pid": neighbour_pid, "labels": { "slurm_job": "78" }, "allocated_bytes": 40 * GIB });
        expect_fields(&incident["neighbours"][0], &held)?;
        agent.await_sum("warpwatch_incidents_total", 1.0)?;
        let lines = logged_incidents(&agent);
        assert!(lines.len() == 1 && lines[0].contains("of job 78 held 40 GiB"), "{lines:?}");
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn a_job_that_crashes_at_once_in_a_loop_is_one_incident_across_a_restart() -> Result<()> {
    isolated(|rig| {
        let host = Host::new(rig)?;
        for run in 1..=2 {
            let agent = rig.agent(&[])?;
            for _ in 0..3 {
                host.process_on(77, 3)?.call_failing(700, "cuCtxSynchronize")?;
            }
            let expected = json!({
                "kind": "fatal_error", "labels": { "slurm_job": "77" }, "uuid": uuid(3), "count": 3 * run,
            });
            let (incident, count) = host.await_incident(expected)?;
            assert_eq!(
                (count, &incident["error"]["name"]),
                (1, &json!("CUDA_ERROR_ILLEGAL_ADDRESS"))
            );
            assert_eq!(logged_incidents(&agent).len(), usize::from(run == 1));
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn a_fault_is_one_incident_with_the_jobs_that_it_hit_and_a_restart_adds_none() -> Result<()> {
    isolated(|rig| {
        let host = Host::new(rig)?;
        let agent = rig.agent(FAST)?;
        let (_hit, mut killed) = (host.process_on(77, 1)?, host.process_on(78, 1)?);
        let elsewhere = host.process_on(79, 2)?;
        let logged_now = |bus: u32, text: &str| {
            let since_boot = warpwatch_runtime::sys::monotonic_now().as_micros();
            log(rig, &format!("4,1,{since_boot},-;NVRM: Xid (PCI:0000:0{bus}:00): {text}"))
        };
        logged_now(2, &format!("31, pid={}, name=sim-caller, Ch 00000008", elsewhere.pid()))?;
        killed.call_failing(214, "cuCtxSynchronize")?;
        drop(killed);
        agent.await_sum("warpwatch_incidents_total kind=fatal_error", 1.0)?;
        host.gpus.raise_xid(1, 48)?;
        logged_now(1, "48, An uncorrectable double bit error (DBE) has been detected")?;

        let expected = json!({ "kind": "gpu_fault", "uuid": uuid(1), "xid": 48, "count": 1 });
        let (fault, count) = host.await_incident(expected)?;
        let jobs = fault["jobs_hit"].as_array().unwrap().iter();
        let jobs: Value =
            jobs.map(|job| json!([job["labels"]["slurm_job"], job["had_exited"]])).collect();
        assert_eq!((count, jobs), (2, json!([["77", false], ["78", true]])));

        drop(agent);
        let _today = host.process_on(80, 1)?;
        logged_now(3, "79, GPU has fallen off the bus.")?;
        let agent = rig.agent(FAST)?;
        let (missed, count) = host.await_incident(json!({ "xid": 79, "uuid": uuid(3) }))?;
        assert_eq!(
            (count, &missed["jobs_hit"], logged_incidents(&agent).len()),
            (3, &Value::Null, 1)
        );
        assert_eq!(host.await_incident(json!({ "xid": 48 }))?.0["jobs_hit"], fault["jobs_hit"]);
        Ok(())
    })
}

#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn stacks_that_why_has_read_are_kept_with_a_hang_only_in_the_automatic_mode() -> Result<()> {
    isolated(|rig| {
        let host = Host::new(rig)?;
        for (mode, is_kept) in [("on-request", false), ("auto", true)] {
            let state = rig.path(mode);
            let options = ["--stacks", mode, "--state-dir", state.to_str().unwrap()];
            let agent = rig.agent(&[QUICK, &options].concat())?;
            let job = rig.job("hang", 0)?;
            await_states(&agent, &[(job.pid(), "stuck")])?;
            let answer = run_json(&mut rig.client(&["why", "--json"]))?;
            assert!(answer["waiting"][0]["stack"].is_object(), "{answer:#}");
            // The incident of a later hang shows that the first has been reported again since.
            let next = rig.job("hang-launch", 1)?;
            host.await_incident(json!({ "pid": next.pid() }))?;
            let pid = job.pid();
            drop(job);
            let (hang, _) = host.await_incident(json!({ "pid": pid, "ending": "exited" }))?;
            assert_eq!(hang["waiting"][0]["stack"].is_object(), is_kept, "{hang:#}");
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn a_hang_is_kept_with_the_rank_waited_for_its_stacks_and_its_end() -> Result<()> {
    isolated(|rig| {
        let host = Host::new(rig)?;
        let job = host.cgroups.0.join("slurm/uid_1000/job_77/step_0");
        std::fs::create_dir_all(&job)?;
        let agent = rig.agent(QUICK)?;
        let start_rank = |(kind, gpu): (&str, u8)| {
            let mut command = Command::new("sh");
            command.args(["-c", r#"echo $$ > "$0/cgroup.procs" && exec "$@""#]).arg(&job);
            command.arg(sim::jobs()).args([kind, &gpu.to_string(), "python3"]);
            command.env("LD_LIBRARY_PATH", rig.path("host/usr/lib64"));
            Process::spawn(command.env(Gpus::VARIABLE, host.gpus.folder()))
        };
        let kinds = ["hang", "hang", "absent", "hang"].into_iter().zip(0..);
        let ranks = kinds.map(start_rank).collect::<Result<Vec<_>>>()?;
        let absent = ranks[2].pid();
        await_states(&agent, &[(ranks[0].pid(), "stuck")])?;
        sim::eventually(|| {
            let (hang, _) = host.await_incident(json!({ "kind": "hang", "ending": null }))?;
            ensure!(hang["waited_for"][0]["stack"].is_object(), "{hang:#}");
            Ok(())
        })?;

        drop(ranks);
        let ended = json!({ "ending": "exited", "count": 1, "labels": { "slurm_job": "77" } });
        let (hang, count) = host.await_incident(ended)?;
        assert_eq!((count, &hang["waited_for"][0]["pid"]), (1, &json!(absent)));
        assert!(hang["duration_seconds"].as_f64() >= Some(60.0), "{hang:#}");
        let calls = hang["waiting"].as_array().unwrap().iter();
        let calls: Vec<_> = calls.map(|rank| &rank["stack"]["threads"][0]["in_driver"]).collect();
        assert_eq!(calls, [true; 3], "{hang:#}");
        let lines = logged_incidents(&agent);
        assert!(lines.len() == 1 && lines[0].contains(&format!("process {absent}")), "{lines:?}");
        Ok(())
    })
}
