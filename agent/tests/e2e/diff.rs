//! `warpwatch diff`, on saved, imported and live profiles.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::import::{old_trace, real_trace};
use crate::rig::{Rig, having, isolated, refusal, run, run_json};

fn diff(rig: &Rig, words: &[&str]) -> Command {
    let mut command = rig.client(&["diff"]);
    command.args(words).current_dir(rig.path(""));
    command
}

fn import(rig: &Rig, trace: &Path, name: &str) -> Result<Value> {
    let mut command = rig.client(&["import", "--no-send", "--json"]);
    run_json(command.arg("--output").arg(rig.path(name)).arg(trace))
}

#[test]
fn a_profile_is_found_by_any_of_its_names_and_a_wrong_file_is_explained() -> Result<()> {
    let rig = Rig::new()?;
    std::fs::create_dir(rig.path("run.1"))?;
    let analysis = import(&rig, &old_trace(), "run.1/step.json")?;
    rig.write("printed.json", &format!("\u{feff}{analysis}"))?;
    for name in
        ["run.1", "run.1/step", "run.1/step.json", "run.1/step.analysis.html", "printed.json"]
    {
        let found = run_json(&mut diff(&rig, &["--json", name, "run.1/step.analysis.json"]))?;
        assert_eq!((&found["version"], &found["outcome"]), (&json!(1), &json!("no_difference")));
    }

    import(&rig, &old_trace(), "run.1/other.json")?;
    std::fs::copy(rig.path("run.1/step.json"), rig.path("alone.json"))?;
    for (name, words) in [
        ("run.1", "run.1 has 2 profiles; name one"),
        (".", "has no file that ends in .analysis.json"),
        ("missing", "cannot read missing: No such file"),
        ("alone.json", "cannot read alone.json: it is a timeline"),
        (old_trace().to_str().unwrap(), "warpwatch import"),
    ] {
        let message = refusal(&mut diff(&rig, &["printed.json", name]))?;
        assert!(message.contains(words), "{message}");
    }
    Ok(())
}

#[test]
fn a_released_analysis_is_compared() -> Result<()> {
    let rig = Rig::new()?;
    let released = sim::repository().join("agent/tests/data/releases/106c00d");
    let released = released.to_str().unwrap();
    assert!(run(&mut diff(&rig, &[released, released]))?.contains("no difference"));

    import(&rig, &old_trace(), "new.json")?;
    let found = run_json(&mut diff(&rig, &["--json", released, "new"]))?;
    let launching = json!({ "section": "host_time", "name": "launching", "after": 1.0 });
    assert_eq!(having(&found["changes"], launching).len(), 1, "{found}");
    Ok(())
}

#[test]
#[ignore = "needs real PyTorch traces"]
fn real_traces_have_steps_and_differ_only_from_each_other() -> Result<()> {
    let rig = Rig::new()?;
    let steps = &import(&rig, &real_trace("overlap"), "overlap.json")?["steps"];
    // The trace has six of the profiler's steps, each with one fetch.
    assert!(steps["count"] == 5 && steps["data_wait_ratio"].as_f64() < Some(0.15), "{steps}");
    import(&rig, &real_trace("qwen-h100"), "qwen.json")?;
    for (other, outcome, per) in
        [("overlap", "no_difference", "step"), ("qwen", "changed", "second")]
    {
        let found = run_json(&mut diff(&rig, &["--json", "overlap", other]))?;
        assert!(found["outcome"] == outcome && found["per"] == per, "{}", found["summary"]);
    }
    Ok(())
}

#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn two_profiles_of_one_job_are_alike_and_one_of_a_starved_job_is_not() -> Result<()> {
    isolated(|rig| {
        rig.host_libcuda()?;
        let _agent = rig.agent(&["--ioctls", "off"])?;
        let profile = |name, job: &sim::Process, length| {
            rig.profile(name, &["--pid", &job.pid().to_string(), "--duration", length])?.finish()
        };
        let (training, starving) = (rig.job("training", 0)?, rig.job("starving", 0)?);
        // Other tests can take its CPU away for long enough to make a difference that is really there.
        sim::eventually(|| {
            profile("short", &training, "1s")?;
            profile("long", &training, "2s")?;
            let text = run(&mut diff(rig, &["short", "long"]))?;
            ensure!(text.contains("no difference"), "{text}");
            Ok(())
        })?;
        profile("starved", &starving, "1s")?;
        let text = run(&mut diff(rig, &["long", "starved"]))?;
        assert!(text.contains("\n  host-side time in gaps that end with an upload: "), "{text}");
        Ok(())
    })
}
