//! Replay tests: events and a clock go in, and the Prometheus page comes out.
#![expect(clippy::disallowed_methods, reason = "the tests read their fixtures from files")]

mod captures;
mod correlation;
mod dcgm_names;
mod devices;
mod driver;
mod event_log;
mod exits;
mod fairness;
mod faults;
mod gpu_check;
mod gpus;
mod handle_names;
mod incidents;
mod jobs;
mod kernels;
mod losses;
mod messages;
mod nccl;
mod overview;
mod profiles;
mod properties;
mod range_budget;
mod ranges;
mod rank_completeness;
mod rank_limits;
mod ranks;
mod recorded;
mod reference;
mod sampling;
mod scenarios;
mod scope;
mod steps;
mod workloads;

use std::sync::Arc;
use std::time::Duration;

use agent_common::event::{Call, Comm, Event, Lifecycle, Origin, kind};
use sim::Page;
use warpwatch_analysis::Diagnoser;
use warpwatch_model::capture::{
    Capture, ProfileEnding, ProfilePlan, RecordingPlan, RecordingRequest, RecordingScope, Selector,
};
use warpwatch_model::cuda::Api;
use warpwatch_model::device::{
    Device, DeviceClass, DeviceCondition, DeviceIdentity, DeviceKind, DeviceProcess, LogEntry,
    LogTime, ProcessPlacement, Vendor,
};
use warpwatch_model::exports::{ExportAttempt, ExportSize};
use warpwatch_model::messages::{Answer, Input, Query};
use warpwatch_model::probes::{
    CallInFlight, IoctlMethod, LinkKind, MapScan, ProbeCosts, ProbeState, ResultsMode, SkipReason,
};
use warpwatch_model::process::{ProcessId, ProcessInfo};
use warpwatch_model::reload::{ReloadedSettings, TracingRules};
use warpwatch_model::snapshot::Snapshot;
use warpwatch_model::source::Source;
use warpwatch_model::workload::Workload;

use crate::Engine;
use crate::config::{EngineConfig, ExpectedSource, Limits};

const LAUNCHES: &str = "gpu_process_kernel_launches_total";
const WORKLOAD_LAUNCHES: &str = "gpu_workload_kernel_launches_total";

const UNIX_OFFSET: Duration = Duration::from_secs(1_800_000_000);
const STUCK_AFTER: Duration = Duration::from_secs(10);

const RBLN_SMI: Source = Source::npu_reader("rbln-smi");
const ACCEL: Source = Source::npu_reader("accel");
const SOURCES: [Source; 11] = [
    Source::PROBES,
    Source::new("discovery"),
    Source::IOCTLS,
    Source::new("steps"),
    Source::NVML,
    Source::KERNEL_LOG,
    RBLN_SMI,
    ACCEL,
    Source::new("tenants"),
    Source::new("pod_resources"),
    Source::CONFIG,
];
const LIMITS: Limits = Limits {
    processes: 4,
    live_processes: agent_common::maps::MAX_PROCESSES,
    workloads: 2,
    kernels: 8,
    custom_metrics: &[],
    record_metrics: &[],
    process_retention: Duration::from_secs(90),
    device_interval: Duration::from_secs(5),
};

fn process(pid: u32, started_at_second: u64) -> ProcessId {
    ProcessId { pid, start_ns: started_at_second * 1_000_000_000 }
}

fn comm(name: &str) -> Comm {
    let mut comm = Comm::default();
    comm[..name.len()].copy_from_slice(name.as_bytes());
    comm
}

fn origin(id: ProcessId) -> Origin {
    Origin { pid: id.pid, tid: id.pid, start_ns: id.start_ns }
}

fn info(id: ProcessId, container: Option<&str>) -> ProcessInfo {
    let workload = Workload { container: container.map(str::to_owned), ..Workload::default() };
    ProcessInfo {
        process_group: None,
        id: id.procfs_id(),
        comm: comm("from-proc"),
        workload: Arc::new(workload),
        instance: Arc::default(),
        lacks_names: false,
        is_stopped: false,
        uid: None,
        user_name: None,
    }
}

fn device(index: u32, uuid: &str, listed: Vec<DeviceProcess>) -> Device {
    let identity =
        DeviceIdentity { index, uuid: Some(uuid.to_owned()), ..DeviceIdentity::default() };
    Device { processes: Some(listed), ..Device::without_readings(identity, DeviceCondition::Up) }
}

fn parse_log(lines: &str) -> Vec<LogEntry> {
    let mut parser = warpwatch_devices::KernelLogParser::default();
    lines.lines().filter_map(|line| parser.read(line.trim())).collect()
}

