//! `--event-log`: every ring event as a line of JSON. docs/configuration.md has the format.

use agent_common::event::{Call, Event, Lifecycle};
use agent_common::ioctl::{self, IoctlCommand};
use serde::{Deserialize, Serialize};
use warpwatch_model::cuda::{self, Api, Operation, direction_name};
use warpwatch_model::text;

const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct EventLogLine {
    pub version: u32,
    pub event: String,
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub start_ns: u64,
    #[serde(flatten)]
    pub details: serde_json::Map<String, serde_json::Value>,
}

impl EventLogLine {
    /// `None` for an event that the log leaves out.
    pub fn of(event: Event) -> Option<Self> {
        let lifecycle = |name, event: &Lifecycle| {
            let details = serde_json::json!({ "comm": text::label_until_nul(&event.comm) });
            (name, event.origin, event.time_ns, details)
        };
        let (name, origin, time_ns, details) = match event {
            Event::Call(call) => ("call", call.origin, call.time_ns, call_details(call, None)),
            Event::Named(call, name) => {
                ("call", call.origin, call.time_ns, call_details(call, Some(name)))
            }
            Event::Fork(event) => (
                "fork",
                event.origin,
                event.time_ns,
                serde_json::json!({ "parent": event.parent.pid }),
            ),
            Event::Start(event) => lifecycle("start", event),
            Event::Exec(event) => lifecycle("exec", event),
            Event::Exit(event) => lifecycle("exit", event),
            Event::Cgroups(..) | Event::WatchedFork(_) | Event::WatchedExit(_) => return None,
        };
        Some(Self {
            version: FORMAT_VERSION,
            event: name.to_owned(),
            time_ns,
            pid: origin.pid,
            tid: origin.tid,
            start_ns: origin.start_ns,
            details: if let serde_json::Value::Object(map) = details {
                map
            } else {
                Default::default()
            },
        })
    }
}

/// What is not known is left out.
fn call_details(call: &Call, name: Option<&[u8]>) -> serde_json::Value {
    let mut details = serde_json::json!({});
    if let Some(result) = call.outcome() {
        details["result"] = result.into();
        details["duration_ns"] = call.duration_ns.into();
    }
    if call.context != 0 {
        details["context"] = call.context.into();
    }
    if let Some(name) = name {
        details["name"] = String::from_utf8_lossy(name).into();
    }
    let Some(api) = Api::get(call.api) else {
        details["api"] = if call.api == ioctl::API { "ioctl" } else { "custom" }.into();
        if call.api == ioctl::API {
            details["command"] = cuda::ioctl_name(IoctlCommand::from_bits(call.stream)).into();
        }
        return details;
    };
    details["api"] = api.symbol.into();
    if api.operation == Operation::Copy {
        details["direction"] = direction_name(call.direction).into();
    }
    if call.flags & Call::INCOMPLETE != 0 {
        return details;
    }
    details["stream"] = call.stream.into();
    let launch = call.launch();
    match api.operation {
        Operation::Copy => details["bytes"] = call.copy().bytes.into(),
        Operation::Launch | Operation::GraphLaunch => details["handle"] = launch.handle.into(),
        _ => details["operands"] = call.args[..4].into(),
    }
    if call.flags & Call::GEOMETRY != 0 {
        details["grid"] = launch.grid.to_vec().into();
        details["block"] = launch.block.to_vec().into();
        details["shared_bytes"] = launch.shared_bytes.into();
    }
    details
}
