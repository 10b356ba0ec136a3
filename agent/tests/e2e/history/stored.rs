//! An upgrade: each schema version has a folder in tests/data/history, which a real agent of that
//! version wrote. docs/contributing/development.md says how to add one.

use std::fs;
use std::path::PathBuf;

use serde_json::json;
use sim::{Cgroups, Gpus};

use super::*;
use crate::rig::{FAST, await_reason, having, isolated, kernel, read_json, uuid};

/// With this set to the current schema version, the test first writes that version's folder.
const RECORD_VARIABLE: &str = "RECORD_HISTORY";
const POD: &str = "0c5a1e2f-7b3d-4c6e-8f90-a1b2c3d4e5f6";
const ENDED_JOB: &str = r#"{"filter": {"select": {"job": "4711"}}}"#;
const ITS_SUMS: &str = r#"{"filter": {"select": {"job": "4711"}}, "by": "slurm_job"}"#;

fn versions() -> PathBuf {
    sim::repository().join("agent/tests/data/history")
}

/// A pod with the same UID is the same job, however long the agent was away.
fn start_in_pod(rig: &Rig, cgroups: &Cgroups) -> Result<Caller> {
    let container = "a".repeat(64);
    rig.write(&format!("host/var/log/containers/trainer_team-a_main-{container}.log"), "")?;
    let path = format!("kubepods/pod{POD}/{container}");
    cgroups.put(&path, Caller::with_library(&rig.path("host/usr/lib64/libcuda.so.1"))?)
}

fn what_has_ended(rig: &Rig) -> Result<Value> {
    Ok(json!({
        "records": ask(rig, "/v1/jobs", ENDED_JOB)?["records"],
        "groups": ask(rig, "/v1/jobs/sums", ITS_SUMS)?["groups"],
        "incidents": ask(rig, "/v1/incidents", "")?["incidents"],
    }))
}

/// Leaves a Slurm job that ran out of memory, its incident, and a pod that still runs.
fn record(rig: &Rig, folder: &Path) -> Result<()> {
    let (library, cgroups) = (rig.host_libcuda()?, Cgroups::of_our_own(rig.path("cgroups"))?);
    let _gpus = rig.gpus(&format!("gpu uuid={} {}", uuid(0), Gpus::EVERY_FIGURE))?;
    let agent = rig.agent(&[FAST, &["--hostname", "stored"]].concat())?;
    let mut pod = start_in_pod(rig, &cgroups)?;
    let mut job = cgroups.put("slurm/uid_1000/job_4711/step_0", Caller::with_library(&library)?)?;
    for (caller, launches) in [(&mut pod, 10), (&mut job, 3)] {
        caller.call(1, "cuDeviceGetUuid_v2 [0,0] 0")?;
        caller.use_device(0)?;
        caller.call(1, "cuMemAlloc_v2 out 4096")?;
        let kernel = kernel(caller, "gemm")?;
        caller.launch_on(launches, kernel, 0)?;
    }
    job.call_failing(2, "cuMemAlloc_v2 out 1048576")?;
    job.tell("exit 1")?;
    job.process.wait()?;
    let contents = sim::eventually(|| {
        let (ended, page) = (what_has_ended(rig)?, ask(rig, "/v1/jobs", "")?);
        ensure!(ended["records"][0]["is_final"] == true && ended["incidents"][0].is_object());
        let running = having(&page["records"], json!({ "launches": 10 }));
        ensure!(running.len() == 1, "{page:#}");
        Ok(json!({ "ended": ended, "running": running[0] }))
    })?;
    stop(agent)?;
    fs::create_dir_all(folder)?;
    fs::write(folder.join("history.db"), fs::read(rig.path("state/history.db"))?)?;
    Ok(fs::write(folder.join("contents.json"), format!("{contents:#}\n"))?)
}

/// Later versions may add fields. A number may change in its last digit, as JSON is parsed.
fn has_all_of(found: &Value, stored: &Value) -> bool {
    match (found, stored) {
        (_, Value::Object(fields)) => {
            fields.iter().all(|(name, one)| has_all_of(&found[name], one))
        }
        (Value::Array(found), Value::Array(stored)) => {
            found.len() == stored.len() && found.iter().zip(stored).all(|(a, b)| has_all_of(a, b))
        }
        (Value::Number(_), Value::Number(_)) => (number(found) - number(stored)).abs() < 1e-5,
        _ => found == stored,
    }
}

fn upgrade_from(rig: &Rig, folder: &Path) -> Result<()> {
    let contents = read_json(&folder.join("contents.json"))?;
    rig.install(&folder.join("history.db"), "state/history.db")?;
    let (_library, cgroups) = (rig.host_libcuda()?, Cgroups::of_our_own(rig.path("cgroups"))?);
    let mut pod = start_in_pod(rig, &cgroups)?;
    let agent = rig.agent(&["--hostname", "stored"])?;
    await_reason(&agent, "history", "")?;
    let ended = what_has_ended(rig)?;
    assert!(has_all_of(&ended, &contents["ended"]), "{ended:#}");

    pod.launch(20)?;
    let before = &contents["running"];
    let record = sim::eventually(|| {
        let page = ask(rig, "/v1/jobs", "")?;
        let continued = having(&page["records"], json!({ "id": before["id"], "launches": 30 }));
        ensure!(continued.len() == 1 && page["records"][2].is_null(), "{page:#}");
        Ok(continued[0].clone())
    })?;
    assert!(has_all_of(&record["start_timestamp_seconds"], &before["start_timestamp_seconds"]));
    // A host whose clock is behind the file's has no gap to mark.
    let away = now() - number(&before["updated_timestamp_seconds"]);
    let gap = &record["gaps"][0];
    assert!(away < 0.0 || number(&gap["end_timestamp_seconds"]) > now() - 600.0, "{record:#}");
    Ok(())
}

#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn a_stored_history_of_each_version_is_read_and_its_running_job_goes_on() -> Result<()> {
    isolated(|rig| {
        if let Ok(version) = std::env::var(RECORD_VARIABLE) {
            record(rig, &versions().join(version))?;
        }
        let folders: Vec<_> = fs::read_dir(versions())?.flatten().map(|one| one.path()).collect();
        assert!(!folders.is_empty());
        folders.iter().try_for_each(|folder| upgrade_from(&Rig::new()?, folder))
    })
}
