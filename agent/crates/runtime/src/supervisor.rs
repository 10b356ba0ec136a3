//! Runs each collector on a thread of its own. It pauses them, restarts one that has panicked, and
//! brings them the engine's outputs.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use warpwatch_model::losses::Loss;
use warpwatch_model::messages::Output;
use warpwatch_model::source::{SourceStatus, reason};

use crate::collector::{Collector, Mailbox};
use crate::context::CollectorContext;
use crate::heartbeat::{Heartbeat, HeartbeatMonitor};
use crate::pause::{Pause, Phase, RequestedState};
use crate::sink::Sink;
use crate::sys;

/// The wait after a panic. It doubles for as long as the collector keeps panicking soon after.
const FIRST_RESTART_DELAY: Duration = Duration::from_secs(1);
const LONGEST_RESTART_DELAY: Duration = Duration::from_secs(60);
const RELEASE_RETRY_DELAY: Duration = Duration::from_millis(50);

pub struct Supervisor {
    pause: Pause,
    mailboxes: Vec<Box<dyn Mailbox>>,
    heartbeats: Vec<Arc<Heartbeat>>,
}

impl Supervisor {
    pub fn start(collectors: Vec<Box<dyn Collector>>, sink: &Sink) -> io::Result<Self> {
        let mut supervisor =
            Self { pause: Pause::default(), mailboxes: Vec::new(), heartbeats: Vec::new() };
        for mut collector in collectors {
            let spec = collector.spec();
            let pause = spec
                .holds_driver
                .then(|| supervisor.pause.add_collector(spec.name.clone()))
                .transpose()?;
            let heartbeat = Arc::new(Heartbeat::new(&spec));
            supervisor.heartbeats.push(heartbeat.clone());
            supervisor.mailboxes.extend(collector.mailbox());
            let context = CollectorContext { sink: sink.clone(), heartbeat, pause };
            std::thread::Builder::new()
                .name(spec.name)
                .spawn(move || supervise(collector, &context))?;
        }
        Ok(supervisor)
    }

    pub fn pause(&self) -> Pause {
        self.pause.clone()
    }

    pub fn heartbeat_monitor(&self) -> HeartbeatMonitor {
        HeartbeatMonitor::new(self.heartbeats.iter().cloned())
    }

    /// Offers the output to every collector, and returns what was lost for lack of room.
    pub fn deliver(&self, output: &Output) -> Vec<Loss> {
        self.mailboxes.iter().filter_map(|mailbox| mailbox.offer(output).err()).collect()
    }

    /// Waits for up to `limit` until the collectors that hold a driver have ended. The others have
    /// nothing to undo, and end with the process.
    pub fn stop(&self, limit: Duration) {
        let deadline = Instant::now() + limit;
        self.pause.begin_stopping();
        while !self.pause.have_all_stopped() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

fn supervise(mut collector: Box<dyn Collector>, context: &CollectorContext) {
    let mut restart_delay = FIRST_RESTART_DELAY;
    loop {
        match context.requested_state() {
            RequestedState::Run => {
                let began = Instant::now();
                context.set_phase(Phase::Starting);
                context.heartbeat.beat();
                if catch_unwind(AssertUnwindSafe(|| collector.run(context))).is_ok() {
                    // A collector that returns when it should not must not make this loop spin.
                    context.sleep(FIRST_RESTART_DELAY.saturating_sub(began.elapsed()));
                    continue;
                }
                if began.elapsed() > LONGEST_RESTART_DELAY {
                    restart_delay = FIRST_RESTART_DELAY;
                }
                let detail = "its thread panicked, which is a bug, and is being started again";
                context.report_all(&SourceStatus::failed(reason::PANIC, detail));
                release(&mut *collector, context);
                context.sleep(restart_delay);
                restart_delay = LONGEST_RESTART_DELAY.min(restart_delay * 2);
            }
            RequestedState::Pause(time_left) => {
                let ends_at = Instant::now() + time_left;
                context.report_all(&SourceStatus::paused());
                let mut wait = RELEASE_RETRY_DELAY;
                if release(&mut *collector, context) {
                    context.set_phase(Phase::Released);
                    wait = ends_at.saturating_duration_since(Instant::now());
                }
                context.heartbeat.suspend();
                sys::wait_readable(context.pause_descriptor(), wait);
            }
            RequestedState::Stop => break,
        }
    }
    drop(collector);
    context.set_phase(Phase::Stopped);
}

/// A collector that panics as it lets go may still hold its driver.
fn release(collector: &mut dyn Collector, context: &CollectorContext) -> bool {
    catch_unwind(AssertUnwindSafe(|| collector.release(context))).unwrap_or(false)
}

#[cfg(test)]
mod tests;
