//! A node with eight GPUs and its jobs, which feeds the engine what the probes and NVML would.

use sim::Scrape;
use warpwatch_model::device::Figure;
use warpwatch_model::finding::{Finding, FindingKind};
use warpwatch_model::incident::{Incident, IncidentUpdate};
use warpwatch_model::messages::Output;
use warpwatch_model::overview::ProcessState;
use warpwatch_model::process::ProcfsId;
use warpwatch_model::source::SourceStatus;
use warpwatch_model::stack::ProcessStack;

use crate::tests::*;

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
const GPU_BYTES: u64 = 80 * GIB;
const POLL_SECONDS: u64 = 5;
const NODE_LIMITS: Limits = Limits { processes: 64, workloads: 16, ..LIMITS };

/// What a process does in each second.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub launches: u64,
    pub graph_launches: u64,
    /// The share of the second that it spends in `cuStreamSynchronize`.
    pub wait_share: f64,
    /// The size of one allocation that is never freed.
    pub allocated_bytes: u64,
    pub uploaded_bytes: u64,
    pub downloaded_bytes: u64,
    /// The share of its GPU's time that its kernels take.
    pub gpu_share: f64,
}

impl Work {
    pub const IDLE: Self = Self {
        launches: 0,
        graph_launches: 0,
        wait_share: 0.0,
        allocated_bytes: 0,
        uploaded_bytes: 0,
        downloaded_bytes: 0,
        gpu_share: 0.0,
    };
    pub const TRAINING: Self = Self { launches: 20, wait_share: 0.7, gpu_share: 1.0, ..Self::IDLE };
    /// The process makes no call, and a kernel of its spins on the GPU.
    pub const SPINNING: Self = Self { gpu_share: 1.0, ..Self::IDLE };
}

pub struct JobProcess {
    pub info: ProcessInfo,
    pub gpu: usize,
    pub work: Work,
    /// What NVML lists for it, apart from its utilization.
    pub listed: DeviceProcess,
    /// Whether its libcuda has probes.
    pub has_probes: bool,
    in_flight: Vec<Call>,
}

pub struct Node {
    pub replay: Replay,
    /// The next poll reads these, with the processes and their load added.
    pub gpus: Vec<Device>,
    /// The first has the pid 1, and so on. One that has exited is `None`.
    processes: Vec<Option<JobProcess>>,
    seconds: u64,
    last_address: u64,
    pub latest: Snapshot,
    pub findings_ever: Vec<Finding>,
    /// The snapshots that Prometheus would have scraped.
    pub scraped: Vec<Snapshot>,
    pub incident_updates: Vec<IncidentUpdate>,
    /// The stacks that the agent has saved.
    pub stacks: Vec<ProcessStack>,
}

fn new_agent(now: Duration) -> Replay {
    // Only the reports that a scenario plays make a process sampled.
    let config = EngineConfig { overhead_budget: "1%".parse().ok(), ..config(NODE_LIMITS) };
    let mut replay = Replay::of(Engine::new(config, now), now);
    for source in [Source::PROBES, Source::NVML, Source::KERNEL_LOG] {
        replay.engine.apply(Input::SourceStatus(source, SourceStatus::healthy("")));
    }
    replay
}

impl Node {
    pub fn new() -> Self {
        let gpus = (0..8).map(|index| {
            let mut gpu = device(index, &format!("GPU-{index}"), Vec::new());
            gpu.identity.pci_address = Some(format!("0000:{:02x}:00.0", 0x10 + index));
            gpu
        });
        let mut replay = new_agent(Duration::from_secs(1000));
        let mut node = Self {
            latest: replay.diagnosed(),
            replay,
            gpus: gpus.collect(),
            processes: Vec::new(),
            seconds: 0,
            last_address: 0,
            findings_ever: Vec::new(),
            scraped: Vec::new(),
            incident_updates: Vec::new(),
            stacks: Vec::new(),
        };
        node.run(1);
        node
    }

    /// Starts a process in the Slurm job `job`, or in no job, and returns its pid.
    pub fn start(&mut self, name: &str, job: Option<&str>, gpu: usize, work: Work) -> u32 {
        let pid = self.processes.len() as u32 + 1;
        let workload = Workload { slurm_job: job.map(str::to_owned), ..Workload::default() };
        let info = ProcessInfo {
            comm: comm(name),
            workload: Arc::new(workload),
            ..info(Self::id(pid), None)
        };
        let listed = DeviceProcess {
            pid,
            memory_bytes: Some(20 * GIB),
            info: Some(info.clone()),
            ..DeviceProcess::default()
        };
        let in_flight = Vec::new();
        self.processes.push(Some(JobProcess {
            info,
            gpu,
            work,
            listed,
            has_probes: true,
            in_flight,
        }));
        pid
    }

