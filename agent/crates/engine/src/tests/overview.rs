//! The overview's jobs, marks and caveats, on a simulated node.

use warpwatch_model::finding::FindingKind;
use warpwatch_model::overview::{HoldUp, Overview, ProcessState};
use warpwatch_model::ranks::LauncherVariables;
use warpwatch_model::source::SourceStatus;

use super::nccl::communicator;
use super::scenarios::jobs::warm_ranks;
use super::scenarios::node::{GIB, MIB, Node, Work};
use super::*;

fn overview(node: &Node) -> Overview {
    warpwatch_analysis::overview(&node.latest)
}

fn pids_of_jobs(node: &Node) -> Vec<Vec<u32>> {
    let mut jobs: Vec<_> = overview(node).jobs.into_iter().map(|job| job.pids).collect();
    jobs.sort();
    jobs
}

/// Starts a process whose identity `change` has changed.
fn start(node: &mut Node, change: impl FnOnce(&mut ProcessInfo)) -> u32 {
    let pid = node.start("python3", None, 0, Work::TRAINING);
    let process = node.process(pid);
    process.gpu = pid as usize % 8;
    change(&mut process.info);
    process.listed.info = Some(process.info.clone());
    pid
}

fn join(node: &mut Node, pid: u32, hash: u64, rank: u32, size: u32) {
    node.replay.all_reduce(Node::id(pid), communicator(hash << 8, hash, rank, size), 1);
}

fn launch_as(node: &mut Node, pid: u32, run: &str, rank: u32, world_size: u32) {
    let (rank, world_size, run) = (Some(rank), Some(world_size), Some(run.to_owned()));
    let variables = LauncherVariables { rank, world_size, run };
    node.replay.engine.apply(Input::Launcher(Node::id(pid), variables));
}

#[test]
fn processes_without_labels_are_one_job_only_if_something_ties_them() {
    let mut node = Node::new();
    for (group, uid) in [(1, 0), (2, 0), (3, 0), (3, 0), (5, 0), (6, 0), (7, 0), (8, 0), (9, 1)] {
        start(&mut node, |info| (info.process_group, info.uid) = (Some(group), Some(uid)));
    }
    node.run(2);
    join(&mut node, 5, 0xa, 1, 2);
    join(&mut node, 6, 0xa, 0, 2);
    // Another user's process claims to be of the same run.
    for (rank, pid) in (0..).zip([7, 8, 9]) {
        launch_as(&mut node, pid, "run", rank, 3);
    }
    node.run(2);
    assert_eq!(pids_of_jobs(&node), [&[1][..], &[2], &[3, 4], &[6, 5], &[7, 8], &[9]]);

    let job_of_8 = |node: &Node| overview(node).jobs.into_iter().find(|job| job.pids.contains(&8));
    let before = job_of_8(&node).unwrap();
    node.exit(7);
    node.run(6);
    let after = job_of_8(&node).unwrap();
    assert_eq!((before.name, before.key), ("python3 7".to_owned(), after.key));
    assert_eq!(after.pids, [8]);
}

#[test]
fn a_hung_job_is_one_row_that_names_the_rank_that_the_others_wait_for() {
    let mut node = Node::new();
    let ranks = warm_ranks(&mut node, 4);
    node.start("serve", Some("78"), 6, Work::TRAINING);
    for pid in ranks {
        join(&mut node, pid, 0xb, pid % 2, 2);
        join(&mut node, pid, 0xa, 4 - pid, 4);
        node.process(pid).work = if pid == 2 { Work::IDLE } else { Work::SPINNING };
    }
    node.run(120);
    let Overview { findings, jobs, processes, devices, .. } = overview(&node);
    let [hung, well] = &jobs[..] else { panic!("{jobs:#?}") };
    assert_eq!((&*hung.name, &*hung.pids), ("job 77", &[4, 3, 2, 1][..]));
    assert_eq!((hung.state, hung.held_up_by_pid), (ProcessState::Stuck, Some(2)));
    assert_eq!(hung.state_seconds.map(f64::round), Some(121.0));
    assert_eq!((hung.devices.len(), hung.memory_bytes), (4, Some(80 * GIB)));
    assert_eq!(hung.worst_finding, Some(findings[0].mark()));
    assert_eq!((processes[1].rank, processes[1].holds_up), (Some(2), Some(HoldUp::WaitedFor)));
    assert_eq!(processes[0].worst_finding, Some(findings[1].mark()));
    assert!(findings.iter().all(|row| row.job.as_ref() == Some(&hung.key)));
    assert_eq!((&findings[0].live_pids[..], &hung.device_finding), (&[2][..], &None));
    assert_eq!(findings[0].devices, ["GPU 1"]);
    assert_eq!(findings[1].devices, ["GPU 0", "GPU 2", "GPU 3"]);
    assert_eq!((&well.worst_finding, well.state_seconds, well.error_count), (&None, None, Some(0)));
    assert!(devices.iter().all(|device| device.worst_finding.is_none()));

    node.run(5);
    assert_eq!(overview(&node).findings[0].key, findings[0].key);
}

