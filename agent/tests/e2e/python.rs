//! The Python package, as pip installs it.

use std::process::Command;

use anyhow::Result;
use sim::Outside;

use crate::import::{expect_both_real_traces, expect_old_trace, old_trace, real_trace};
use crate::rig::{Rig, await_sums, run};

fn script(rig: &Rig, python: impl AsRef<std::ffi::OsStr>, name: &str) -> Command {
    let mut command = Command::new(python);
    command.arg("-B").arg(sim::repository().join("agent/tests/python/use_package.py")).arg(name);
    command
        .env("PYTHONPATH", Outside::PythonPackage.path())
        .env("WARPWATCH_RECORDS_SOCKET", rig.path("run/records.sock"));
    command
}

#[test]
#[ignore = "needs the Python package"]
fn records_arrive_once_from_a_program_and_its_forks_without_a_flush() -> Result<()> {
    let rig = Rig::new()?;
    let agent = rig.agent(&[])?;
    run(&mut script(&rig, "python3", "record"))?;
    let expected = [
        ("gpu_kernel_execution_seconds_count kernel=gemm uuid=GPU-a", 1000.0),
        ("gpu_kernel_execution_seconds_count kernel=in_child", 3.0),
        ("gpu_kernel_execution_seconds_count kernel=at_exit", 1.0),
        ("gpu_kernel_execution_seconds_count kernel=block result=failure", 1.0),
        ("gpu_kernel_occupancy_ratio kernel=gemm", 0.5),
        ("gpu_memory_operation_bytes_total operation=host_to_device", 4096.0),
        ("gpu_compilation_duration_seconds_count kernel=jit result=success", 1.0),
    ];
    let page = await_sums(&agent, &expected)?;
    assert!(page.sum("gpu_memory_operation_seconds_sum") >= Some(0.02));
    Ok(())
}

#[test]
#[ignore = "needs the Python package"]
fn an_agent_that_is_missing_or_frozen_costs_only_the_records() -> Result<()> {
    let rig = Rig::new()?;
    run(&mut script(&rig, "python3", "agent_away"))?;
    rig.agent(&[]).and_then(|agent| {
        agent.process.freeze()?;
        run(&mut script(&rig, "python3", "agent_away")).map(drop)
    })
}

#[test]
#[ignore = "needs the Python package"]
fn every_loss_is_counted_wherever_threads_are_switched() -> Result<()> {
    run(&mut script(&Rig::new()?, "python3", "count_from_threads")).map(drop)
}

#[test]
#[ignore = "needs the Python package"]
fn a_caller_that_is_stopped_at_any_instruction_holds_up_no_other() -> Result<()> {
    run(&mut script(&Rig::new()?, "python3", "stop_a_caller")).map(drop)
}

#[test]
#[ignore = "needs the Python package"]
fn the_handler_reads_the_old_form() -> Result<()> {
    let rig = Rig::new()?;
    let agent = rig.agent(&[])?;
    run(script(&rig, "python3", "hand_over").arg(old_trace()))?;
    expect_old_trace(&agent)
}

/// Three kernels of 10 µs in a trace of 0.1 s, with 8 unreadable events and 3 impossible ones.
fn damaged_trace() -> Vec<u8> {
    let event = |category: &str, name: &[u8], start: &str, duration: &str| {
        let head = format!(r#"{{"ph": "X", "cat": "{category}", "name": ""#);
        let args = r#"{"device": 0, "stream": 7, "more": [{}, {"a": 1}]}"#;
        let tail = format!(r#"", "ts": {start}, "dur": {duration}, "args": {args}}}"#);
        [head.as_bytes(), name, tail.as_bytes()].concat()
    };
    let frame = |name| event("python_function", name, "1000", "1");
    let events = [
        frame(br#"<string>(1): say "hello"#),
        event("Trace", b"PyTorch Profiler (0)", "1000", "100000"),
        event("kernel", b"good", "2000", "10"),
        event("kernel", b"long", "3000", "3400000"),
        frame(b"bell\x07"),
        frame(b"caf\xe9"),
        event("kernel", b"overrunning", "4000", "50000"),
        event("kernel", b"good", "5000", "10"),
        event("kernel", b"negative", "6000", "-1"),
        event("kernel", b"caf\xe9", "7000", "10"),
        event("kernel", b"untimed", "7500", "NaN"),
        event("kernel", b"untimed", "\"soon\"", "10"),
        br#"{"name": "nested", "args": {"list": [{"name": 1}, {"name": 2}]}}"#.to_vec(),
        b"7".to_vec(),
        event("kernel", b"good", "8000", "10"),
        frame(br"C:\Users\"),
    ];
    let trailer = br#"], "deviceProperties": [{"id": 0}, {"id": 1}]}"#;
    [br#"{"traceEvents": ["#, &events.join(&b",\n"[..])[..], trailer].concat()
}

#[test]
#[ignore = "needs the Python package"]
fn the_handler_and_import_skip_the_same_events() -> Result<()> {
    let rig = Rig::new()?;
    let (agent, trace) = (rig.agent(&[])?, rig.path("trace.json"));
    std::fs::write(&trace, damaged_trace())?;
    let expect_copies = |copies: f64| {
        let expected = [
            ("gpu_kernel_execution_seconds_count", 3.0 * copies),
            ("gpu_kernel_execution_seconds_count kernel=good", 3.0 * copies),
            ("gpu_profiler_window_seconds_total", 0.1 * copies),
        ];
        await_sums(&agent, &expected).map(drop)
    };
    assert_eq!(run(script(&rig, "python3", "count_skipped").arg(&trace))?.trim(), "11");
    expect_copies(1.0)?;
    let report = run(rig.client(&["import"]).arg(&trace))?;
    for note in ["8 events that could not be read", "3 events with impossible times"] {
        assert!(report.contains(note), "{report}");
    }
    expect_copies(2.0)
}

#[test]
#[ignore = "needs the Python package, real PyTorch traces"]
fn the_handler_gives_the_totals_of_real_traces() -> Result<()> {
    let rig = Rig::new()?;
    let agent = rig.agent(&[])?;
    run(script(&rig, "python3", "hand_over").args(["alexnet", "triton"].map(real_trace)))?;
    expect_both_real_traces(&agent)
}

#[test]
#[ignore = "needs the Python package, PyTorch"]
fn real_pytorch_calls_the_handler_which_finds_no_gpu_events_on_the_cpu() -> Result<()> {
    let rig = Rig::new()?;
    let agent = rig.agent(&[])?;
    let saved =
        run(script(&rig, Outside::PyTorch.path(), "profile_on_cpu").arg(rig.path("traces")))?;
    assert!(
        crate::rig::refusal(&mut rig.client(&["import", saved.trim()]))?
            .contains("it has no GPU events")
    );
    agent.scrape()?.expect("gpu_profiler_windows_total", None)
}
