//! `--event-log`: turns an event from the probes' ring buffer into a line of JSON.
//! docs/reference/exports.md has the format.

use agent_common::communicator::{CommunicationArgs, Identity};
use agent_common::event::{Call, Event, Lifecycle, Origin};
use agent_common::ioctl::{self, IoctlCommand};
use agent_common::range::flag;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use warpwatch_model::cuda::{self, Api, Operation, direction_name};
use warpwatch_model::process::ExitStatus;
use warpwatch_model::text;

const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct EventLogLine {
    pub version: u32,
    /// The kind of event: `call`, `range_begin`, `range_end`, `fork`, `start`, `exec` or `exit`.
    pub event: String,
    /// When the event happened, on the monotonic clock.
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    /// When the process started, which tells it from another process with the same pid.
    pub start_ns: u64,
    /// The further fields, which depend on the kind of event.
    #[serde(flatten)]
    pub details: serde_json::Map<String, Value>,
}

impl EventLogLine {
    /// Returns `None` for an event that the log leaves out.
    pub fn of(event: Event) -> Option<Self> {
        let call_line = |call: &Call, name| {
            Self::new("call", call.origin, call.time_ns, call_details(call, name))
        };
        let lifecycle_line = |kind, event: &Lifecycle| {
            let details = json!({ "comm": text::label_until_nul(&event.comm) });
            Self::new(kind, event.origin, event.time_ns, details)
        };
        match event {
            Event::Call(call) => call_line(call, None),
            Event::Named(call, name) => call_line(call, Some(name)),
            Event::Range(mark, _) if mark.flags & flag::END != 0 => {
                Self::new("range_end", mark.origin, mark.time_ns, json!({ "id": mark.id }))
            }
            Event::Range(mark, name) => {
                let details = json!({ "id": mark.id, "name": String::from_utf8_lossy(name) });
                Self::new("range_begin", mark.origin, mark.time_ns, details)
            }
            Event::Fork(fork) => {
                Self::new("fork", fork.origin, fork.time_ns, json!({ "parent": fork.parent.pid }))
            }
            Event::Start(event) => lifecycle_line("start", event),
            Event::Exec(event) => lifecycle_line("exec", event),
            Event::Exit(event) => {
                Self::new("exit", event.origin, event.time_ns, exit_details(event))
            }
            Event::Cgroups(..) | Event::WatchedFork(_) | Event::WatchedExit(_) => None,
        }
    }

    /// Returns `None` unless `details` is a JSON object.
    fn new(kind: &str, origin: Origin, time_ns: u64, details: Value) -> Option<Self> {
        let Value::Object(details) = details else { return None };
        let Origin { pid, tid, start_ns } = origin;
        let event = kind.to_owned();
        Some(Self { version: FORMAT_VERSION, event, time_ns, pid, tid, start_ns, details })
    }
}

/// The fields of an exit's line. A value that the probes have not read is left out.
fn exit_details(exit: &Lifecycle) -> Value {
    let mut details = json!({ "comm": text::label_until_nul(&exit.comm) });
    let read = exit.exit_details();
    match read.known_wait_status().map(ExitStatus::from_wait_status) {
        Some(ExitStatus::Code(code)) => details["exit_code"] = code.into(),
        Some(ExitStatus::Signal(signal)) => details["signal"] = signal.into(),
        None => {}
    }
    if let Some(uid) = read.known_uid() {
        details["uid"] = uid.into();
    }
    if let Some(group) = read.known_process_group() {
        details["process_group"] = group.into();
    }
    details
}

/// The fields of a call's line. A value that the probes have not seen is left out.
fn call_details(call: &Call, name: Option<&[u8]>) -> Value {
    let mut details = json!({});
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
    // A call that is no known CUDA function is an ioctl, or a function that the user has probed.
    let Some(api) = Api::get(call.api) else {
        details["api"] = if call.api == ioctl::API { "ioctl" } else { "custom" }.into();
        if call.api == ioctl::API {
            // An ioctl has no stream, so its event carries the command in that field.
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
        Operation::Collective | Operation::Send | Operation::Receive => {
            add_communication(&mut details, api, call.communication())
        }
        _ => details["operands"] = call.args[..4].into(),
    }
    if call.flags & Call::GEOMETRY != 0 {
        details["grid"] = launch.grid.to_vec().into();
        details["block"] = launch.block.to_vec().into();
        details["shared_bytes"] = launch.shared_bytes.into();
    }
    details
}

fn add_communication(details: &mut Value, api: &Api, operation: &CommunicationArgs) {
    details["handle"] = operation.address.into();
    details["count"] = operation.count.into();
    details["data_type"] = operation.data_type.into();
    if api.has_peer() {
        details["peer"] = operation.peer.into();
    }
    if operation.identity.is_valid() {
        let Identity { hash, rank, size, device } = operation.identity;
        details["communicator"] = format!("{hash:016x}").into();
        details["rank"] = rank.into();
        details["ranks"] = size.into();
        details["device"] = device.into();
    }
}
