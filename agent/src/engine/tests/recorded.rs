//! Replays an event log against the one golden page, and holds the manual to that page.

use std::path::Path;

use agent_common::event::direction;
use agent_common::ioctl::{self, Command};

use super::*;
use crate::export::event_log::Line;
use crate::source::{Source, Status};

/// Recorded from three processes. The second is on NVIDIA's libcuda 595 without a GPU, where every
/// call fails, and the others on the simulated driver. The third is still running.
const RECORDING: &str = include_str!("../../../tests/data/events.jsonl");

fn replay_line(replay: &mut Replay, line: &Line) {
    let origin = Origin { pid: line.pid, tid: line.tid, start_ns: line.start_ns };
    let text =
        |name: &str| line.details.get(name).and_then(|value| value.as_str()).unwrap_or_default();
    let lifecycle = Lifecycle { origin, comm: comm(text("comm")), ..Lifecycle::default() };
    match line.event.as_str() {
        "start" => replay.engine.observe(Event::Start(&lifecycle)),
        "exec" => replay.engine.observe(Event::Exec(&lifecycle)),
        "exit" => replay.engine.observe(Event::Exit(&lifecycle)),
        _ if text("name").is_empty() => replay.engine.observe(Event::Call(&call(line, origin))),
        _ => replay.engine.observe(Event::Named(&call(line, origin), text("name").as_bytes())),
    }
}

fn call(line: &Line, origin: Origin) -> Call {
    let details = serde_json::Value::Object(line.details.clone());
    let number = |value: &serde_json::Value| value.as_u64().unwrap_or(0);
    let mut directions = 0..direction::COUNT as u8;
    let mut call = Call {
        flags: details["result"].as_i64().map_or(0, |_| Call::RETURNED),
        direction: directions
            .find(|code| export::direction_name(*code) == details["direction"])
            .unwrap_or(0),
        result: details["result"].as_i64().unwrap_or(0) as i32,
        time_ns: line.time_ns,
        duration_ns: number(&details["duration_ns"]),
        stream: number(&details["stream"]),
        context: number(&details["context"]),
        args: std::array::from_fn(|index| number(&details["operands"][index])),
        origin,
        ..Call::default()
    };
    call.args[0] |= number(&details["bytes"]) | number(&details["handle"]);
    if details["grid"].is_array() {
        call.flags |= Call::GEOMETRY;
        [call.launch_mut().grid, call.launch_mut().block] = ["grid", "block"]
            .map(|name| std::array::from_fn(|axis| number(&details[name][axis]) as u32));
    }
    if details["api"] == "ioctl" {
        let mut commands = (0..256).map(|number| Command { minor: Some(255), number });
        let command =
            commands.find(|command| crate::cuda::ioctl_name(*command) == details["command"]);
        return Call { api: ioctl::API, stream: command.unwrap().to_bits(), ..call };
    }
    Call { api: Api::index_of(details["api"].as_str().unwrap()), ..call }
}

fn replayed_page() -> String {
    let mut replay = Replay::new();
    let lines: Vec<Line> =
        RECORDING.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let first = ProcessId { pid: lines[0].pid, start_ns: lines[0].start_ns };
    lines.iter().for_each(|line| replay_line(&mut replay, line));
    replay.engine.apply(Input::Identified(first, Some((info(first, Some("0123456789ab")), None))));
    replay.poll(&[(first, "GPU-a")]);

    let untraced = Some(info(process(4000, 1), None));
    let resident = Resident {
        pid: 4000,
        memory_bytes: Some(1 << 30),
        utilization: Some(0.25),
        info: untraced,
    };
    let gpu = Gpu {
        uuid: Some("GPU-a".to_owned()),
        up: true,
        model: Some("Simulated GPU".to_owned()),
        temperature_celsius: Some(61.0),
        utilization: Some(0.8),
        power_watts: Some(250.5),
        memory_used_bytes: Some(3 << 30),
        memory_total_bytes: Some(80 << 30),
        processes: Some(vec![resident]),
        ..Gpu::default()
    };
    for input in [
        Input::Gpus(vec![gpu, Gpu { index: 1, ..Gpu::default() }]),
        Input::Status(Source::Probes, Status::healthy("")),
        Input::Status(Source::Nvml, Status::degraded("gpu_down", "")),
    ] {
        replay.engine.apply(input);
    }
    replay.pass_seconds(1);
    let mut snapshot = replay.engine.snapshot(&[]);
    snapshot.agent.event_log_dropped = Some(0);
    export::prometheus_text(&snapshot).unwrap().replace(env!("CARGO_PKG_VERSION"), "VERSION")
}

#[test]
fn the_recording_gives_the_golden_page() {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/golden.prom");
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        std::fs::write(&golden, replayed_page()).unwrap();
    }
    let expected = std::fs::read_to_string(golden).unwrap();
    assert!(
        replayed_page() == expected,
        "the page has changed; set UPDATE_GOLDEN=1 and review the diff"
    );
}

#[test]
fn the_manual_names_every_metric() {
    let manual = include_str!("../../../../docs/metrics.md");
    for line in replayed_page().lines() {
        let Some((name, _)) = line.strip_prefix("# TYPE ").and_then(|rest| rest.split_once(' '))
        else {
            continue;
        };
        let twin = name.replace("gpu_workload_", "gpu_process_");
        assert!([name, &twin].iter().any(|name| manual.contains(&format!("`{name}`"))), "{name}");
    }
}
