//! Ranges in profiles, in `diff` and in `why`.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use sim::{Caller, Outside};

use crate::profiles::ask_perfetto;
use crate::rig::{Rig, await_log, having, isolated, isolated_with_network, run_json};

fn profile_steps(rig: &Rig, name: &str, job: &mut Caller, fetch_us: u64) -> Result<(Value, Value)> {
    let mut profile = rig.profile(name, &["--pid", &job.pid().to_string()])?;
    for _ in 0..12 {
        job.call(1, &format!("simFetch {fetch_us}"))?;
        // The caller calls into the library that it opened last.
        job.open(&rig.path("libcuda.so.1"))?;
        job.launch(3)?;
        job.open(&rig.path("libtorch_cpu.so"))?;
        job.call(1, "simRange \"forward 10000")?;
        job.call(1, "simOptimizerStep 100")?;
    }
    profile.stop()
}

#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn a_slow_loader_shows_in_the_verdict_in_diff_and_in_why() -> Result<()> {
    isolated(|rig| {
        let libtorch = rig.install(&sim::libtorch(), "libtorch_cpu.so")?;
        let mut command = rig.command(&["--stuck-after", "1s"]);
        command.arg("--libcuda").arg(rig.libcuda("libcuda.so.1")?);
        let _agent = rig.start(command.arg("--libtorch").arg(&libtorch))?;
        let mut job = Caller::with_library(&libtorch)?;
        // Other tests can take its CPU away for long enough to drown the difference.
        sim::eventually(|| {
            let (_, fed) = profile_steps(rig, "fed", &mut job, 0)?;
            let (events, starved) = profile_steps(rig, "starved", &mut job, 60_000)?;
            assert_eq!(having(&events, json!({ "cat": "range", "name": "forward" })).len(), 12);
            assert_eq!(starved["steps"]["count"], 11);
            assert_eq!(starved["kernels"][0]["per_step"]["count"], 3.0);
            assert!(starved["steps"]["data_wait_seconds"].as_f64() >= Some(0.06));
            ensure!(starved["verdict"] == "starved_of_input", "{starved}");
            ensure!(fed["verdict"] != "starved_of_input", "{fed}");
            let reason = starved["evidence"][0].as_str().unwrap();
            assert!(reason.starts_with("it waits for its data loader for"), "{reason}");

            let mut diff = rig.client(&["diff", "--json", "fed", "starved"]);
            let changes = &run_json(diff.current_dir(rig.path("")))?["changes"];
            ensure!(
                changes[0]["name"] == "median" && changes[1]["name"] == "data_wait",
                "{changes}"
            );
            assert!(
                having(changes, json!({ "section": "kernels", "measure": "count" })).is_empty()
            );
            Ok(())
        })?;

        job.get("simRangeBegin out \"enumerate(DataLoader)#_Iter.__next__")?;
        sim::eventually(|| {
            let why = run_json(&mut rig.client(&["why", "--json"]))?;
            let evidence = why["jobs"][0]["evidence"].to_string();
            ensure!(evidence.contains("has been in a data loader's fetch for"), "{why}");
            Ok(())
        })?;
        let options = ["--pid", &job.pid().to_string(), "--duration", "100ms"];
        let (_, hung) = rig.profile("hung", &options)?.finish()?;
        assert!(
            hung["evidence"].to_string().contains("had been in a data loader's fetch"),
            "{hung}"
        );
        Ok(())
    })
}

#[test]
#[ignore = "needs root, iproute2, PyTorch, Perfetto"]
fn a_profile_of_real_pytorch_has_its_steps_and_loads_in_perfetto() -> Result<()> {
    isolated_with_network(|rig| {
        let agent = rig.agent(&[])?;
        let script = sim::repository().join("agent/tests/python/training_loops.py");
        let mut job = Caller::spawn(Command::new(Outside::PyTorch.path()).arg(script))?;
        await_log(&agent, "libtorch_cpu.so")?;
        for name in ["plain", "GAN", "accumulation", "two of a class, no loader"] {
            let mut profile = rig.profile("loop", &["--pid", &job.pid().to_string()])?;
            let finished: Value = serde_json::from_str(&job.ask(name)?)?;
            let (events, analysis) = profile.stop()?;
            let steps = &analysis["steps"];
            assert_eq!(steps["count"], 11, "{name}: {analysis}");
            // The script's dataset sleeps for 20 ms, and its own clock is read around each fetch.
            let waited = steps["data_wait_seconds"].as_f64().map(|each| each * 11.0);
            let most = finished["data_wait"].as_f64();
            assert!(most.map(|_| 0.22) <= waited && waited <= most, "{name}: {steps}");

            let ranges = having(&events, json!({ "cat": "range" })).len();
            let query = "select count(*) from slice where category = 'range'";
            assert_eq!(ask_perfetto(&rig.path("loop.json"), &[query])?, [ranges.to_string()]);
        }
        Ok(())
    })
}
