//! Replays an event log against the one golden page, and holds the manual to that page.

use std::path::Path;

use agent_common::event::direction;

use super::*;
use crate::export::event_log::Line;
use crate::probes::Attachments;
use crate::source::{Source, Status};

/// Recorded from two processes: one on the simulated driver, and one on NVIDIA's libcuda 595
/// without a GPU, where every call fails.
const RECORDING: &str = include_str!("../../../tests/data/events.jsonl");

fn replay_line(replay: &mut Replay, line: &Line) {
    let origin = Origin { pid: line.pid, tid: line.tid, start_ns: line.start_ns };
    let text =
        |name: &str| line.details.get(name).and_then(|value| value.as_str()).unwrap_or_default();
    let number = |name: &str| line.details.get(name).and_then(|value| value.as_u64());
    let lifecycle = Lifecycle { origin, comm: comm(text("comm")), ..Lifecycle::default() };
    match line.event.as_str() {
        "start" => replay.engine.observe(Event::Start(&lifecycle)),
        "exec" => replay.engine.observe(Event::Exec(&lifecycle)),
        "exit" => replay.engine.observe(Event::Exit(&lifecycle)),
        _ => {
            let mut directions = 0..direction::COUNT as u8;
            replay.engine.observe(Event::Call(&Call {
                api: Api::index_of(text("api")),
                flags: number("result").map_or(0, |_| Call::RETURNED),
                direction: directions
                    .find(|code| export::direction_name(*code) == text("direction"))
                    .unwrap_or(0),
                result: number("result").unwrap_or(0) as i32,
                duration_ns: number("duration_ns").unwrap_or(0),
                args: [number("bytes").unwrap_or(0), 0, 0, 0, 0],
                origin,
                ..Call::default()
            }));
        }
    }
}

fn replayed_page() -> String {
    let mut replay = Replay::new();
    let lines: Vec<Line> =
        RECORDING.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let first = ProcessId { pid: lines[0].pid, start_ns: lines[0].start_ns };
    lines.iter().for_each(|line| replay_line(&mut replay, line));
    replay.engine.apply(Input::Identified(first, Some(info(first, Some("0123456789ab")))));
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
    let skipped = [("library_unusable", 1)].into();
    for input in [
        Input::Gpus(vec![gpu, Gpu { index: 1, ..Gpu::default() }]),
        Input::Attachments(Attachments { links: "multi", results: "all", libraries: 2, skipped }),
        Input::Status(Source::Probes, Status::healthy("")),
        Input::Status(Source::Nvml, Status::degraded("gpu_down", "")),
    ] {
        replay.engine.apply(input);
    }
    replay.pass_seconds(1);
    let mut snapshot = replay.engine.snapshot();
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
