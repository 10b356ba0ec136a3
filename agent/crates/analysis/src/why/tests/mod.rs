//! Each case is a job as its agents would report it, with the verdict and the only ranks that may be named.

mod by_activity;
mod by_counts;
mod jobs;
mod steps;

use std::time::Duration;

use warpwatch_model::explanation::JobOutcome::{self, *};
use warpwatch_model::explanation::{Explanation, GatheredReports, NamedRank};
use warpwatch_model::finding::{Finding, FindingKind, Severity, Subject};
use warpwatch_model::host_report::Activity::{
    self, Exited, OffGpu, Silent, WaitingForGpu, Working,
};
use warpwatch_model::host_report::{HostReport, Pace, ProcessReport};
use warpwatch_model::ranks::{
    Communicator, CommunicatorCall, CommunicatorIdentity, LauncherVariables, PeerCalls,
};
use warpwatch_model::stack::{NativeFrame, ProcessStack, PythonFrame, ThreadStack};
use warpwatch_model::workload::Workload;

use super::{explain, explanation_text};

const LEVEL: u64 = 100;

struct Fleet {
    hosts: Vec<HostReport>,
    per_host: usize,
}

fn side(id: &str, rank: usize, size: usize, collectives: u64) -> Communicator {
    let call = |sequence| CommunicatorCall {
        sequence,
        function: "ncclAllReduce".into(),
        count: 1024,
        data_type: 7,
        ..CommunicatorCall::default()
    };
    Communicator {
        identity: Some(CommunicatorIdentity {
            id: id.into(),
            rank: rank as u32,
            size: size as u32,
        }),
        is_fully_counted: true,
        collectives,
        recent_collectives: (collectives - 15..=collectives).map(call).collect(),
        ..Communicator::default()
    }
}

fn stack(frames: &[(&str, &str, u32)]) -> Option<ProcessStack> {
    let frame = |(function, file, line): &(&str, &str, u32)| PythonFrame {
        function: (*function).into(),
        file: (*file).into(),
        line: Some(*line),
    };
    let main = ThreadStack { python: frames.iter().map(frame).collect(), ..ThreadStack::default() };
    Some(ProcessStack { threads: vec![main], ..ProcessStack::default() })
}

impl Fleet {
    /// All ranks are level in one communicator, and have waited for their GPUs for 30 s.
    fn hung(hosts: usize, per_host: usize) -> Self {
        let process = |rank: usize| ProcessReport {
            pid: 1000 + (rank % per_host) as u32,
            comm: "python3".into(),
            workload: Workload { slurm_job: Some("77".into()), ..Workload::default() },
            uuids: vec![format!("GPU-{rank}")],
            activity: WaitingForGpu,
            silent_seconds: Some(30.0),
            in_call: Some("cuStreamSynchronize".into()),
            communicators: vec![side("world", rank, hosts * per_host, LEVEL)],
            ..ProcessReport::default()
        };
        let host = |number: usize| HostReport {
            hostname: format!("node-{}", number + 1),
            timestamp_seconds: 1000.0,
            processes: (number * per_host..(number + 1) * per_host).map(process).collect(),
            ..HostReport::default()
        };
        Self { hosts: (0..hosts).map(host).collect(), per_host }
    }

    fn rank(&mut self, rank: usize) -> &mut ProcessReport {
        &mut self.hosts[rank / self.per_host].processes[rank % self.per_host]
    }

    fn each(mut self, change: impl Fn(usize, &mut ProcessReport)) -> Self {
        let all = self.hosts.iter_mut().flat_map(|host| &mut host.processes);
        all.enumerate().for_each(|(rank, process)| change(rank, process));
        self
    }

    fn with(mut self, rank: usize, activity: Activity, behind_by: u64) -> Self {
        let size = self.hosts.len() * self.per_host;
        let process = self.rank(rank);
        let Communicator { collectives, recent_collectives, .. } =
            side("world", rank, size, LEVEL - behind_by);
        process.communicators[0].collectives = collectives;
        process.communicators[0].recent_collectives = recent_collectives;
        process.activity = activity;
        process.in_call.take_if(|_| activity != WaitingForGpu);
        process.exited_seconds_ago = (activity == Exited).then_some(30.0);
        self
    }

    fn with_activity(mut self, rank: usize, activity: Activity) -> Self {
        self.rank(rank).activity = activity;
        self
    }

    /// Adds a communicator of these ranks, each with its count.
    fn with_group(mut self, id: &str, counts: &[(usize, u64)]) -> Self {
        for (position, (rank, count)) in counts.iter().enumerate() {
            self.rank(*rank).communicators.push(side(id, position, counts.len(), *count));
        }
        self
    }

    fn with_peer_calls(mut self, rank: usize, peer: u32, sends: u64, receives: u64) -> Self {
        self.rank(rank).communicators[0].peers.insert(peer, PeerCalls { sends, receives });
        self
    }

    fn with_finding(mut self, rank: usize, kind: FindingKind, subject: Subject) -> Self {
        let finding = Finding::new(kind, Severity::Critical, subject, Duration::ZERO, "it is so");
        self.hosts[rank / self.per_host].findings.push(finding);
        self
    }

    fn without_host(mut self, number: usize) -> Self {
        self.hosts.remove(number);
        self
    }

    fn explained(self) -> Explanation {
        explain(GatheredReports { hosts: self.hosts, unanswered: Vec::new() }, |_, _| true)
    }

    #[track_caller]
    fn expect(self, verdict: JobOutcome, waited_for: &[u32], words: &str) -> Explanation {
        let explanation = self.explained();
        let text = explanation_text(&explanation);
        assert_eq!(explanation.verdict, verdict, "{text}");
        assert_eq!(ranks(&explanation.waited_for), waited_for, "{text}");
        assert!(text.contains(words), "no {words:?} in:\n{text}");
        explanation
    }
}

fn ranks(list: &[NamedRank]) -> Vec<u32> {
    list.iter().map(|named| named.rank.unwrap()).collect()
}

fn pid(pid: u32) -> Subject {
    Subject { pid: Some(pid), ..Subject::default() }
}

fn in_pods(rank: usize, process: &mut ProcessReport) {
    let (namespace, pod) = (Some("team".into()), Some(format!("worker-{rank}")));
    process.workload = Workload { namespace, pod, ..Workload::default() };
}

fn only_launcher(rank: usize, process: &mut ProcessReport) {
    let run = Some("run".into());
    process.launcher = LauncherVariables { rank: Some(rank as u32), world_size: Some(4), run };
    process.communicators.clear();
}

fn inside_nccl(process: &mut ProcessReport) {
    let frame = NativeFrame { function: None, module: "libnccl.so.2".into() };
    let main = ThreadStack { native: vec![frame], ..ThreadStack::default() };
    process.stack = Some(ProcessStack { threads: vec![main], ..ProcessStack::default() });
}

fn with_launcher(rank: usize, process: &mut ProcessReport) {
    let communicators = std::mem::take(&mut process.communicators);
    only_launcher(rank, process);
    process.communicators = communicators;
}