fn profile_of(max_events: u64) -> RecordingPlan {
    let plan =
        ProfilePlan { duration: None, max_events, memory: false, devices: false, cpu: false };
    RecordingPlan::Profile(plan)
}

fn new_engine(now: Duration) -> Engine {
    engine_with(LIMITS, now)
}

fn engine_with(limits: Limits, now: Duration) -> Engine {
    Engine::new(config(limits), now)
}

fn config(limits: Limits) -> EngineConfig {
    let sources = SOURCES.map(|source| ExpectedSource { source, delays_readiness: true });
    EngineConfig {
        hostname: "node-1".to_owned(),
        serves_dcgm_names: false,
        sources: sources.into(),
        limits,
        scope: Default::default(),
        overhead_budget: None,
        range_budget: warpwatch_model::steps::DEFAULT_RANGE_BUDGET,
    }
}

struct Replay {
    engine: Engine,
    diagnoser: Diagnoser,
    now: Duration,
}

impl Replay {
    fn new() -> Self {
        Self::beginning_at(Duration::from_secs(1000))
    }

    fn beginning_at(now: Duration) -> Self {
        Self::of(new_engine(now), now)
    }

    fn of(engine: Engine, now: Duration) -> Self {
        let mut replay = Self { engine, diagnoser: Diagnoser::new(STUCK_AFTER), now };
        replay.engine.set_time(now, now + UNIX_OFFSET);
        replay.engine.apply(Input::ProbeState(ProbeState {
            links: LinkKind::Multi,
            results: ResultsMode::All,
            uses_sessions: false,
            ioctls: Some(IoctlMethod::Kprobe),
            attached_since_boot: Duration::from_secs(1),
            costs: ProbeCosts {
                entry: Duration::from_micros(1),
                stepped_entry: Duration::from_micros(5),
                at_return: Some(Duration::from_micros(2)),
            },
            map_bytes: Some(1 << 20),
            libraries: 2,
            skipped: [(SkipReason::LibraryUnusable, 1)].into(),
        }));
        replay
    }

    /// Ends the present turn at once, and has the next one this much later.
    fn pass(&mut self, time: Duration) {
        self.engine.tick();
        self.end_turn_after(time);
    }

    /// Lets time pass within a turn, as it does when the agent is stopped or short of CPU.
    fn end_turn_after(&mut self, time: Duration) {
        self.now += time;
        self.engine.set_time(self.now, self.now + UNIX_OFFSET);
        self.engine.tick();
    }

    /// Takes the scope and the budgets of this configuration, as a SIGHUP has the engine do.
    fn reload(&mut self, EngineConfig { scope, overhead_budget, range_budget, .. }: EngineConfig) {
        let tracing = TracingRules { scope, overhead_budget, range_budget };
        let stuck_after = Duration::from_secs(10);
        let settings = ReloadedSettings { tracing, stuck_after, serves_dcgm_names: false };
        self.engine.apply(Input::Reloaded(settings));
    }

    fn pass_seconds(&mut self, seconds: u64) {
        (0..seconds).for_each(|_| self.pass(Duration::from_secs(1)));
    }

    fn lifecycle(&mut self, kind: u8, id: ProcessId, name: &str) {
        let record =
            Lifecycle { kind, origin: origin(id), comm: comm(name), ..Lifecycle::default() };
        self.engine.observe(Event::decode(bytemuck::bytes_of(&record)).unwrap());
    }

    fn start(&mut self, id: ProcessId, name: &str, container: Option<&str>) {
        self.lifecycle(kind::START, id, name);
        self.engine.apply(Input::Identified(id, Some((info(id, container), None))));
    }

    fn exit(&mut self, id: ProcessId) {
        self.lifecycle(kind::EXIT, id, "");
    }

    fn call(&mut self, id: ProcessId, symbol: &str, result: i32) {
        let call = Call {
            api: Api::index_of(symbol),
            flags: Call::RETURNED,
            result,
            origin: origin(id),
            ..Call::default()
        };
        self.engine.observe(Event::Call(&call));
    }

    /// A call that succeeds now, with its operands as the probes report them after its return.
    fn success(&self, id: ProcessId, symbol: &str, context: u64, operands: &[u64]) -> Call {
        let mut call = Call {
            api: Api::index_of(symbol),
            flags: Call::RETURNED,
            origin: origin(id),
            time_ns: self.now.as_nanos() as u64,
            context,
            ..Call::default()
        };
        call.args[..operands.len()].copy_from_slice(operands);
        call
    }

    fn succeed(&mut self, id: ProcessId, symbol: &str, context: u64, operands: &[u64]) {
        self.engine.observe(Event::Call(&self.success(id, symbol, context, operands)));
    }