#[test]
fn a_rank_is_not_given_from_the_launcher_or_from_a_communicator_of_only_some_ranks() {
    let mut node = Node::new();
    for pid in warm_ranks(&mut node, 2) {
        launch_as(&mut node, pid, "run", 4 + pid, 8);
    }
    join(&mut node, 1, 0xa, 1, 2);
    node.run(2);
    assert_eq!(Vec::from_iter(overview(&node).processes.iter().map(|row| row.rank)), [None; 2]);
}

#[test]
fn the_slow_rank_is_marked() {
    let mut node = Node::new();
    node.start_ranks(4);
    node.process(3).work.wait_share = 0.02;
    node.run(70);
    let overview = overview(&node);
    assert_eq!(overview.jobs[0].held_up_by_pid, Some(3));
    assert_eq!(overview.processes[2].holds_up, Some(HoldUp::Slow));
}

#[test]
fn a_job_that_runs_and_leaks_has_its_trend_and_its_finding() {
    let mut node = Node::new();
    node.start("well", Some("76"), 1, Work::TRAINING);
    node.start("leak", Some("77"), 0, Work { allocated_bytes: 64 * MIB, ..Work::TRAINING });
    node.run(10);
    assert_eq!(overview(&node).jobs[0].memory_growth_bytes_per_second, None);
    node.run(60);
    let jobs = overview(&node).jobs;
    assert_eq!((&*jobs[0].name, jobs[0].state), ("job 77", ProcessState::Running));
    assert_eq!(jobs[0].worst_finding.as_ref().unwrap().kind, FindingKind::MemoryGrowing);
    assert_eq!(jobs[0].memory_growth_bytes_per_second, Some(64.0 * MIB as f64));
    assert_eq!(jobs[1].memory_growth_bytes_per_second, Some(0.0));

    // The first allocation that is seen must not look like a fall from the driver's 20 GiB.
    node.allocate(1, MIB, 0);
    node.run(45);
    assert_eq!(overview(&node).jobs[1].memory_growth_bytes_per_second, Some(0.0));
}

#[test]
fn a_fatal_xid_marks_its_gpu_and_no_other() {
    let mut node = Node::new();
    node.start("near", Some("77"), 3, Work::TRAINING);
    node.start("far", Some("78"), 4, Work::TRAINING);
    node.run(5);
    node.replay.log("NVRM: Xid (PCI:0000:13:00): 149, NETIR_LINK_DOWN  Fatal   XC0 i0 Link 05");
    node.run(5);
    let Overview { findings, devices, jobs, .. } = overview(&node);
    let marked =
        devices.iter().filter_map(|gpu| Some((&*gpu.name, gpu.worst_finding.clone()?.kind)));
    assert_eq!(Vec::from_iter(marked), [("GPU 3", FindingKind::GpuFatalXid)]);
    assert_eq!((&findings[0].devices[..], &findings[0].job_name), (&["GPU 3".into()][..], &None));
    assert_eq!(
        (&*jobs[0].name, &findings[0].device_jobs[..]),
        ("job 77", &[jobs[0].key.clone()][..])
    );
    assert_eq!(
        (&jobs[0].worst_finding, &jobs[0].device_finding),
        (&None, &Some(findings[0].mark()))
    );
    assert_eq!(jobs[1].device_finding, None);
}

#[test]
fn what_is_not_seen_is_not_known_and_says_why() {
    let mut node = Node::new();
    node.start("graphs", None, 0, Work { graph_launches: 3, ..Work::IDLE });
    node.start("hidden", None, 1, Work::TRAINING);
    node.process(2).has_probes = false;
    node.run(10);
    node.allocate(1, MIB, 2);
    node.run(1);
    let Overview { processes, jobs, processes_caveat, .. } = overview(&node);
    assert_eq!((processes[0].graph_launches, processes[0].error_count), (Some(33), Some(1)));
    assert!(processes[0].kernels_caveat.as_ref().unwrap().contains("replays CUDA graphs"));
    assert!(processes[0].errors_caveat.as_ref().unwrap().contains("more calls may have failed"));
    assert!(processes[1].errors_caveat.as_ref().unwrap().contains("not traced"));
    assert_eq!([processes[1].error_count, jobs[1].error_count], [None; 2]);
    assert_eq!(processes_caveat, None);

    node.replay.engine.apply(Input::SourceStatus(Source::PROBES, SourceStatus::paused()));
    node.diagnose();
    let paused = overview(&node);
    assert!(paused.paused && paused.processes_caveat.unwrap().contains("paused"));
}

#[test]
fn a_user_is_named_only_where_the_metrics_name_that_user() {
    let mut node = Node::new();
    let in_job = Workload { slurm_job: Some("77".into()), ..Workload::default() };
    let in_unit = Workload { unit: Some("cron.service".into()), ..Workload::default() };
    for (uid, workload) in (4001..).zip([Workload::default(), in_job, in_unit.clone(), in_unit]) {
        start(&mut node, |info| (info.uid, info.workload) = (Some(uid), Arc::new(workload)));
    }
    node.run(20);
    assert_eq!(pids_of_jobs(&node), [[1], [2], [3], [4]]);
    let format = warpwatch_export::Format::Prometheus;
    let metrics = String::from_utf8(warpwatch_export::render(&node.latest, format).unwrap().0);
    let (metrics, overview) = (metrics.unwrap(), overview(&node));
    for row in &overview.processes {
        let uid = (4000 + row.pid).to_string();
        let is_public = metrics.contains(&format!("user=\"{uid}\""));
        assert_eq!(row.user, is_public.then_some(uid));
    }
    assert_eq!(overview.processes.iter().filter(|row| row.user.is_some()).count(), 2);
}

