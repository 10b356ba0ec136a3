//! Replays an event log against the one golden page, and makes the metrics reference from that.

use std::collections::BTreeSet;

use agent_common::event::direction;
use agent_common::ioctl::{self, Command};
use serde_json::json;

use super::*;
use crate::devices::{Figure, Figures, Instance, Witness, Xid};
use crate::engine::Export;
use crate::engine::recorder::Ending;
use crate::export::device_families::{FAMILIES, Series};
use crate::export::event_log::Line;
use crate::host::pod_resources::Assignment;
use crate::records;
use crate::source::Status;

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

/// One of each kind of thing that a poll can find. Every figure is 1.
fn add_devices(replay: &mut Replay) {
    use Figure::*;
    let ones = |all: &mut dyn Iterator<Item = Figure>| {
        let mut figures = Figures::default();
        all.for_each(|figure| figures.flag(figure, Some(true)));
        figures
    };
    let every_figure = &mut FAMILIES.iter().flat_map(|family| match family.series {
        Series::One(figure) => vec![figure],
        Series::By(_, all) => all.iter().map(|(_, figure)| *figure).collect(),
    });
    let resident = Resident {
        pid: 4000,
        memory_bytes: Some(1 << 30),
        utilization: Some(0.25),
        instance: Some(0),
        is_mps_client: true,
        info: Some(info(process(4000, 1), None)),
        ..Resident::default()
    };
    let instance = Instance {
        uuid: Some("MIG-a".to_owned()),
        gpu_instance: Some(1),
        figures: ones(
            &mut [
                MemoryUsed,
                MemoryFree,
                MemoryReserved,
                MemoryTotal,
                EngineActivity,
                SmActivity,
                SmOccupancy,
                TensorActivity,
                MemoryBandwidth,
                PcieReceive,
            ]
            .into_iter(),
        ),
        has_process_list: true,
        ..Instance::default()
    };
    let gpu = device(0, "GPU-a", vec![resident.clone()]);
    let gpu = Device { figures: ones(every_figure), instances: vec![instance], ..gpu };
    let lost = Device::silent(Identity { index: 1, ..Identity::default() }, Condition::Lost);
    replay.read(Source::Nvml, vec![gpu, lost]);
    let figures = ones(&mut [Temperature, Power, Utilization, MemoryUsed, MemoryTotal].into_iter());
    let npu =
        Device { figures, status: Some("normal".to_owned()), ..device(0, "npu-a", vec![resident]) };
    replay.read(Source::Rebellions, vec![npu]);

    let uuid = Some("GPU-a".to_owned());
    let xid = Xid { code: 31, uuid, pci_address: None, at: replay.now, witness: Witness::Nvml };
    replay.engine.apply(Input::Xids(vec![xid]));
    let workload = info(process(1, 1), Some("idle")).workload;
    let (resource, device_id) = ("nvidia.com/gpu".to_owned(), "GPU-a".to_owned());
    replay.engine.apply(Input::Assignments(vec![Assignment { workload, resource, device_id }]));
}

/// One record of each kind with every value, a profile, and a trace that is abandoned.
fn add_records_and_recordings(replay: &mut Replay) {
    let values: serde_json::Value =
        records::BUILT_IN.iter().map(|metric| (metric.key, 1)).collect();
    let lines = [
        json!({ "type": "kernel", "name": "gemm", "device": "GPU-a", "duration_ns": 50_000, "metrics": values }),
        json!({ "type": "memory", "operation": "peer", "bytes": 8, "duration_ns": 2, "metrics": { "memory_bandwidth": 4e9 } }),
        json!({ "type": "compilation", "name": "jit", "device": "GPU-a", "duration_ns": 1 }),
        json!({ "type": "window", "duration_ns": 1_000_000 }),
    ];
    let (id, workload) = (process(5000, 1).listed(), Arc::default());
    let all = lines.map(|line| records::parse(line.to_string().as_bytes(), &[]).unwrap());
    replay
        .engine
        .take_records(&records::Sender { id, comm: String::new(), workload, user: 0 }, all.into());

    replay.record(profile_of(1));
    replay.record(Plan::Trace(Default::default()));
    replay.engine.recorder.begin_waiting_ones(None, replay.now);
    replay.engine.read_profile("1", Ending::Now, &Vec::new).unwrap();
    replay.pass(Duration::from_nanos(1));
    assert_eq!(replay.engine.expire_recordings(&Vec::new).len(), 1);
}

fn replayed_page() -> String {
    let mut replay = Replay::new();
    let lines: Vec<Line> =
        RECORDING.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let first = ProcessId { pid: lines[0].pid, start_ns: lines[0].start_ns };
    lines.iter().for_each(|line| replay_line(&mut replay, line));
    replay.engine.apply(Input::Identified(first, Some((info(first, Some("0123456789ab")), None))));
    replay.poll(&[(first, "GPU-a")]);

    add_devices(&mut replay);
    add_records_and_recordings(&mut replay);
    for input in [
        Input::Status(Source::Probes, Status::healthy("")),
        Input::Export(Export {
            exporter: "otlp",
            endpoint: "http://collector:4318".into(),
            delivered: Some(Default::default()),
        }),
        Input::Status(Source::Nvml, Status::degraded("gpu_down", "")),
    ] {
        replay.engine.apply(input);
    }
    replay.pass_seconds(1);
    let mut snapshot = replay.engine.snapshot(&[]);
    snapshot.agent.event_log_dropped = Some(0);
    snapshot.agent.map_entries = vec![("processes", 1)];
    export::prometheus_text(&snapshot).unwrap().replace(env!("CARGO_PKG_VERSION"), "VERSION")
}

#[test]
fn the_recording_gives_the_golden_page() {
    sim::assert_golden("agent/tests/data/golden.prom", &replayed_page());
}

#[test]
fn the_metrics_reference_is_what_the_code_generates() {
    const SETS: [(&str, &str); 3] = [
        ("P", "pid comm namespace pod container slurm_job unit uuid generation"),
        ("D", "hostname uuid index"),
        ("W", "namespace pod container slurm_job unit"),
    ];
    let page = Page::parse(replayed_page()).unwrap();
    let mut text = "# Every metric\n\nGenerated from the code. [Metrics](../metrics.md) and [Devices](../devices.md) explain \
                    them, and the label sets\nD, W and P.\n\n| Name | Type | Labels | Meaning |\n|---|---|---|---|\n".to_owned();
    let comments: Vec<_> = page.text.lines().filter(|line| line.starts_with('#')).collect();
    for [help, kind] in comments.as_chunks().0 {
        let (name, help) = help["# HELP ".len()..].split_once(' ').unwrap();
        let samples = [page.select(name), page.select(&format!("{name}_count"))].concat();
        let labels: BTreeSet<_> = samples.iter().flat_map(|sample| sample.labels.keys()).collect();
        let has = |label: &str| labels.contains(&label.to_owned());
        let set = [has("pid"), has("hostname"), name.starts_with("gpu_")]
            .iter()
            .position(|is| *is)
            .map(|set| SETS[set]);
        let others = labels
            .iter()
            .filter(|label| set.is_none_or(|(_, all)| !all.split(' ').any(|one| one == **label)));
        let labels: Vec<_> = set
            .map(|(set, _)| set.to_owned())
            .into_iter()
            .chain(others.map(|label| format!("`{label}`")))
            .collect();
        text += &format!(
            "| `{name}` | {} | {} | {help} |\n",
            kind.rsplit(' ').next().unwrap(),
            labels.join(", ")
        );
    }
    sim::assert_golden("docs/reference/metrics.md", &text);
}