    fn launch(&mut self, id: ProcessId, times: u32) {
        (0..times).for_each(|_| self.call(id, "cuLaunchKernel", 0));
    }

    /// A poll that finds each process alone on the GPU beside it, holding 1000 bytes.
    fn poll(&mut self, listed: &[(ProcessId, &str)]) {
        let uuid = |uuid: &str| Some(uuid.to_owned());
        let placements = listed.iter().map(|(id, on)| ProcessPlacement {
            process: id.procfs_id(),
            uuid: uuid(on),
            gpu_instance: None,
        });
        self.engine.apply(Input::Placements {
            polled_at: self.now,
            placements: placements.collect(),
            unlisted: Vec::new(),
        });
        let gpus = listed.iter().zip(0..).map(|((id, on), index)| {
            let info = Some(info(*id, None));
            let listed_process = DeviceProcess {
                pid: id.pid,
                memory_bytes: Some(1000),
                utilization: Some(0.5),
                info,
                ..DeviceProcess::default()
            };
            device(index, on, vec![listed_process])
        });
        self.read(Source::NVML, gpus.collect());
    }

    fn read(&mut self, source: Source, mut devices: Vec<Device>) {
        let kind = match &source {
            source if *source == RBLN_SMI => {
                DeviceKind { class: DeviceClass::Npu, vendor: Vendor::Rebellions }
            }
            source if *source == ACCEL => {
                DeviceKind { class: DeviceClass::Npu, vendor: Vendor::Unknown }
            }
            _ => DeviceKind { class: DeviceClass::Gpu, vendor: Vendor::Nvidia },
        };
        devices.iter_mut().for_each(|device| device.kind = kind);
        self.engine.apply(Input::Devices { source, devices, poll_time: Duration::from_millis(4) });
    }

    /// The kernel logs these lines now.
    fn log(&mut self, lines: &str) {
        let time = LogTime::Live(self.now);
        let entries = parse_log(lines).into_iter().map(|entry| LogEntry { time, ..entry });
        self.engine.apply(Input::KernelLog(entries.collect()));
    }

    /// Opens a recording of every process, with the id "1".
    fn record(&mut self, plan: RecordingPlan) {
        self.record_selected(Selector::default(), plan);
    }

    fn record_selected(&mut self, selector: Selector, plan: RecordingPlan) {
        let scope = RecordingScope { selector, root: None };
        let opening = RecordingRequest { id: "1".into(), correlation_id: "1".into(), scope, plan };
        assert!(matches!(
            self.engine.answer(Query::OpenRecording(Box::new(opening))),
            Answer::Done
        ));
    }

    fn scan_maps(&mut self, in_flight: impl IntoIterator<Item = Call>) {
        let calls_in_flight = in_flight.into_iter().map(CallInFlight::from).collect();
        self.engine.apply(Input::MapScan(MapScan { calls_in_flight, map_entries: Vec::new() }));
    }

    /// Reads the profile "1" after a scan that found no call in flight.
    fn read_profile(&mut self, ending: ProfileEnding) -> Capture {
        self.scan_maps([]);
        self.read_scanned_profile(ending)
    }

    fn read_scanned_profile(&mut self, ending: ProfileEnding) -> Capture {
        match self.engine.answer(Query::ReadProfile { id: "1".into(), ending }) {
            Answer::ProfilePart { part, .. } => *part,
            other => panic!("{other:?}"),
        }
    }

    /// Says that Prometheus has scraped the present state, and lets a moment pass.
    fn scrape(&mut self) -> Page {
        let page = self.page();
        self.engine.apply(Input::Export(ExportAttempt {
            exporter: "prometheus".into(),
            endpoint: String::new(),
            delivered: Some(ExportSize::default()),
            snapshot_taken_at: Some(self.now + UNIX_OFFSET),
        }));
        self.pass(Duration::from_millis(1));
        page
    }

    /// A snapshot with its findings, as the agent serves it.
    fn diagnosed(&mut self) -> Snapshot {
        let mut snapshot = self.engine.snapshot();
        self.engine.add_observations(&mut snapshot);
        self.diagnoser.diagnose(&mut snapshot);
        self.engine.note_diagnosis(&snapshot);
        snapshot
    }

    fn page_now(&mut self) -> Page {
        self.engine.tick();
        Page::parse(warpwatch_export::prometheus_text(&self.engine.snapshot()).unwrap()).unwrap()
    }

    /// The page once no call waits for its labels any more.
    fn page(&mut self) -> Page {
        self.pass(Duration::from_millis(250));
        self.page_now()
    }
}