    /// Starts one training process of job 77 on each of the first GPUs.
    pub fn start_ranks(&mut self, count: usize) -> Vec<u32> {
        (0..count).map(|gpu| self.start("python3", Some("77"), gpu, Work::TRAINING)).collect()
    }

    pub fn id(pid: u32) -> ProcessId {
        process(pid, 900)
    }

    pub fn process(&mut self, pid: u32) -> &mut JobProcess {
        self.processes[pid as usize - 1].as_mut().unwrap()
    }

    pub fn exit(&mut self, pid: u32) {
        self.processes[pid as usize - 1] = None;
        self.replay.exit(Self::id(pid));
    }

    /// The new agent knows no process, and none of the calls in flight.
    pub fn restart_agent(&mut self) {
        self.replay = new_agent(self.replay.now);
        let mut recent = self.incidents();
        let an_hour_ago = (self.replay.now + UNIX_OFFSET).as_secs_f64() - 3600.0;
        recent.retain(|incident| incident.last_timestamp_seconds >= an_hour_ago);
        self.replay.engine.apply(Input::RecentIncidents(recent));
        self.processes.iter_mut().flatten().for_each(|process| process.in_flight.clear());
        self.poll();
    }

    /// Makes the event of a call that the process's main thread makes now, and that succeeds.
    pub fn event(&mut self, pid: u32, symbol: &str, operands: &[u64]) -> Call {
        let id = Self::id(pid);
        if self.replay.engine.tracker.table.get(id).is_none() {
            let info = self.process(pid).info.clone();
            self.replay.lifecycle(
                kind::START,
                id,
                &warpwatch_model::text::label_until_nul(&info.comm),
            );
            self.replay.engine.apply(Input::Identified(id, Some((info, None))));
        }
        let call = self.replay.success(id, symbol, 0, operands);
        Call { direction: Api::get(call.api).unwrap().direction, ..call }
    }

    pub fn report(&mut self, call: Call) {
        self.replay.engine.observe(Event::Call(&call));
    }

    pub fn call(&mut self, pid: u32, symbol: &str, operands: &[u64], result: i32) {
        let call = self.event(pid, symbol, operands);
        self.report(Call { result, ..call });
    }

    /// Makes a call from a second thread.
    pub fn call_aside(&mut self, pid: u32, symbol: &str, operands: &[u64]) {
        let mut call = self.event(pid, symbol, operands);
        call.origin.tid += 1000;
        self.report(call);
    }

    pub fn allocate(&mut self, pid: u32, bytes: u64, result: i32) {
        self.last_address += GPU_BYTES;
        self.call(pid, "cuMemAlloc_v2", &[self.last_address, bytes], result);
        if result == 0 {
            *self.process(pid).listed.memory_bytes.get_or_insert(0) += bytes;
        }
    }

    /// The main thread enters a call that has a return probe, and from now on does `work`.
    pub fn block(&mut self, pid: u32, symbol: &str, work: Work) {
        let call = Call { flags: 0, ..self.event(pid, symbol, &[]) };
        self.process(pid).in_flight.push(call);
        self.process(pid).work = work;
    }

    /// A second thread enters such a call.
    pub fn block_aside(&mut self, pid: u32, symbol: &str) {
        let mut call = Call { flags: 0, ..self.event(pid, symbol, &[]) };
        call.origin.tid += 1000;
        self.process(pid).in_flight.push(call);
    }

    /// The process's calls in flight return, and from now on it does `work`.
    pub fn unblock(&mut self, pid: u32, work: Work) {
        for call in std::mem::take(&mut self.process(pid).in_flight) {
            let duration_ns = self.replay.now.as_nanos() as u64 - call.time_ns;
            self.report(Call { flags: Call::RETURNED, duration_ns, ..call });
        }
        self.process(pid).work = work;
    }

    /// The node is diagnosed as often as the agent does that, and at the end.
    pub fn run(&mut self, seconds: u64) {
        for seconds_left in (0..seconds).rev() {
            let live = self.processes.iter().flatten().filter(|process| process.has_probes);
            for (pid, work) in
                Vec::from_iter(live.map(|process| (process.listed.pid, process.work)))
            {
                self.work_for_a_second(pid, work);
            }
            if self.seconds.is_multiple_of(POLL_SECONDS) {
                self.poll();
            }
            self.replay.pass(Duration::from_secs(1));
            if seconds_left == 0 || self.seconds.is_multiple_of(Diagnoser::INTERVAL.as_secs()) {
                self.diagnose();
            }
            self.seconds += 1;
        }
    }

