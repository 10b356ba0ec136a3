//! The thread that owns the engine. In each turn it feeds the engine the inputs and the ring,
//! answers the queries, and hands the outputs to the collectors. It blocks only to wait for a turn.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use agent_common::event::Event;
use warpwatch_engine::Engine;
use warpwatch_model::incident::Incident;
use warpwatch_model::messages::{Answer, Input, Output};
use warpwatch_probes::{DrainEnd, EventConsumer, ProbeReader};
use warpwatch_runtime::heartbeat::HeartbeatMonitor;
use warpwatch_runtime::sink;
use warpwatch_runtime::supervisor::Supervisor;
use warpwatch_runtime::sys::{self, WakeUps};

use crate::engine_handle::{EngineQueues, QUERY_CAPACITY, QueryWithReply};
use crate::event_log::EventLog;
use crate::periodic_diagnosis::PeriodicDiagnosis;

/// The probes wake the reader only when the ring fills, so it also looks this often.
const TURN_INTERVAL: Duration = Duration::from_millis(200);
/// What a large ring still holds when the probes are unloaded gets this many drains more.
const LAST_DRAINS: usize = 6;
/// With no traced process, turns can be rare, since a process's first call wakes the reader. This
/// has to stay well under the 5 s without a turn after which the engine counts as stuck.
const IDLE_TURN_INTERVAL: Duration = Duration::from_secs(2);

/// Where the ring's events go.
struct EngineWithLog {
    engine: Engine,
    log: Option<EventLog>,
    last_drain: DrainEnd,
}

impl EventConsumer for EngineWithLog {
    #[inline(always)]
    fn take_event(&mut self, event: Event, record: &[u8]) {
        self.engine.observe(event);
        if let Some(log) = &self.log {
            log.record(record);
        }
    }

    fn take_input(&mut self, input: Input) {
        self.engine.apply(input);
    }

    fn note_drain(&mut self, end: DrainEnd) {
        self.last_drain = end;
        if end == DrainEnd::OutOfTime {
            self.engine.apply(Input::FellBehind);
        }
    }
}

pub struct EngineLoop {
    consumer: EngineWithLog,
    diagnosis: PeriodicDiagnosis,
    probes: ProbeReader,
    queues: EngineQueues,
    supervisor: Arc<Supervisor>,
    heartbeats: HeartbeatMonitor,
    wake_ups: WakeUps,
}

impl EngineLoop {
    pub fn start(
        engine: Engine,
        diagnosis: PeriodicDiagnosis,
        log: Option<EventLog>,
        probes: ProbeReader,
        queues: EngineQueues,
        supervisor: Arc<Supervisor>,
    ) -> io::Result<()> {
        let wake_ups = WakeUps::new()?;
        wake_ups.watch(&queues.waker)?;
        let heartbeats = supervisor.heartbeat_monitor();
        let consumer = EngineWithLog { engine, log, last_drain: DrainEnd::Empty };
        let mut this =
            Self { consumer, diagnosis, probes, queues, supervisor, heartbeats, wake_ups };
        std::thread::Builder::new().name("engine".into()).spawn(move || {
            loop {
                this.turn();
                // Events that were left in the ring wake nobody.
                if std::mem::take(&mut this.consumer.last_drain) == DrainEnd::Empty {
                    let is_idle = this.consumer.engine.is_idle();
                    this.wake_ups.wait(if is_idle { IDLE_TURN_INTERVAL } else { TURN_INTERVAL });
                }
            }
        })?;
        Ok(())
    }

