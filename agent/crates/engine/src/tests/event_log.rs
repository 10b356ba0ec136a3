//! Turns the lines of an event log back into events.

use agent_common::communicator::{CommunicationArgs, Identity};
use agent_common::event::{ExitDetails, direction};
use agent_common::ioctl::{self, IoctlCommand};
use agent_common::range::{RangeMark, flag};
use warpwatch_model::cuda::{self, direction_name};

use super::*;
use warpwatch_export::event_log::EventLogLine;

pub fn parse(log: &str) -> Vec<EventLogLine> {
    log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn replay_line(replay: &mut Replay, line: &EventLogLine) {
    let origin = Origin { pid: line.pid, tid: line.tid, start_ns: line.start_ns };
    let text =
        |name: &str| line.details.get(name).and_then(|value| value.as_str()).unwrap_or_default();
    let (time_ns, comm) = (line.time_ns, comm(text("comm")));
    let mut lifecycle = Lifecycle { origin, time_ns, comm, ..Lifecycle::default() };
    *lifecycle.exit_details_mut() = exit_details(line);
    match line.event.as_str() {
        "start" => replay.engine.observe(Event::Start(&lifecycle)),
        "exec" => replay.engine.observe(Event::Exec(&lifecycle)),
        "fork" => {
            // The log has only the parent's pid, and a replay needs nothing that a child inherits.
        }
        "exit" => replay.engine.observe(Event::Exit(&lifecycle)),
        "range_begin" | "range_end" => {
            let flags = if line.event == "range_end" { flag::END } else { 0 };
            let id = line.details["id"].as_u64().unwrap();
            let mark = RangeMark { flags, origin, time_ns, id, ..RangeMark::default() };
            replay.engine.observe(Event::Range(&mark, text("name").as_bytes()));
        }
        _ if text("name").is_empty() => replay.engine.observe(Event::Call(&call(line))),
        _ => replay.engine.observe(Event::Named(&call(line), text("name").as_bytes())),
    }
}

fn exit_details(line: &EventLogLine) -> ExitDetails {
    let number = |name: &str| Some(line.details.get(name)?.as_u64()? as u32);
    let (status, uid) =
        (number("exit_code").map(|code| code << 8).or(number("signal")), number("uid"));
    ExitDetails {
        flags: status.map_or(0, |_| ExitDetails::HAS_STATUS)
            | uid.map_or(0, |_| ExitDetails::HAS_UID),
        wait_status: status.unwrap_or(0),
        uid: uid.unwrap_or(0),
        process_group: number("process_group").unwrap_or(0),
    }
}

pub fn call(line: &EventLogLine) -> Call {
    let origin = Origin { pid: line.pid, tid: line.tid, start_ns: line.start_ns };
    let details = serde_json::Value::Object(line.details.clone());
    let number = |value: &serde_json::Value| value.as_u64().unwrap_or(0);
    let mut directions = 0..direction::COUNT as u8;
    let mut call = Call {
        flags: details["result"].as_i64().map_or(0, |_| Call::RETURNED),
        direction: directions
            .find(|code| direction_name(*code) == details["direction"])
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
        let mut commands = (0..256).map(|number| IoctlCommand { minor: Some(255), number });
        let command = commands.find(|command| cuda::ioctl_name(*command) == details["command"]);
        return Call { api: ioctl::API, stream: command.unwrap().to_bits(), ..call };
    }
    if details["count"].is_u64() {
        let hash = details["communicator"].as_str().map(|hash| u64::from_str_radix(hash, 16));
        let identity = Identity {
            hash: hash.map_or(0, Result::unwrap),
            rank: number(&details["rank"]) as u32,
            size: number(&details["ranks"]) as u32,
            device: number(&details["device"]) as u16,
        };
        *call.communication_mut() = CommunicationArgs {
            count: number(&details["count"]),
            address: number(&details["handle"]),
            identity,
            data_type: number(&details["data_type"]) as u16,
            peer: details["peer"].as_i64().unwrap_or(0) as i32,
        };
    }
    Call { api: Api::index_of(details["api"].as_str().unwrap()), ..call }
}

#[test]
fn the_event_log_of_every_release_replays_whole() -> anyhow::Result<()> {
    for release in std::fs::read_dir(sim::repository().join("agent/tests/data/releases"))? {
        let lines = parse(&std::fs::read_to_string(release?.path().join("events.jsonl"))?);
        let mut replay = Replay::new();
        lines.iter().for_each(|line| replay_line(&mut replay, line));
        let page = replay.page();
        let calls = lines.iter().filter(|line| line.event == "call").count();
        page.expect("gpu_workload_calls_total", calls as f64)?;
        page.expect(WORKLOAD_LAUNCHES, 14.0)?;
        page.expect("gpu_kernel_launches_total kernel=sim::gemm", 2.0)?;
        page.expect("gpu_workload_memcpy_bytes_total direction=host_to_device", 2048.0)?;
        page.expect("gpu_workload_allocation_failures_total", 1.0)?;
    }
    Ok(())
}

#[test]
fn an_operation_of_nccl_comes_back_from_its_line() {
    let identity = Identity { hash: 0xf00d << 48, rank: 3, size: 8, device: 2 };
    let arguments = CommunicationArgs { count: 9, address: 0x100, identity, data_type: 6, peer: 5 };
    let send = Call { stream: 7, ..Replay::new().operation(process(1, 2), "ncclSend", arguments) };
    assert_eq!(call(&EventLogLine::of(Event::Call(&send)).unwrap()), send);
}
