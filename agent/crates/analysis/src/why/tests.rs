//! Each case is a job as its agents would report it, with the verdict and the only ranks that may be named.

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

#[test]
fn one_rank_behind_is_named_with_its_host_its_line_and_its_count() {
    let waiting = [("train_step", "/job/train.py", 90), ("main", "/job/train.py", 300)];
    let mut fleet = Fleet::hung(32, 8).each(|_, process| process.stack = stack(&waiting));
    fleet.rank(137).stack = stack(&[
        ("wait", "/usr/lib/python3.12/threading.py", 355),
        ("_get_data", "/venv/lib/python3.12/site-packages/torch/utils/data/dataloader.py", 1),
        ("next_batch", "/job/train.py", 211),
    ]);
    let explanation = fleet.with(137, OffGpu, 3).expect(
        WaitedFor,
        &[137],
        "255 ranks here: ranks 0-136, 138-255 on 32 hosts",
    );
    assert_eq!(
        explanation.summary,
        "The others wait for rank 137 on node-18, which is in next_batch (train.py:211) and has \
         issued 3 collectives fewer."
    );
    assert_eq!(explanation.waiting.len(), 255);
    assert_eq!(explanation.jobs[0].stack_groups[0].ranks, [137]);
}

#[test]
fn victims_that_stopped_at_different_counts_are_not_named() {
    let fleet = Fleet::hung(2, 4).with(1, WaitingForGpu, 2).with(6, OffGpu, 3);
    fleet.expect(WaitedFor, &[6], "waiting in turn: rank 1 on node-1");
    Fleet::hung(2, 4).with(6, OffGpu, 3).expect(WaitedFor, &[6], "stack --pid 1002` on node-2");
}

#[test]
fn ranks_without_python_that_spin_in_the_same_driver_call_are_one_group() {
    let fleet = Fleet::hung(1, 3).each(|rank, process| {
        let frames = [
            (format!("spin_{rank}"), "libcuda.so.1"),
            ("cuCtxSynchronize".into(), "libcuda.so.1"),
            ("main".into(), "job"),
        ];
        let native = frames.map(|(function, module)| NativeFrame {
            function: Some(function),
            module: module.into(),
        });
        let main = ThreadStack { native: native.into(), ..ThreadStack::default() };
        process.stack = Some(ProcessStack { threads: vec![main], ..ProcessStack::default() });
    });
    fleet.expect(
        GpuOrNetwork,
        &[],
        "3 ranks here: ranks 0-2 on node-1\n    cuCtxSynchronize (libcuda",
    );
}

#[test]
fn counts_decide_without_nvml() {
    let fleet = Fleet::hung(1, 4).each(|_, process| process.activity = Silent).with(2, Silent, 1);
    assert_eq!(ranks(&fleet.expect(WaitedFor, &[2], "1 collective fewer").waiting), [0, 1, 3]);
}

#[test]
fn a_chain_through_two_communicators_ends_at_its_last_rank() {
    let fleet = Fleet::hung(3, 1)
        .with_group("data", &[(0, 50), (1, 48)])
        .with_group("tensor", &[(1, 70), (2, 69)])
        .with(2, OffGpu, 0);
    assert_eq!(ranks(&fleet.expect(WaitedFor, &[2], "communicator tensor").waiting), [0, 1]);
}

#[test]
fn a_whole_node_behind_is_named_whole() {
    for activity in [OffGpu, WaitingForGpu] {
        let fleet = (4..8).fold(Fleet::hung(3, 4), |fleet, rank| fleet.with(rank, activity, 2));
        fleet.expect(WaitedFor, &[4, 5, 6, 7], "ranks 4-7 on node-2, which have issued 2");
    }
}

fn in_pods(rank: usize, process: &mut ProcessReport) {
    let (namespace, pod) = (Some("team".into()), Some(format!("worker-{rank}")));
    process.workload = Workload { namespace, pod, ..Workload::default() };
}

#[test]
fn one_rank_for_each_pod_is_one_job_whichever_pod_is_selected() {
    let fleet = Fleet::hung(4, 1).each(in_pods).with(3, OffGpu, 1);
    let gathered = GatheredReports { hosts: fleet.hosts, unanswered: Vec::new() };
    let explanation =
        explain(gathered, |_, process| process.workload.pod.as_deref() == Some("worker-0"));
    assert_eq!((explanation.jobs.len(), ranks(&explanation.waited_for)), (1, vec![3]));
    assert_eq!(explanation.jobs[0].title, "team/worker-0 and 3 more");
}

