//! The child process. Its standard input is a socket that carries lines of JSON both ways; standard
//! output would not do, because NVML may print to it.

use std::io::{self, BufRead as _, BufReader, Write as _};
use std::os::fd::AsFd as _;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nvml_wrapper::Nvml;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use warpwatch_model::device::{Device, PollScope, Xid};
use warpwatch_model::source::SourceStatus;
use warpwatch_runtime::sys;

use super::calls::explain;
use super::worker::{self, Worker};
use super::xids::Watch;

pub const POLLER_COMMAND: &str = "nvml-poller";
const MAX_GPUS: u32 = 256;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Question {
    pub scope: PollScope,
    /// A GPU whose poll takes longer than this is late.
    pub wait: Duration,
    /// A GPU with one call that takes longer than this is stalled.
    pub patience: Duration,
}

pub type Answer = Result<Vec<Device>, SourceStatus>;

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Started,
    Answer(Answer),
    /// Sent at once, since a fault is often the last thing before a hang.
    Xid(Xid),
}

pub fn serve_as_poller(library: &Path) -> Result<()> {
    // A hung call would never notice the socket closing.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    rustix::thread::set_name(c"warpwatch-nvml")?;
    sys::keep_heap_small();
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let writer = Mutex::new(&socket);
    let send = |message: Message| {
        let line = serde_json::to_string(&message)? + "\n";
        writer.lock().unwrap_or_else(PoisonError::into_inner).write_all(line.as_bytes())
    };
    // This fails if the agent died before the signal was set up.
    send(Message::Started)?;
    let converse = |answer: &mut dyn FnMut(Question) -> Answer| {
        for line in BufReader::new(&socket).lines() {
            send(Message::Answer(answer(serde_json::from_str(&line?)?)))?;
        }
        Ok(())
    };

    let nvml = match Nvml::builder().lib_path(library.as_os_str()).init() {
        Ok(nvml) => nvml,
        Err(error) => return converse(&mut |_| Err(explain(&error))),
    };
    let watch = Watch::new(&nvml);
    thread::scope(|threads| {
        let _watching = watch.start(threads, |xid| drop(send(Message::Xid(xid))))?;
        let mut workers = Vec::new();
        converse(&mut |question| {
            let count = nvml.device_count().map_err(|error| explain(&error))?;
            workers.truncate(count as usize);
            for index in workers.len() as u32..count.min(MAX_GPUS) {
                workers.push(Worker::start(threads, &nvml, &watch, index));
            }
            worker::poll(&mut workers, question)
        })
    })
}
