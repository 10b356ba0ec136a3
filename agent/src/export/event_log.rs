//! `--event-log`: every ring event as a line of JSON. docs/configuration.md has the format.

use std::fs::File;
use std::io::{self, BufWriter, Write as _};
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use agent_common::event::{Call, Event, Lifecycle};
use agent_common::ioctl::{self, Command};
use anyhow::{Context as _, Result, ensure};
use serde::{Deserialize, Serialize};

use super::metrics::direction_name;
use crate::cuda::{self, Api, Operation};
use crate::text;

/// A ring record, in words so that it stays aligned.
type Record = Vec<u64>;

const FORMAT_VERSION: u32 = 1;
const QUEUE_CAPACITY: usize = 65_536;
const MAX_FILE_BYTES: u64 = 1 << 30;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Line {
    pub version: u32,
    pub event: String,
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub start_ns: u64,
    #[serde(flatten)]
    pub details: serde_json::Map<String, serde_json::Value>,
}

impl Line {
    fn of(event: Event) -> Option<Self> {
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
            details["command"] = cuda::ioctl_name(Command::from_bits(call.stream)).into();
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

pub struct EventLog {
    queue: SyncSender<Record>,
    dropped: Arc<AtomicU64>,
}

impl EventLog {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let mut options = File::options();
            // The agent is root: no link may redirect it, and no FIFO may hold it up.
            options
                .append(true)
                .create(true)
                .mode(0o600)
                .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
            let file = options.open(path)?;
            ensure!(file.metadata()?.is_file(), "it is not a regular file");
            Ok(file)
        };
        let file =
            open().with_context(|| format!("cannot open the event log {}", path.display()))?;
        let (queue, events) = sync_channel(QUEUE_CAPACITY);
        let dropped = Arc::new(AtomicU64::new(0));
        let log = Self { queue, dropped: dropped.clone() };
        std::thread::Builder::new().name("event-log".into()).spawn(move || {
            if let Err(error) = write(file, &events) {
                log::warn!("the event log has stopped: {error}");
            }
            for _ in events {
                dropped.fetch_add(1, Ordering::Relaxed);
            }
        })?;
        Ok(log)
    }

    pub fn record(&self, record: &[u8]) {
        if self.queue.try_send(bytemuck::pod_collect_to_vec(record)).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }
}

fn write(file: File, events: &Receiver<Record>) -> io::Result<()> {
    let mut size = file.metadata()?.len();
    let mut file = BufWriter::new(file);
    while let Ok(first) = events.recv() {
        for record in std::iter::once(first).chain(events.try_iter()) {
            let event = Event::decode(bytemuck::cast_slice(&record));
            let Some(line) = event.and_then(Line::of) else { continue };
            let line = serde_json::to_string(&line)? + "\n";
            file.write_all(line.as_bytes())?;
            size += line.len() as u64;
            if size >= MAX_FILE_BYTES {
                file.flush()?;
                return Err(io::Error::other("it has reached 1 GiB"));
            }
        }
        file.flush()?;
    }
    Ok(())
}