#[test]
fn another_tenant_with_the_same_communicator_id_is_another_job() {
    let mut fleet = Fleet::hung(2, 2).with(1, OffGpu, 1);
    let other = Fleet::hung(2, 2).each(in_pods).each(|_, process| {
        process.pid += 10;
        process.activity = Working;
        process.communicators[0].collectives = 20;
    });
    for (host, other) in fleet.hosts.iter_mut().zip(other.hosts) {
        host.processes.extend(other.processes);
    }
    let hosts = fleet.hosts.clone();
    let explanation = fleet.expect(WaitedFor, &[1], "No rank hangs");
    assert_eq!(explanation.waited_for[0].pid, 1001);

    let gathered = GatheredReports { hosts, unanswered: Vec::new() };
    let selected = explain(gathered, |_, process| process.workload.pod.is_some());
    assert_eq!(selected.verdict, Running);
    assert!(!serde_json::to_string(&selected).unwrap().contains("slurm_job"));
}

#[test]
fn two_claims_to_one_rank_name_nobody() {
    let mut fleet = Fleet::hung(1, 4).with(3, OffGpu, 5);
    fleet.rank(3).communicators[0].identity.as_mut().unwrap().rank = 0;
    fleet.expect(CannotTell, &[], "claim the same rank");
}

#[test]
fn a_dead_rank_is_named_whatever_its_count() {
    Fleet::hung(2, 2).with(2, Exited, 1).expect(RankDied, &[2], "has exited and has issued 1");
    Fleet::hung(2, 2).with(2, Exited, 0).expect(RankDied, &[2], "has not closed");
    let others_behind = [0, 1, 3].into_iter();
    others_behind
        .fold(Fleet::hung(2, 2).with(2, Exited, 0), |fleet, rank| {
            fleet.with(rank, WaitingForGpu, 1)
        })
        .expect(RankDied, &[2], "rank 2 on node-2");
}

#[test]
fn a_rank_that_finished_or_that_a_watchdog_killed_is_not_named() {
    let mut finished = Fleet::hung(2, 2).with(2, Exited, 0);
    finished.rank(2).communicators[0].is_closed = true;
    finished.expect(GpuOrNetwork, &[], "");

    let mut killed = Fleet::hung(2, 2).with(2, Exited, 0);
    killed.rank(2).activity_before_exit = Some(WaitingForGpu);
    killed.expect(GpuOrNetwork, &[], "");
    Fleet::hung(2, 2).with(2, Exited, 1).with(3, OffGpu, 2).expect(WaitedFor, &[3], "");

    let last_alive = Fleet::hung(2, 2).with(3, OffGpu, 2).each(|rank, process| {
        if rank != 3 {
            (process.activity, process.activity_before_exit) = (Exited, Some(WaitingForGpu));
        }
    });
    last_alive.expect(WaitedFor, &[3], "");
}

#[test]
fn a_job_that_was_killed_in_a_hang_is_explained_as_it_was() {
    let kill = |_, process: &mut ProcessReport| {
        process.activity_before_exit = Some(std::mem::replace(&mut process.activity, Exited));
    };
    Fleet::hung(2, 2).with(1, OffGpu, 3).each(kill).expect(WaitedFor, &[1], "before it ended");
    let idle = Fleet::hung(2, 2).each(|_, process| process.activity = OffGpu);
    idle.each(kill).expect(NoJob, &[], "");
    Fleet::hung(2, 2).each(|_, process| process.activity = Exited).expect(NoJob, &[], "");
}

#[test]
fn a_silent_agent_leaves_nobody_to_name() {
    let hidden_culprit = || Fleet::hung(3, 2).with(4, OffGpu, 3);
    hidden_culprit().without_host(2).expect(CannotTell, &[], "has seen ranks 4-5 of the 6");
    for activity in [WaitingForGpu, Silent] {
        hidden_culprit().with(0, activity, 1).without_host(2).expect(CannotTell, &[], "--peer");
    }
    hidden_culprit().without_host(0).expect(WaitedFor, &[4], "has seen ranks 0-1 of the 6");
    let alone = hidden_culprit().with(5, OffGpu, 3).without_host(0).without_host(0);
    alone.expect(CannotTell, &[], "whether others wait for ranks 4-5");
}

#[test]
fn an_answer_from_before_the_hang_accuses_nobody() {
    let mut fleet = Fleet::hung(2, 2).with(2, Working, 40).with(3, Working, 40);
    fleet.hosts[1].timestamp_seconds -= 60.0;
    fleet.expect(CannotTell, &[], "from before the others stopped");
}

#[test]
fn different_collectives_name_the_minority_and_never_one_side_of_a_tie() {
    let with_broadcast = |hosts, odd: usize| {
        let mut fleet = Fleet::hung(hosts, 1);
        fleet.rank(odd).communicators[0].recent_collectives[14].function = "ncclBroadcast".into();
        fleet
    };
    with_broadcast(4, 2).expect(
        Mismatch,
        &[2],
        "collective 99 of communicator world is ncclBroadcast",
    );
    with_broadcast(2, 1).expect(Mismatch, &[], "no form has a majority");
    with_broadcast(4, 2).each(|_, process| process.activity = Working).expect(Running, &[], "");
    let mut other_size = Fleet::hung(3, 1);
    other_size.rank(0).communicators[0].recent_collectives[15].count = 7;
    other_size.expect(Mismatch, &[0], "(7 of float32)");
}

