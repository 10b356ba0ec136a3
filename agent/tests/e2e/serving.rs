//! Routes, options and exits. None of this needs root.

use std::io::{Read as _, Write as _};
use std::process::Command;

use anyhow::Result;
use rustix::process::Signal;
use sim::Page;

use crate::rig::{ONE_GPU, Rig, WARPWATCH};

#[test]
fn metrics_are_compressed_only_when_asked() -> Result<()> {
    let agent = Rig::new()?.agent(&[])?;
    let plain = agent.get("/metrics", &[])?;
    assert!(plain.headers().get("content-encoding").is_none());
    assert!(plain.headers()["content-type"].to_str()?.starts_with("text/plain; version=0.0.4"));

    let packed = agent.get("/metrics?x=1", &[("accept-encoding", "zstd, gzip")])?;
    assert_eq!(packed.headers()["content-encoding"], "gzip");
    let mut text = String::new();
    flate2::read::GzDecoder::new(packed.body().as_slice()).read_to_string(&mut text)?;
    Page::parse(text)?.expect("warpwatch_build_info", 1.0)
}

#[test]
fn health_gives_each_sources_state_and_nothing_changes_over_tcp() -> Result<()> {
    let agent = Rig::new()?.agent(&[])?;
    assert_eq!(agent.text("/healthz")?, "ok\n");
    assert_eq!(agent.get("/missing", &[])?.status(), 404);
    let health: serde_json::Value = serde_json::from_str(&agent.text("/api/v1/health")?)?;
    let nvml =
        health["sources"].as_array().unwrap().iter().find(|source| source["source"] == "nvml");
    crate::rig::expect_fields(
        nvml.unwrap(),
        &serde_json::json!({ "up": false, "reason": "library_not_found" }),
    )?;

    let mut connection = std::net::TcpStream::connect(agent.address)?;
    connection.write_all(b"POST /metrics HTTP/1.0\r\n\r\n")?;
    assert!(std::io::read_to_string(connection)?.contains(" 405 "));
    Ok(())
}

#[test]
fn options_come_from_the_file_the_environment_and_flags() -> Result<()> {
    let rig = Rig::new()?;
    let _gpus = rig.gpus(ONE_GPU)?;
    let file = rig.path("config.toml");
    std::fs::write(&file, "hostname = \"file\"\n")?;
    let mut command = rig.command(&["--config", file.to_str().unwrap()]);
    rig.start(&mut command)?.await_sum("gpu_up hostname=file", 1.0)?;
    rig.start(command.env("WARPWATCH_HOSTNAME", "variable"))?
        .await_sum("gpu_up hostname=variable", 1.0)?;
    rig.start(command.args(["--hostname", "flag"]))?
        .await_sum("gpu_up hostname=flag", 1.0)
        .map(drop)
}

#[test]
fn a_mistake_gives_one_line_with_its_cause_and_a_failing_exit() -> Result<()> {
    let rig = Rig::new()?;
    let file = rig.path("config.toml");
    std::fs::write(&file, "# comment\nring = \"1MiB\"\n")?;
    let taken = std::net::TcpListener::bind("127.0.0.1:0")?;
    let busy = taken.local_addr()?.to_string();
    for (options, cause) in [
        (&["--lisen", "x"][..], "unexpected argument '--lisen'"),
        (&["--results", "some"], "possible values: "),
        (&["--device-interval", "5"], "such as 200ms"),
        (&["--config", file.to_str().unwrap()], "line 2: unknown key \"ring\""),
        (&["--config", "/missing.toml"], "cannot read /missing.toml: No such file"),
        (&["--host-root", "/missing"], "--host-root /missing is not a folder"),
        (&["--event-log", "/missing/log"], "cannot open the event log"),
        (&["--listen", &busy], &format!("cannot listen on {busy}: Address already in use")),
    ] {
        let output = rig.command(options).output()?;
        let message = String::from_utf8(output.stderr)?;
        assert!(
            !output.status.success() && message.lines().count() == 1 && message.contains(cause),
            "{message}"
        );
    }
    let help = Command::new(WARPWATCH).args(["run", "--help"]).output()?;
    assert!(help.status.success() && String::from_utf8(help.stdout)?.contains("--ring-size"));
    Ok(())
}

#[test]
fn sigterm_and_sigint_end_the_agent_cleanly() -> Result<()> {
    let rig = Rig::new()?;
    let _gpus = rig.gpus("driver init=hang")?;
    for signal in [Signal::TERM, Signal::INT] {
        let mut agent = rig.agent(&[])?;
        agent.process.signal(signal)?;
        assert_eq!(agent.process.wait()?.code(), Some(0));
    }
    Ok(())
}
