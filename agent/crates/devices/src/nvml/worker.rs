//! Each GPU has one thread in the poller, so that a hung GPU holds up no other, and is not asked
//! again until its call returns.

use std::cell::OnceCell;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use nvml_wrapper::Nvml;
use warpwatch_model::device::{Device, DeviceCondition, DeviceIdentity, PollScope};

use super::gpu::{Gpu, Reading};
use super::poller::{Answer, Question};
use super::xids::Watch;

/// What can be known about a poll that has not ended.
struct Progress {
    identity: DeviceIdentity,
    last_return: Instant,
    longest_call: Duration,
}

type Shared = Arc<Mutex<Progress>>;

fn lock(progress: &Shared) -> MutexGuard<'_, Progress> {
    progress.lock().unwrap_or_else(PoisonError::into_inner)
}

thread_local!(static OWN: OnceCell<Shared> = const { OnceCell::new() });

fn update_own(update: impl FnOnce(&mut Progress)) {
    OWN.with(|own| own.get().map(|progress| update(&mut lock(progress))));
}

/// Tells a slow GPU from a hung one.
pub fn note_return() {
    update_own(|own| {
        own.longest_call = own.longest_call.max(own.last_return.elapsed());
        own.last_return = Instant::now();
    });
}

pub fn note_identity(identity: &DeviceIdentity) {
    update_own(|own| own.identity.clone_from(identity));
}

pub fn poll(workers: &mut [Worker], question: Question) -> Answer {
    let overdue: Vec<_> = workers.iter_mut().map(|worker| worker.ask(question)).collect();
    let readings = workers.iter_mut().zip(overdue);
    let readings = readings.map(|(worker, overdue)| worker.answer(question, overdue));
    let (gpus, refusals): (Vec<_>, Vec<_>) = readings.unzip();
    // What refuses every GPU alike is the library's trouble, and not theirs.
    match refusals.into_iter().reduce(|a, b| a.filter(|a| Some(a) == b.as_ref())).flatten() {
        Some(refusal) => Err(refusal),
        None => Ok(gpus),
    }
}

pub struct Worker {
    questions: SyncSender<PollScope>,
    answers: Receiver<Reading>,
    progress: Shared,
    asked: Option<(Instant, PollScope)>,
}

impl Worker {
    pub fn start<'scope>(
        threads: &'scope thread::Scope<'scope, '_>,
        nvml: &'scope Nvml,
        watch: &'scope Watch,
        index: u32,
    ) -> Self {
        let ((questions, asked), (answered, answers)) = (sync_channel(1), sync_channel(1));
        let identity = DeviceIdentity { index, ..DeviceIdentity::default() };
        let progress =
            Progress { identity, last_return: Instant::now(), longest_call: Duration::ZERO };
        let progress = Arc::new(Mutex::new(progress));
        let shared = progress.clone();
        // Without a thread the GPU never answers, and shows as stalled.
        let _ =
            thread::Builder::new().name(format!("gpu-{index}")).spawn_scoped(threads, move || {
                OWN.with(|own| drop(own.set(shared)));
                let mut gpu = Gpu::new(nvml, watch, index);
                asked.iter().try_for_each(|scope| answered.send(gpu.read(scope)).ok());
            });
        Self { questions, answers, progress, asked: None }
    }

    /// Asks, unless a poll is still out. Returns the answer to one that has ended since the last
    /// time, for a GPU that is always slower than the wait.
    fn ask(&mut self, question: Question) -> Option<Reading> {
        let mut overdue = None;
        if let Some((_, scope)) = self.asked {
            // Only a full poll may use up a full answer.
            let may_take = scope == PollScope::Processes || question.scope == PollScope::Everything;
            let answer = may_take.then(|| self.answers.try_recv().ok())??;
            let is_usable =
                scope == question.scope && lock(&self.progress).longest_call < question.patience;
            overdue = is_usable.then_some(answer);
        }
        let mut progress = lock(&self.progress);
        (progress.last_return, progress.longest_call) = (Instant::now(), Duration::ZERO);
        self.asked = Some((Instant::now(), question.scope));
        let _ = self.questions.try_send(question.scope);
        overdue
    }

    fn answer(&mut self, question: Question, overdue: Option<Reading>) -> Reading {
        let asked = self.asked.filter(|(_, scope)| *scope == question.scope);
        // The call that hangs began a little after the poll.
        let wait =
            asked.map(|(at, _)| (question.wait + question.wait / 8).saturating_sub(at.elapsed()));
        if let Some(answer) = wait.and_then(|wait| self.answers.recv_timeout(wait).ok()) {
            self.asked = None;
            return answer;
        }
        let progress = lock(&self.progress);
        let longest_call = progress.longest_call.max(progress.last_return.elapsed());
        let is_stalled = longest_call >= question.patience;
        let condition = if is_stalled { DeviceCondition::Stalled } else { DeviceCondition::Late };
        let silent = || (Device::without_readings(progress.identity.clone(), condition), None);
        overdue.filter(|_| !is_stalled).unwrap_or_else(silent)
    }
}
