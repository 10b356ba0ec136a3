//! The child process. Its standard input is a socket that carries one JSON line each way for
//! each poll; standard output would not do, because NVML may print to it. Each GPU has one thread,
//! so that a hung GPU holds up no other, and is not asked again until its call returns.

use std::io::{BufRead as _, BufReader, Write as _};
use std::os::fd::AsFd as _;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use nvml_wrapper::Nvml;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::calls::explain;
use super::gpu::Gpu;
use super::xids::Watch;
use crate::devices::supervisor::Scope;
use crate::devices::{Condition, Device, Identity, Xid};
use crate::source::Status;

pub const POLLER_COMMAND: &str = "nvml-poller";
const MAX_GPUS: u32 = 256;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Question {
    pub scope: Scope,
    /// A GPU that takes longer than the first is late, and after the second it is stalled.
    pub wait: Duration,
    pub patience: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    pub gpus: Result<Vec<Device>, Status>,
    /// Since the last answer.
    pub xids: Vec<Xid>,
    pub xids_dropped: u64,
}

pub fn serve_as_poller(library: &Path) -> Result<()> {
    // A hung call would never notice the socket closing.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    rustix::thread::set_name(c"warpwatch-nvml")?;
    crate::sys::keep_heap_small();
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    // Also proves that the agent did not die before the line above.
    (&socket).write_all(b"\n")?;

    let nvml = match Nvml::builder().lib_path(library.as_os_str()).init() {
        Ok(nvml) => nvml,
        Err(error) => {
            let refusal = |_| Answer { gpus: Err(explain(&error)), xids: vec![], xids_dropped: 0 };
            return converse(&socket, refusal);
        }
    };
    let watch = Watch::new(&nvml);
    thread::scope(|threads| {
        let _watching = watch.start(threads)?;
        let mut workers = Vec::new();
        converse(&socket, |question| {
            let gpus = nvml.device_count().map_err(|error| explain(&error)).map(|count| {
                workers.truncate(count as usize);
                for index in workers.len() as u32..count.min(MAX_GPUS) {
                    workers.push(Worker::start(threads, &nvml, &watch, index));
                }
                poll(&mut workers, question)
            });
            let (xids, xids_dropped) = watch.take();
            Answer { gpus, xids, xids_dropped }
        })
    })
}

fn converse(mut socket: &UnixStream, mut answer: impl FnMut(Question) -> Answer) -> Result<()> {
    for line in BufReader::new(socket).lines() {
        let answer = answer(serde_json::from_str(&line?)?);
        socket.write_all((serde_json::to_string(&answer)? + "\n").as_bytes())?;
    }
    Ok(())
}

fn poll(workers: &mut [Worker], question: Question) -> Vec<Device> {
    let overdue: Vec<_> = workers.iter_mut().map(|worker| worker.ask(question)).collect();
    let answers = workers.iter_mut().zip(overdue);
    answers.map(|(worker, overdue)| worker.answer(question, overdue)).collect()
}

struct Worker {
    questions: SyncSender<Scope>,
    answers: Receiver<Device>,
    identity: Arc<Mutex<Identity>>,
    asked: Option<(Instant, Scope)>,
}

impl Worker {
    fn start<'scope>(
        threads: &'scope thread::Scope<'scope, '_>,
        nvml: &'scope Nvml,
        watch: &'scope Watch,
        index: u32,
    ) -> Self {
        let ((questions, asked), (answered, answers)) = (sync_channel(1), sync_channel(1));
        let identity = Arc::new(Mutex::new(Identity { index, ..Identity::default() }));
        let shared = identity.clone();
        // Without a thread the GPU never answers, and shows as stalled.
        let _ =
            thread::Builder::new().name(format!("gpu-{index}")).spawn_scoped(threads, move || {
                let mut gpu = Gpu::new(nvml, watch, index);
                let publish = |identity: &Identity| {
                    shared.lock().unwrap_or_else(PoisonError::into_inner).clone_from(identity);
                };
                asked.iter().try_for_each(|scope| answered.send(gpu.read(scope, publish)).ok());
            });
        Self { questions, answers, identity, asked: None }
    }

    /// Asks, unless a call is still out. Returns an answer that only just missed the last poll,
    /// for a GPU that is always a little slower than the interval.
    fn ask(&mut self, question: Question) -> Option<Device> {
        let mut overdue = None;
        if let Some((at, scope)) = self.asked {
            let answer = self.answers.try_recv().ok()?;
            let is_usable = scope == question.scope && at.elapsed() < 2 * question.patience;
            overdue = is_usable.then_some(answer);
        }
        self.asked = Some((Instant::now(), question.scope));
        let _ = self.questions.try_send(question.scope);
        overdue
    }

    fn answer(&mut self, question: Question, overdue: Option<Device>) -> Device {
        let busy_for = || self.asked.map_or(Duration::ZERO, |(at, _)| at.elapsed());
        let is_current = self.asked.is_some_and(|(_, scope)| scope == question.scope);
        let wait = question.wait.checked_sub(busy_for()).filter(|_| is_current);
        // Others may have used up the wait, so an answer that is there already still counts.
        let is_timely = is_current && busy_for() < question.patience + question.wait;
        if is_timely && let Ok(answer) = self.answers.recv_timeout(wait.unwrap_or_default()) {
            self.asked = None;
            return answer;
        }
        let condition =
            if busy_for() < question.patience { Condition::Late } else { Condition::Stalled };
        let identity = self.identity.lock().unwrap_or_else(PoisonError::into_inner).clone();
        overdue.unwrap_or_else(|| Device::silent(identity, condition))
    }
}