#[test]
fn a_circle_of_waits_is_a_deadlock_and_has_no_culprit() {
    Fleet::hung(2, 1)
        .with_group("a", &[(0, 51), (1, 50)])
        .with_group("b", &[(0, 60), (1, 61)])
        .expect(Deadlock, &[], "ranks 0-1 on node-1 and node-2 wait for each other");
    let both_receive = Fleet::hung(2, 1).with_peer_calls(0, 1, 5, 6).with_peer_calls(1, 0, 5, 6);
    both_receive.expect(Deadlock, &[], "1 send fewer");
}

#[test]
fn a_pipeline_waits_for_the_stage_that_has_not_sent() {
    let pipeline = || {
        Fleet::hung(3, 1)
            .with_peer_calls(0, 1, 9, 0)
            .with_peer_calls(1, 0, 0, 10)
            .with_peer_calls(1, 2, 9, 0)
            .with_peer_calls(2, 1, 0, 10)
    };
    pipeline().with(0, OffGpu, 0).expect(WaitedFor, &[0], "1 send fewer than rank 1");
    pipeline().each(|_, process| process.activity = Working).expect(Running, &[], "");
    // This send has gone into NCCL's buffers, and its sender rests.
    let buffered = Fleet::hung(2, 1).with_peer_calls(0, 1, 1, 0);
    buffered.each(|_, process| process.activity = OffGpu).expect(Idle, &[], "");
}

#[test]
fn level_ranks_point_at_a_gpu_or_the_network_and_at_a_rank_only_with_a_fault() {
    Fleet::hung(2, 4).expect(GpuOrNetwork, &[], "have issued the same operations");
    Fleet::hung(2, 4).with(3, OffGpu, 0).expect(GpuOrNetwork, &[], "");
    let scattered = Fleet::hung(2, 4).with(0, WaitingForGpu, 2).with(5, WaitingForGpu, 2);
    scattered.expect(GpuOrNetwork, &[], "Even the ranks that are behind");
    let on_gpu = |uuid: &str| Subject { uuid: Some(uuid.into()), ..Subject::default() };
    let with_xid = |uuid| Fleet::hung(2, 4).with_finding(5, FindingKind::GpuFatalXid, on_gpu(uuid));
    with_xid("GPU-5").expect(GpuOrNetwork, &[5], "on node-2, it is so");
    with_xid("GPU-unused").expect(GpuOrNetwork, &[], "");
    Fleet::hung(2, 4).with(6, Activity::Failing, 0).expect(
        WaitedFor,
        &[6],
        "no longer use its GPU",
    );
}

#[test]
fn graph_replay_is_no_hang_and_its_counts_accuse_nobody() {
    let captured = |_, process: &mut ProcessReport| process.communicators[0].is_in_graph = true;
    let replaying = |_, process: &mut ProcessReport| process.replays_graphs = true;
    let uneven = || Fleet::hung(2, 2).with(1, WaitingForGpu, 9).each(captured);
    uneven().each(|_, process| process.activity = Working).expect(Running, &[], "");
    uneven().expect(CannotTell, &[], "replays are not counted");
    uneven().with(3, OffGpu, 0).expect(WaitedFor, &[3], "no count shows this");
    Fleet::hung(2, 2).each(replaying).expect(CannotTell, &[], "graphs were launched");
}

#[test]
fn a_checkpoint_and_an_evaluation_are_waited_for_and_not_faulty() {
    let mut fleet = Fleet::hung(2, 2).with(0, OffGpu, 1);
    fleet.rank(0).checkpoint_bytes = Some(8 << 30);
    let text =
        explanation_text(&fleet.expect(WaitedFor, &[0], "8 GiB to the host, as for a checkpoint"));
    assert!(!text.contains("fault"), "{text}");
    Fleet::hung(2, 2).with(0, Working, 1).expect(WaitedFor, &[0], "still submits work");
}

#[test]
fn a_rank_that_is_only_slow_is_no_hang() {
    let running = |slow_waits: f64| {
        Fleet::hung(4, 1).with(2, Working, 3).each(|rank, process| {
            process.activity = Working;
            let wait_ratio = if rank == 2 { slow_waits } else { 0.7 };
            process.pace = Some(Pace { launches_per_second: 100.0, wait_ratio });
        })
    };
    let explanation = running(0.02).expect(SlowRank, &[], "rank 2 on node-3 holds the others back");
    assert!(ranks(&explanation.slow) == [2] && explanation.waiting.is_empty());
    assert!(running(0.6).expect(Running, &[], "").slow.is_empty());
}

