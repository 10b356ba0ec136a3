//! Replays rows of the GPU check: their events and NVML readings go into the engine, whose counts
//! and states have to agree with those that the agent served. Each is a folder from evidence.zip.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;

use super::*;
use warpwatch_export::event_log::EventLogLine;

/// Names an unpacked evidence.zip, to replay in place of the rows that are kept as fixtures.
const FOLDER_VARIABLE: &str = "GPU_CHECK_EVIDENCE";
const COUNTERS: [&str; 10] = [
    "calls",
    "kernel_launches",
    "graph_launches",
    "captured_launches",
    "memcpy",
    "memcpy_bytes",
    "memset",
    "allocations",
    "api_errors",
    "ioctls",
];

enum Moment<'a> {
    Event(&'a EventLogLine),
    Reading(&'a Value),
    /// The agent gave this process this state, and gave it the same just before and after.
    State(u32, &'a Value),
}

/// A row's files. Their times are on one monotonic clock.
struct Row {
    lines: Vec<EventLogLine>,
    readings: Vec<Value>,
    overviews: Vec<Value>,
    workers: Vec<ProcessId>,
    served: Page,
}

fn json_lines(path: &Path) -> Result<Vec<Value>> {
    Ok(std::fs::read_to_string(path)?
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<_, _>>()?)
}

fn read_page(path: &Path) -> Result<Page> {
    Page::parse(std::fs::read_to_string(path)?)
}

/// The log has a call when it has returned.
fn logged_at_ns(line: &EventLogLine) -> u64 {
    line.time_ns + line.details.get("duration_ns").and_then(Value::as_u64).unwrap_or_default()
}

fn observe(replay: &mut Replay, line: &EventLogLine) {
    event_log::replay_line(replay, line);
    // The engine shows no process until its lookup is answered, and the log has no such answers.
    if matches!(line.event.as_str(), "start" | "exec") {
        let id = ProcessId { pid: line.pid, start_ns: line.start_ns };
        replay.engine.apply(Input::Identified(id, Some((info(id, None), None))));
    }
}

impl Row {
    /// `None` unless the row has every event of its workers.
    fn read(folder: &Path) -> Result<Option<Self>> {
        let has = |name| folder.join(name).exists();
        if !has("events.jsonl") || !has("metrics.prom") || has("cut.txt") {
            return Ok(None);
        }
        let (start, served) =
            (read_page(&folder.join("start.prom"))?, read_page(&folder.join("metrics.prom"))?);
        let gaps = ["events_lost", "events_spilled", "event_log_dropped"]
            .map(|name| format!("warpwatch_{name}_total"));
        let about = json_lines(&folder.join("row.json"))?.remove(0);
        let mut lines = event_log::parse(&std::fs::read_to_string(folder.join("events.jsonl"))?);
        lines.retain(|line| {
            about["pids"].as_array().is_some_and(|pids| pids.contains(&line.pid.into()))
        });
        if lines.is_empty() || gaps.iter().any(|counter| start.sum(counter) != served.sum(counter))
        {
            return Ok(None);
        }
        let mut workers: Vec<_> =
            lines.iter().map(|line| ProcessId { pid: line.pid, start_ns: line.start_ns }).collect();
        workers.sort_by_key(|id| id.pid);
        workers.dedup();
        let overviews = if has("overviews.jsonl") {
            json_lines(&folder.join("overviews.jsonl"))?
        } else {
            Vec::new()
        };
        Ok(Some(Self {
            lines,
            readings: json_lines(&folder.join("nvml.jsonl"))?,
            overviews,
            workers,
            served,
        }))
    }

    fn moments(&self) -> Vec<(u64, Moment<'_>)> {
        let time_of = |value: &Value| value["time_ns"].as_u64().unwrap_or_default();
        let mut moments: Vec<_> =
            self.lines.iter().map(|line| (logged_at_ns(line), Moment::Event(line))).collect();
        moments.extend(
            self.readings.iter().map(|reading| (time_of(reading), Moment::Reading(reading))),
        );
        for ProcessId { pid, .. } in &self.workers {
            for looks in self.overviews.array_windows::<3>() {
                let [before, now, after] = looks.each_ref().map(|look| {
                    let mut processes = look["overview"]["processes"].as_array()?.iter();
                    Some(&processes.find(|process| process["pid"] == *pid)?["state"])
                });
                if let Some(state) = now.filter(|_| before == now && now == after) {
                    moments.push((time_of(&looks[1]), Moment::State(*pid, state)));
                }
            }
        }
        moments.sort_by_key(|(time_ns, _)| *time_ns);
        moments
    }

    /// Gives the engine one GPU's reading, with those of its processes that are workers.
    fn poll(&self, replay: &mut Replay, reading: &Value) {
        let entries = |name: &str| reading[name]["values"].as_array().into_iter().flatten();
        let listed_process = |entry: &Value| {
            let id = *self.workers.iter().find(|id| entry[0] == id.pid)?;
            let sample = entries("samples").find(|sample| sample[0] == id.pid);
            let percent = sample.and_then(|sample| sample[2].as_f64()).unwrap_or_default();
            Some(DeviceProcess {
                pid: id.pid,
                memory_bytes: entry[1].as_u64(),
                utilization: Some(percent / 100.0),
                info: Some(info(id, None)),
                ..DeviceProcess::default()
            })
        };
        let uuid = reading["uuid"]["values"][0].as_str().unwrap_or_default();
        let listed: Vec<_> = entries("processes").filter_map(listed_process).collect();
        let identified = listed.iter().filter_map(|process| process.info.as_ref());
        let placements = identified.map(|info| ProcessPlacement {
            process: info.id,
            uuid: Some(uuid.into()),
            gpu_instance: None,
        });
        replay.engine.apply(Input::Placements {
            polled_at: replay.now,
            placements: placements.collect(),
            unlisted: Vec::new(),
        });
        replay.read(Source::NVML, vec![device(0, uuid, listed)]);
    }

    /// The state that the engine gives a process now, with the calls that were then in flight.
    fn state_of(&self, replay: &mut Replay, pid: u32) -> Result<Value> {
        let now_ns = replay.now.as_nanos() as u64;
        let in_flight =
            self.lines.iter().filter(|line| (line.time_ns..logged_at_ns(line)).contains(&now_ns));
        replay.scan_maps(in_flight.map(event_log::call));
        let snapshot = replay.diagnosed();
        replay.engine.end_turn();
        let process = warpwatch_analysis::overview(&snapshot)
            .processes
            .into_iter()
            .find(|row| row.pid == pid);
        Ok(serde_json::to_value(process.map(|process| process.state))?)
    }

    /// Returns how many states were compared.
    fn replay(&self) -> Result<usize> {
        let moments = self.moments();
        let mut replay = Replay::beginning_at(Duration::from_nanos(moments[0].0));
        let mut states = 0;
        for (time_ns, moment) in moments {
            replay.pass(Duration::from_nanos(time_ns) - replay.now);
            match moment {
                Moment::Event(line) => observe(&mut replay, line),
                Moment::Reading(reading) => self.poll(&mut replay, reading),
                Moment::State(pid, served) => {
                    let state = self.state_of(&mut replay, pid)?;
                    ensure!(state == *served, "at {time_ns}, {pid} is {state}, and was {served}");
                    states += 1;
                }
            }
        }
        let page = replay.page();
        for ProcessId { pid, .. } in &self.workers {
            for counter in COUNTERS {
                let selector = format!("gpu_process_{counter}_total pid={pid}");
                page.expect(&selector, self.served.sum(&selector))?;
            }
        }
        Ok(states)
    }
}

#[test]
fn the_saved_rows_of_the_gpu_check_give_the_counts_and_states_that_were_served() -> Result<()> {
    let fixtures = sim::repository().join("agent/tests/data/gpu-check");
    let rows = std::env::var_os(FOLDER_VARIABLE).map_or(fixtures.clone(), PathBuf::from);
    let mut states = Vec::new();
    for folder in std::fs::read_dir(&rows)? {
        let folder = folder?.path();
        let replayed = Row::read(&folder).and_then(|row| row.map(|row| row.replay()).transpose());
        match replayed.with_context(|| folder.display().to_string())? {
            Some(compared) => states.push(compared),
            None => ensure!(rows != fixtures, "{} has no whole event log", folder.display()),
        }
    }
    ensure!(!states.is_empty(), "no row has a whole event log");
    ensure!(rows != fixtures || !states.contains(&0), "a fixture has no state to compare");
    Ok(())
}