    fn work_for_a_second(&mut self, pid: u32, work: Work) {
        if work.allocated_bytes > 0 {
            self.allocate(pid, work.allocated_bytes, 0);
        }
        for (symbol, bytes) in [
            ("cuMemcpyHtoDAsync_v2", work.uploaded_bytes),
            ("cuMemcpyDtoHAsync_v2", work.downloaded_bytes),
        ] {
            if bytes > 0 {
                self.call(pid, symbol, &[bytes], 0);
            }
        }
        // The results of a hot thread's launches are not seen.
        for (symbol, count) in
            [("cuLaunchKernel", work.launches), ("cuGraphLaunch", work.graph_launches)]
        {
            for _ in 0..count {
                let launch = self.event(pid, symbol, &[]);
                self.report(Call { flags: 0, ..launch });
            }
        }
        if work.wait_share > 0.0 {
            let wait = self.event(pid, "cuStreamSynchronize", &[]);
            self.report(Call { duration_ns: (work.wait_share * 1e9) as u64, ..wait });
        }
    }

    /// As NVML does, this gives no utilization for a process under MIG or MPS.
    pub fn poll(&mut self) {
        let mut gpus = self.gpus.clone();
        let answering = gpus.iter_mut().enumerate().filter(|(_, gpu)| gpu.processes.is_some());
        for (index, gpu) in answering {
            let on_gpu = || self.processes.iter().flatten().filter(|process| process.gpu == index);
            let listed = on_gpu().map(|JobProcess { listed, work, .. }| DeviceProcess {
                utilization: Some(work.gpu_share)
                    .filter(|_| listed.instance.is_none() && !listed.is_mps_client),
                ..listed.clone()
            });
            gpu.processes = Some(listed.collect());
            let used: u64 = on_gpu().filter_map(|process| process.listed.memory_bytes).sum();
            let free = GPU_BYTES.checked_sub(used);
            let parts = [(Figure::MemoryUsed, Some(used)), (Figure::MemoryFree, free)];
            gpu.figures.memory(Some(GPU_BYTES), &parts);
            if gpu.instances.is_empty() && gpu.figures.get(Figure::Utilization).is_none() {
                let busy = on_gpu().map(|process| process.work.gpu_share).sum::<f64>();
                gpu.figures.percent(Figure::Utilization, Some(100.0 * busy.min(1.0)));
            }
        }
        self.replay.read(Source::NVML, gpus);
        let with_probes = self.processes.iter().flatten().filter(|process| process.has_probes);
        let users = with_probes.map(|process| process.info.id).collect();
        self.replay.engine.apply(Input::SilentUsers(users));
    }

    pub fn diagnose(&mut self) {
        let processes = self.processes.iter().flatten();
        self.replay.scan_maps(processes.flat_map(|process| process.in_flight.clone()));
        self.latest = self.replay.diagnosed();
        self.findings_ever.extend(self.latest.findings.iter().cloned());
        if self.seconds.is_multiple_of(Scrape::INTERVAL.as_secs()) {
            self.scraped.push(self.replay.diagnosed());
        }
        let stack_of = |id: ProcfsId| self.stacks.iter().find(|stack| stack.pid == id.pid).cloned();
        let hangs = warpwatch_analysis::hang_reports(&self.latest, stack_of);
        self.replay.engine.apply(Input::Hangs { seen_at: self.replay.now, hangs });
        self.replay.engine.tick();
        for output in self.replay.engine.end_turn() {
            if let Output::Incident(update) = output {
                self.incident_updates.push(*update);
            }
        }
    }

    /// What the history would have, in the order that the incidents were made.
    pub fn incidents(&self) -> Vec<Incident> {
        let mut stored = Vec::<Incident>::new();
        for IncidentUpdate { incident, .. } in &self.incident_updates {
            match stored.iter_mut().find(|known| known.id == incident.id) {
                Some(known) => known.clone_from(incident),
                None => stored.push(incident.clone()),
            }
        }
        stored
    }

    #[track_caller]
    pub fn expect_state(&self, pid: u32, expected: ProcessState) {
        let rows = warpwatch_analysis::overview(&self.latest).processes;
        let state = rows.iter().find(|row| row.pid == pid).map(|row| row.state);
        assert_eq!(state, Some(expected), "process {pid}");
    }

    /// Returns the open finding of this kind, whose summary or evidence has to have these words.
    #[track_caller]
    pub fn expect_finding(&self, kind: FindingKind, words: &str) -> &Finding {
        let has_words = |finding: &&Finding| {
            finding.kind == kind
                && finding
                    .evidence
                    .iter()
                    .chain([&finding.summary])
                    .any(|line| line.contains(words))
        };
        let findings = &self.latest.findings;
        findings.iter().find(has_words).unwrap_or_else(|| panic!("no {words:?} in {findings:#?}"))
    }

    #[track_caller]
    pub fn expect_verdict(&self, expected: &str) {
        assert_eq!(warpwatch_analysis::health(&self.latest).verdict.name(), expected);
    }
}
