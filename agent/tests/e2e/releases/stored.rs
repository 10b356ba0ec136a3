//! What a release stored still opens. The engine's tests replay its event log, and the GPU check's
//! tests read its table.

use std::io::{BufRead as _, BufReader, Write as _};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;
use sim::{Agent, Caller};

use super::documents::{self, Documents, STORED};
use super::{broken, folders};
use crate::rig::{ONE_GPU, Rig, WARPWATCH, await_sums, isolated, read_json, run, run_json};

/// Programs of the users' own read these files. So a format either still has its version and every
/// field that was stored, or needs a migration, and a test of that in place of this one.
pub fn expect_same_formats(folder: &Path, current: &Documents) -> Result<()> {
    for name in STORED {
        let read = if name.ends_with(".jsonl") { documents::read_lines } else { read_json };
        let (stored, written) = (read(&folder.join(name))?, &current.by_name[name]);
        let version = |document: &Value| {
            ["/version", "/otherData/version", "/0/version"]
                .iter()
                .find_map(|at| document.pointer(at)?.as_u64())
        };
        ensure!(
            version(&stored).is_some() && version(&stored) == version(written),
            "{name} has another version"
        );
        let had = Vec::from_iter(documents::fields(name, &stored)).join("\n");
        let missing = broken(&had, &documents::fields(name, written));
        ensure!(missing.is_empty(), "{name} had these:\n{}", missing.join("\n"));
    }
    Ok(())
}

/// The files set every key, with paths that are relative to the agent's folder.
#[test]
#[ignore = "needs root"]
fn a_released_configuration_still_takes_effect() -> Result<()> {
    isolated(|_| folders().try_for_each(|folder| run_with_configuration(&Rig::new()?, &folder)))
}

fn run_with_configuration(rig: &Rig, folder: &Path) -> Result<()> {
    let read = |name| std::fs::read_to_string(folder.join(name));
    let (library, _gpus) = (rig.libcuda("libcuda.so.1")?, rig.gpus(ONE_GPU)?);
    let collective = rig.install(&sim::collective_library(), "libcollective.so.1")?;
    rig.write(
        "config.toml",
        &read("config.toml")?.replace("/opt/lib/", &rig.path("").to_string_lossy()),
    )?;
    rig.write("web-config.yml", &read("web-config.yml")?)?;
    let mut command = Command::new(WARPWATCH);
    command.args(["run", "--config", "config.toml", "--state-dir", "state"]);
    command.current_dir(rig.path(""));
    command.env_clear().env(sim::Gpus::VARIABLE, rig.path("gpus"));
    let agent = Agent::start(&mut command, rig.path("agent.log"))?;

    let mut caller = Caller::with_library(&library)?;
    caller.open(&collective)?;
    caller.launch(3)?;
    caller.call(2, "allReduce 5 0 0 0 0 0 0 0 0")?;
    caller.call(1, "barrier 0 0")?;
    let expected = [
        ("gpu_temperature_celsius hostname=released", 61.0),
        ("warpwatch_probes_info results=all", 1.0),
        ("gpu_process_kernel_launches_total", 3.0),
        ("custom_elements_bucket le=10", 2.0),
        ("custom_barrier_seconds_count", 1.0),
    ];
    await_sums(&agent, &expected)?;
    assert_eq!(agent.get("/metrics", &[])?.headers()["x-frame-options"], "deny");
    for made in ["metrics.prom", "events.jsonl", "run/control.sock", "records/records.sock"] {
        assert!(rig.path(made).exists(), "{made}");
    }
    Ok(())
}

/// Answers every request with this document, as an agent of that release did.
fn serve(document: &Value) -> Result<String> {
    let (listener, body) = (TcpListener::bind("127.0.0.1:0")?, document.to_string());
    let address = listener.local_addr()?.to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let head =
                format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}", body.len());
            write!(stream, "{head}\r\n\r\n{body}").unwrap();
        }
    });
    Ok(address)
}

#[test]
fn top_and_status_read_a_released_overview_and_snapshot_whole() -> Result<()> {
    let rig = Rig::new()?;
    for folder in folders() {
        let overview = read_json(&folder.join("overview.json"))?;
        let top = ["top", "--json", "--interval", "10ms", "--address", &serve(&overview)?];
        let shown = run_json(&mut rig.client(&top))?;
        for list in ["devices", "processes"] {
            for stored in overview[list].as_array().unwrap() {
                assert_eq!(crate::rig::having(&shown[list], stored.clone()).len(), 1, "{stored}");
            }
        }

        let health = &read_json(&folder.join("snapshot.json"))?["health"];
        let text = run(&mut rig.client(&["status", "--address", &serve(health)?]))?;
        let verdict = format!("node-1 is {}", health["verdict"].as_str().unwrap());
        assert!(text.starts_with(&verdict) && text.contains("utilization 80%"), "{text}");
    }
    Ok(())
}