#[test]
fn calls_from_before_a_late_lookup_stay_in_the_totals() {
    let (mut replay, id) = (Replay::new(), process(7, 900));
    replay.engine.apply(Input::SourceStatus(Source::PROBES, SourceStatus::healthy("")));
    let totals = |replay: &mut Replay| {
        let row = warpwatch_analysis::overview(&replay.diagnosed()).processes.remove(0);
        assert_eq!((row.kernels_caveat, row.errors_caveat), (None, None));
        (row.launches, row.error_count)
    };
    let move_to = |replay: &mut Replay, container| {
        replay.engine.apply(Input::Identified(id, Some((info(id, Some(container)), None))));
    };
    replay.lifecycle(kind::START, id, "python3");
    replay.launch(id, 32);
    replay.call(id, "cuMemAlloc_v2", 2);
    replay.pass_seconds(1);
    move_to(&mut replay, "a");
    assert_eq!(totals(&mut replay), (Some(32), Some(1)));
    // A series that the process comes back to must not count twice.
    for (container, launches) in [("a", 33), ("b", 34), ("a", 35)] {
        move_to(&mut replay, container);
        replay.launch(id, 1);
        replay.pass_seconds(1);
        assert_eq!(totals(&mut replay), (Some(launches), Some(1)));
    }
    replay.pass_seconds(3600);
    assert_eq!(replay.diagnosed().ledger.processes.len(), 1);
    assert_eq!(totals(&mut replay), (Some(35), Some(1)));
}

#[test]
fn errors_from_when_a_process_had_no_series_are_not_called_zero() {
    let mut replay = Replay::new();
    replay.engine.apply(Input::SourceStatus(Source::PROBES, SourceStatus::healthy("")));
    let ids = Vec::from_iter(
        (1..=replay.engine.shared.store.limits.processes as u32).map(|pid| process(pid, 900)),
    );
    // Young processes cannot have the last quarter of the series.
    for id in &ids {
        replay.start(*id, "python3", None);
        replay.call(*id, "cuMemAlloc_v2", 2);
    }
    replay.pass_seconds(5);
    ids.iter().for_each(|id| replay.launch(*id, 1));
    replay.pass_seconds(1);
    let rows = warpwatch_analysis::overview(&replay.diagnosed()).processes;
    let (first, last) = (&rows[0], rows.last().unwrap());
    assert_eq!((first.error_count, &first.errors_caveat), (Some(1), &None));
    assert_eq!((last.launches, last.error_count), (Some(1), None));
    assert!(last.errors_caveat.as_ref().unwrap().contains("may be too low"));
}

#[test]
fn an_exit_for_lack_of_memory_has_its_gpu_and_does_not_mark_who_gets_its_pid() {
    for (job, name) in [(Some("77"), "job 77"), (None, "python3 1")] {
        let mut node = Node::new();
        node.start("python3", job, 2, Work::TRAINING);
        node.run(10);
        let (process_id, uuid) = (Node::id(1).procfs_id(), Some("GPU-2".to_owned()));
        node.replay.engine.apply(Input::Placements {
            polled_at: node.replay.now,
            placements: vec![ProcessPlacement { process: process_id, uuid, gpu_instance: None }],
            unlisted: Vec::new(),
        });
        node.allocate(1, 70 * GIB, 2);
        node.exit(1);
        node.run(10);
        let heir = process(1, 1005);
        node.replay.start(heir, "python3", job.map(|_| "another tenant"));
        node.replay.launch(heir, 1);
        node.run(2);
        let Overview { findings, jobs, processes, .. } = overview(&node);
        let [row] = &findings[..] else { panic!("{findings:#?}") };
        assert_eq!((&row.finding.pids[..], &row.live_pids[..]), (&[1][..], &[][..]));
        assert_eq!((row.job_name.as_deref(), &row.job), (Some(name), &None));
        assert_eq!(row.devices, ["GPU 2"]);
        assert_eq!((processes[0].pid, &processes[0].worst_finding), (1, &None));
        assert_eq!((&jobs[0].worst_finding, &jobs[0].device_finding), (&None, &None));
    }
}

#[test]
fn a_job_has_no_sum_of_memory_while_that_of_a_rank_is_not_known() {
    let mut node = Node::new();
    node.start_ranks(2);
    node.process(2).listed.memory_bytes = None;
    node.run(60);
    let Overview { jobs, processes, .. } = overview(&node);
    assert_eq!(processes[0].memory_bytes(), Some(20 * GIB));
    assert_eq!((jobs[0].memory_bytes, jobs[0].memory_growth_bytes_per_second), (None, None));
}