#[test]
fn counts_of_a_late_agent_are_never_compared() {
    let late = || {
        let mut fleet = Fleet::hung(2, 2).with(2, WaitingForGpu, 60).with(3, WaitingForGpu, 60);
        (2..4).for_each(|rank| fleet.rank(rank).communicators[0].is_fully_counted = false);
        fleet
    };
    late().expect(CannotTell, &[], "cannot be compared");
    late().with(3, OffGpu, 60).expect(WaitedFor, &[3], "no count shows this");
}

fn only_launcher(rank: usize, process: &mut ProcessReport) {
    let run = Some("run".into());
    process.launcher = LauncherVariables { rank: Some(rank as u32), world_size: Some(4), run };
    process.communicators.clear();
}

#[test]
fn a_hang_from_before_the_agents_is_explained_by_the_launchers_ranks() {
    let hung = || Fleet::hung(4, 1).with(2, OffGpu, 0).each(in_pods).each(only_launcher);
    hung().expect(WaitedFor, &[2], "no NCCL call has been seen");
    hung().without_host(0).expect(CannotTell, &[], "rank 0 of the job's 4");
    // Of four replicas, one hangs and three rest.
    let replicas = hung().each(|rank, process| {
        process.activity = if rank == 0 { WaitingForGpu } else { OffGpu };
    });
    replicas.expect(Stuck, &[], "no other rank is known");
}

#[test]
fn a_rank_that_stalls_before_its_first_collective_is_known_from_its_launcher() {
    let mut fleet = Fleet::hung(2, 2).with(3, OffGpu, 0);
    only_launcher(3, fleet.rank(3));
    fleet.expect(WaitedFor, &[3], "no count shows this");
}

#[test]
fn a_side_process_is_never_named() {
    let mut fleet = Fleet::hung(1, 4).with(3, OffGpu, 0);
    fleet.rank(3).communicators.clear();
    let three = |_, process: &mut ProcessReport| {
        process.communicators.iter_mut().for_each(|calls| calls.identity.as_mut().unwrap().size = 3)
    };
    fleet.each(three).expect(GpuOrNetwork, &[], "all 3 ranks were seen");
}

#[test]
fn the_agents_own_finding_stands_unless_the_counts_overrule_it() {
    let without_ranks =
        Fleet::hung(1, 4).with(3, OffGpu, 0).each(|_, one| one.communicators.clear());
    let explanation =
        without_ranks.with_finding(3, FindingKind::RankWaitedFor, pid(1003)).explained();
    assert_eq!(explanation.summary, "The others wait for process 1003 on node-1.");
    assert_eq!(explanation.findings.len(), 1);

    let overruled = Fleet::hung(2, 4).with(3, OffGpu, 0).with(7, OffGpu, 2);
    let overruled = overruled.with_finding(3, FindingKind::RankWaitedFor, pid(1003));
    assert!(overruled.expect(WaitedFor, &[7], "").findings.is_empty());
}

#[test]
fn ranks_are_numbered_by_a_communicator_of_the_whole_job_or_else_by_the_launcher() {
    let spawned = |_, process: &mut ProcessReport| process.launcher.rank = Some(0);
    Fleet::hung(1, 4).each(spawned).with(3, OffGpu, 1).expect(WaitedFor, &[3], "");
    let second_half = |rank, process: &mut ProcessReport| {
        (process.launcher.rank, process.launcher.world_size) = (Some(rank as u32 + 4), Some(8));
    };
    Fleet::hung(1, 4).each(second_half).with(3, OffGpu, 1).expect(WaitedFor, &[7], "ranks 0-3 of");
}

#[test]
fn an_agent_that_answers_twice_counts_once_and_keeps_its_stacks() {
    let mut fleet = Fleet::hung(1, 2).with(1, OffGpu, 1);
    let later = HostReport { timestamp_seconds: 1001.0, ..fleet.hosts[0].clone() };
    fleet.rank(1).stack = stack(&[("save", "a.py", 3)]);
    fleet.hosts.push(later);
    assert_eq!(fleet.expect(WaitedFor, &[1], "is in save (a.py:3)").sources.hosts.len(), 1);
}

#[test]
fn hostile_numbers_and_text_are_harmless() {
    let mut fleet = Fleet::hung(1, 2).with(1, OffGpu, 1).each(|rank, process| {
        let identity = process.communicators[0].identity.as_mut().unwrap();
        (identity.rank, identity.size) = (u32::MAX - 1 - rank as u32, u32::MAX);
        process.communicators[0].collectives = u64::MAX - rank as u64;
    });
    fleet.hosts[0].hostname = "a\x1b[2J\n".into();
    fleet.expect(WaitedFor, &[u32::MAX - 2], r"on a\x1b[2J\x0a, which");
}