    fn turn(&mut self) {
        // Queries are taken first, so that each is answered after all that was sent before it.
        let queries: Vec<_> = self.queues.queries.try_iter().take(QUERY_CAPACITY).collect();
        let inputs: Vec<_> = self.queues.inputs.try_iter().take(sink::QUEUE_CAPACITY).collect();
        self.read_clock();
        inputs.into_iter().for_each(|input| self.take_input(input));
        for (source, status) in self.heartbeats.changes(Instant::now()) {
            self.consumer.engine.apply(Input::SourceStatus(source, status));
        }
        self.probes.drain(&mut self.consumer);
        let is_diagnosis_due = self.diagnosis.is_due();
        let engine = &mut self.consumer.engine;
        if engine.needs_map_scan(queries.iter().map(|asked| &asked.query))
            || (is_diagnosis_due && !engine.is_idle())
        {
            // The ring is read again for the calls that returned just before the scan reached them.
            self.consumer.engine.apply(Input::MapScan(self.probes.scan_maps()));
            self.probes.drain(&mut self.consumer);
        }
        // The ring may have held calls that were made after the clock was read above.
        self.read_clock();

        let EngineWithLog { engine, log, .. } = &mut self.consumer;
        if let Some(log) = log {
            engine.apply(Input::EventLogDropped(log.dropped()));
        }
        engine.tick();
        for QueryWithReply { query, reply } in queries {
            let mut answer = engine.answer(query);
            if let Answer::Snapshot(snapshot) = &mut answer {
                self.diagnosis.diagnose(snapshot, engine);
            }
            // The asker may have given up.
            let _ = reply.send(answer);
        }
        if is_diagnosis_due && self.diagnosis.is_due() {
            self.diagnosis.diagnose(&mut engine.snapshot(), engine);
        }
        for output in engine.end_turn() {
            log_output(&output);
            for loss in self.supervisor.deliver(&output) {
                engine.apply(Input::Lost(loss, 1));
            }
            if let Output::ProbePlan(plan) = output {
                self.probes.set_plan(plan);
            }
        }
        let returns = self.probes.apply_plan();
        // A recording begins at this time, which must not be before the probes were told to watch.
        self.read_clock();
        self.consumer.engine.apply(Input::PlanApplied(returns));
        self.queues.progress.note_turn(self.consumer.engine.is_ready());
    }

    fn read_clock(&mut self) {
        let unix_now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.consumer.engine.set_time(sys::monotonic_now(), unix_now);
    }

    fn take_input(&mut self, input: Input) {
        match input {
            Input::Reloaded(ref settings) => self.diagnosis.set_stuck_after(settings.stuck_after),
            Input::ProbesLoaded => {
                if let Some(ring) = self.probes.open_ring()
                    && let Err(error) = self.wake_ups.watch(&ring)
                {
                    log::warn!(
                        "the probes cannot wake the agent, so it reads their events on a timer: \
                         {error}"
                    );
                }
            }
            Input::ProbesUnloaded => {
                for _ in 0..LAST_DRAINS {
                    self.probes.drain(&mut self.consumer);
                    if self.consumer.last_drain != DrainEnd::OutOfTime {
                        break;
                    }
                }
                self.probes.close_ring(&mut self.consumer);
            }
            _ => {}
        }
        self.consumer.engine.apply(input);
    }
}

fn log_output(output: &Output) {
    match output {
        Output::TraceExpired(trace) => log::info!("the trace {} has expired", trace.header.id),
        Output::ProcessEnded(process) => {
            log::debug!("process {} ({}) has ended", process.id.pid, process.comm)
        }
        Output::WorkloadEnded(workload) => {
            let title = workload.totals.labels.title().unwrap_or_default();
            log::debug!("the series of the workload {title} have been dropped");
        }
        Output::HandleMismatch(mismatch) => {
            let paths: Vec<_> = mismatch.driver.iter().map(|file| file.path.as_str()).collect();
            log::warn!(
                "the agent no longer reads kernel names from the handles of {} for the user of \
                 process {}, because the handle of {} gave the wrong name {}",
                if paths.is_empty() { "a --libcuda file".to_owned() } else { paths.join(" and ") },
                mismatch.pid,
                mismatch.looked_up,
                mismatch.read,
            );
        }
        Output::Incident(update) if update.is_announcement => {
            let Incident { kind, summary, evidence, .. } = &update.incident;
            log::warn!("incident {}: {summary}: {}", kind.name(), evidence.join("; "));
        }
        Output::Lookup(_)
        | Output::FindJobs(_)
        | Output::Jobs(_)
        | Output::Incident(_)
        | Output::ReadHandles(_)
        | Output::PollDevices(_)
        | Output::ProbePlan(_) => {}
    }
}
