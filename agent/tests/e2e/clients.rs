//! The commands, when the agent is of another release, is unwell, or has a broken configuration.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use serde_json::json;
use sim::Process;

use crate::rig::{Rig, ask_socket, expect_fields, isolated, refusal, run};

#[test]
fn a_profile_needs_the_same_format_and_not_the_same_version() -> Result<()> {
    let rig = Rig::new()?;
    let _agent = rig.agent(&[])?;
    let start = |fields: &str| {
        let rest = r#""select":{},"max_events":1,"memory":true,"devices":true,"cpu":true"#;
        ask_socket(
            &rig.path("run/control.sock"),
            "POST /v1/profiles",
            &format!("{{{fields},{rest}}}"),
        )
    };
    assert_eq!(start(r#""version":"0.0.7""#)?.0, 200);
    assert_eq!(start(r#""format":1"#)?.0, 200);
    let (status, answer) = start(r#""new_field":true,"format":2,"version":"0.1.0""#)?;
    assert!(
        status == 400 && answer.contains("format 1, and this command reads format 2"),
        "{answer}"
    );
    Ok(())
}

#[test]
fn without_probes_the_trace_of_a_killed_run_expires() -> Result<()> {
    let rig = Rig::new()?;
    let agent = rig.agent(&[])?;
    // `cat` outlives `trace run`, until the test closes its input.
    let mut command = rig.client(&["trace", "run", "job", "--", "cat"]);
    let traced = Process::spawn(command.stdin(Stdio::piped()))?;
    agent.await_sum("warpwatch_traces_active", 1.0)?;
    traced.signal(Signal::KILL)?;
    agent.await_sum("warpwatch_traces_expired_total", 1.0)?.expect("warpwatch_traces_active", 0.0)
}

#[test]
fn without_probes_a_profile_ends_with_its_process() -> Result<()> {
    let rig = Rig::new()?;
    let agent = rig.agent(&[])?;
    let job = Process::spawn(Command::new("sleep").arg("600"))?;
    let mut profile = rig.profile("job", &["--pid", &job.pid().to_string()])?;
    drop(job);
    agent.await_sum("warpwatch_profiles_active", 0.0)?;
    expect_fields(&profile.finish()?.1, &json!({ "cut_short": null }))
}

#[test]
#[ignore = "needs root"]
fn a_child_that_is_forked_as_the_root_exits_is_still_profiled() -> Result<()> {
    isolated(|rig| {
        let (agent, _caller) = rig.traced_caller(&[])?;
        let fifo = rig.path("fifo");
        run(Command::new("mkfifo").arg(&fifo))?;
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"read line < "$0"; cat "$0" & exit"#]).arg(&fifo);
        let mut root = Process::spawn(&mut shell)?;
        let mut profile = rig.profile("forked", &["--pid", &root.pid().to_string()])?;
        std::fs::write(&fifo, "")?;
        root.wait()?;
        // A profile that ends too early would do so in this time.
        std::thread::sleep(std::time::Duration::from_millis(500));
        agent.scrape()?.expect("warpwatch_profiles_active", 1.0)?;
        std::fs::write(&fifo, "")?;
        expect_fields(&profile.finish()?.1, &json!({ "cut_short": null }))
    })
}

#[test]
fn a_pidfd_is_closed_when_its_trace_is_finished_or_expires() -> Result<()> {
    let rig = Rig::new()?;
    let agent = rig.agent(&[])?;
    let await_pidfds = |expected: usize| {
        sim::eventually(|| {
            let descriptors = std::fs::read_dir(format!("/proc/{}/fd", agent.process.pid()))?;
            let targets = descriptors.filter_map(|entry| entry.ok()?.path().read_link().ok());
            let count = targets.filter(|target| target.to_string_lossy().contains("pidfd")).count();
            ensure!(count == expected, "the agent has {count} pidfds");
            Ok(())
        })
    };
    let job = Process::spawn(Command::new("sleep").arg("600"))?;
    let start = ["trace", "start", "job", "--pid", &job.pid().to_string()];
    let id = run(&mut rig.client(&start))?;
    await_pidfds(1)?;
    run(&mut rig.client(&["trace", "finish", id.trim()]))?;
    await_pidfds(0)?;
    run(rig.client(&start).args(["--timeout", "1s"]))?;
    agent.await_sum("warpwatch_traces_expired_total", 1.0)?;
    await_pidfds(0)
}

#[test]
fn a_command_runs_when_it_cannot_be_traced() -> Result<()> {
    let rig = Rig::new()?;
    let expect_untraced = |cause: &str| {
        let job = ["trace", "run", "job", "--", "sh", "-c", "echo ran $TRACEPARENT; exit 3"];
        let output = rig.client(&job).output()?;
        let warning = String::from_utf8(output.stderr)?;
        assert_eq!((output.status.code(), &*output.stdout), (Some(3), &b"ran\n"[..]), "{warning}");
        assert!(warning.starts_with("warning: the command runs without a trace"), "{warning}");
        assert!(warning.contains(cause) && warning.lines().count() == 1, "{warning}");
        anyhow::Ok(())
    };
    expect_untraced("cannot connect")?;
    let agent = rig.agent(&[])?;
    for _ in 0..32 {
        run(&mut rig.client(&["trace", "start", "other"]))?;
    }
    expect_untraced("32 traces are open")?;
    agent.process.freeze()?;
    expect_untraced("does not answer")
}

#[test]
fn a_mistake_on_the_command_line_stops_trace_run_before_its_command() -> Result<()> {
    let rig = Rig::new()?;
    for (mistake, cause) in [
        (["--tag", "no-value"], "KEY=VALUE"),
        (["--tag", "=no-key"], "a tag's key"),
        (["--correlation-id", ""], "a correlation id"),
        (["--output", "missing/trace.json"], "cannot write"),
    ] {
        let words = [&["trace", "run", "job"][..], &mistake, &["--", "touch", "ran"]].concat();
        let message = refusal(rig.client(&words).current_dir(rig.path("host")))?;
        assert!(message.contains(cause) && !rig.path("host/ran").exists(), "{message}");
    }
    Ok(())
}

#[test]
fn a_mistake_elsewhere_in_the_configuration_does_not_disable_the_commands() -> Result<()> {
    let rig = Rig::new()?;
    let _agent = rig.agent(&[])?;
    let client = |subcommand: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_warpwatch"));
        command.arg(subcommand).env_clear().env("WARPWATCH_CONFIG", rig.path("config.toml"));
        command.envs([("WARPWATCH_RING_SIZE", "big"), ("WARPWATCH_LISTEN", "nowhere")]);
        command
    };
    let folder = rig.path("run");
    rig.write("config.toml", &format!("lisen = 1\nlibcuda = ['/a',\nruntime-dir = {folder:?}\n"))?;
    for subcommand in ["status", "pause", "resume"] {
        run(&mut client(subcommand))?;
    }
    rig.write("config.toml", "\nruntime-dir = unquoted\n")?;
    assert!(refusal(&mut client("pause"))?.contains("config.toml, line 2: runtime-dir"));
    run(client("status").env("WARPWATCH_RUNTIME_DIR", folder))?;
    Ok(())
}
