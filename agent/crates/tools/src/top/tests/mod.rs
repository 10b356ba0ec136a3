//! Draws made-up overviews on a terminal in memory, and presses keys.

mod job_table;

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode::{self, Char, Down, End, Enter, Esc, Left, Tab};
use ratatui::style::Color;
use serde_json::{Value, json};

use super::layout::draw;
use super::monitor::OverviewMonitor;
use super::older_agent;
use super::view_state::ViewState;

const NOW: f64 = 100_000.0;
const STUCK_SECONDS: f64 = 51_234.0;
const GIB: u64 = 1 << 30;

struct Top {
    monitor: OverviewMonitor,
    view: ViewState,
    size: (u16, u16),
}

impl Top {
    fn new(overview: Value) -> Self {
        let mut top =
            Self { monitor: Default::default(), view: Default::default(), size: (80, 24) };
        top.update(overview);
        top
    }

    fn update(&mut self, overview: Value) {
        self.monitor.update(older_agent::complete(serde_json::from_value(overview).unwrap()));
    }

    fn buffer(&mut self) -> Buffer {
        let mut terminal = Terminal::new(TestBackend::new(self.size.0, self.size.1)).unwrap();
        terminal.draw(|frame| draw(frame, &self.monitor, &mut self.view)).unwrap().buffer.clone()
    }

    fn press(&mut self, keys: impl IntoIterator<Item = KeyCode>) {
        for key in keys {
            self.buffer();
            self.view.press(key.into(), &self.monitor);
        }
    }

    /// Each line has one space between its words.
    fn lines(&mut self) -> Vec<String> {
        let buffer = self.buffer();
        let lines = buffer.content.chunks(self.size.0.into());
        let lines = lines.map(|cells| cells.iter().map(|cell| cell.symbol()).collect::<String>());
        lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    /// The screen has to have these texts in this order, and to lack the other.
    #[track_caller]
    fn expect(&mut self, texts: &[&str], lacks: &str) {
        let lines = self.lines();
        let screen = lines.join(" ");
        let rest = texts.iter().try_fold(&*screen, |rest, text| Some(rest.split_once(text)?.1));
        assert!(rest.is_some() && !screen.contains(lacks), "{}", lines.join("\n"));
    }

    #[track_caller]
    fn has_green(&mut self, text: &str) -> bool {
        let line = self.lines().iter().position(|line| line.contains(text)).unwrap();
        let (buffer, width) = (self.buffer(), self.size.0);
        (0..width).any(|x| buffer[(x, line as u16)].fg == Color::Green)
    }
}

fn merged(mut base: Value, fields: Value) -> Value {
    base.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    base
}

fn process(pid: u32, fields: Value) -> Value {
    let base = json!({ "pid": pid, "comm": "python3", "labels": {}, "devices": [], "state": "running",
        "launches": 0, "error_count": 0, "kernels": [], "errors": [] });
    merged(base, fields)
}

fn job(name: &str, pids: &[u32], fields: Value) -> Value {
    merged(json!({ "key": name, "name": name, "pids": pids, "state": "running" }), fields)
}

fn mark(kind: &str, severity: &str) -> Value {
    json!({ "key": kind, "kind": kind, "severity": severity })
}

fn finding(mark: &Value, summary: &str, fields: Value) -> Value {
    let base = json!({ "origin": "job", "subject": {}, "pids": [], "summary": summary,
        "since_timestamp_seconds": NOW - STUCK_SECONDS, "evidence": ["what was seen"], "advice": "What to do." });
    merged(merged(base, mark.clone()), fields)
}

fn overview(fields: Value) -> Value {
    let gpus = (0..8).map(|index| json!({ "name": format!("GPU {index}"), "up": true }));
    let base = json!({ "version": 1, "hostname": "node-1", "timestamp_seconds": NOW, "verdict": "degraded",
        "reasons": [], "host": {}, "devices": gpus.collect::<Vec<_>>(), "processes": [] });
    merged(base, fields)
}

/// Job 77 waits for its rank 2, a notebook leaks, and a server is well.
fn troubled_node() -> Value {
    let (culprit, leak) = (mark("rank_waited_for", "critical"), mark("memory_growing", "warning"));
    let stuck = json!({ "state": "stuck", "state_seconds": STUCK_SECONDS, "user": "user1",
        "step_seconds": 0.25, "data_wait_ratio": 0.02, "worst_finding": culprit });
    let mut processes: Vec<_> = (0..4)
        .map(|rank| {
            merged(stuck.clone(), json!({ "rank": rank, "devices": [format!("GPU {rank}")] }))
        })
        .zip(10..)
        .map(|(fields, pid)| process(pid, fields))
        .collect();
    processes[2]["holds_up"] = json!("waited_for");
    processes.extend([process(20, json!({ "worst_finding": leak })), process(30, json!({}))]);
    let of_job = json!({ "held_up_by_pid": 12, "devices": ["GPU 0", "GPU 1", "GPU 2", "GPU 3"],
        "memory_bytes": 80 * GIB, "memory_growth_bytes_per_second": 0.0, "error_count": 0 });
    let leaking = json!({ "worst_finding": leak, "memory_growth_bytes_per_second": GIB / 16, "error_count": 312 });
    overview(json!({
        "findings": [
            finding(&culprit, "process 12 (python3) of job 77 is the rank that the others wait for",
                json!({ "job": "job 77", "job_name": "job 77", "devices": ["GPU 2"] })),
            finding(&leak, "process 20 grows", json!({ "job": "leak", "job_name": "leak" })),
        ],
        "jobs": [job("chat", &[30], json!({})), job("leak", &[20], leaking),
            job("job 77", &[10, 11, 12, 13], merged(stuck, of_job))],
        "processes": processes,
    }))
}

#[test]
fn it_opens_on_the_findings_and_the_rank_that_the_others_wait_for() {
    let mut top = Top::new(troubled_node());
    let texts = [
        "critical 14 h job 77 2 process 12 (python3) is the rank that the others wait for",
        "▾ job 77 user1 0-3 ! stuck 14 h 250 ms 2% 80 GiB flat 0",
        "=> rank 2 12 user1 2 ! WAITED FOR",
        "rank 0 10 user1 0 ! stuck 14 h 250 ms 2%",
        "leak 20 - - ! running - - - +3.75 GiB 312",
        "chat 30 - - running",
        "GPU 0",
    ];
    top.expect(&texts, "LAUNCH/s");
    assert!(top.has_green("chat") && !top.has_green("! running"));
    top.size = (140, 40);
    top.expect(&["PID COMMAND", "LAUNCH/s COPY/s WAIT", "! running memory growing", "GPU 7"], "…");
}

#[test]
fn enter_leads_from_a_finding_to_its_evidence_its_job_and_a_rank() {
    let mut top = Top::new(troubled_node());
    top.press([Tab, Left]);
    top.expect(&["▸ job 77"], "rank 2");
    top.press([Tab, Enter]);
    let evidence = ["rank_waited_for for 14 h", "job 77", "GPU 2", "what was seen", "What to do."];
    top.expect(&evidence, "chat");
    top.press([Enter, Down, Enter]);
    top.expect(&["12 python3 rank 2", "critical: process 12", "Enter the evidence"], "chat");
    top.press([Enter]);
    top.expect(&evidence, "ERRORS");
}

#[test]
fn the_selection_follows_its_row() {
    let (mut top, mut later) = (Top::new(troubled_node()), troubled_node());
    top.press([End]);
    top.buffer();
    later["jobs"][0] = job("chat", &[30], json!({ "worst_finding": mark("job_xid", "critical") }));
    top.update(later);
    top.press([Enter]);
    top.expect(&["30 python3"], "chat");
}

#[test]
fn a_gpu_with_a_fatal_xid_is_marked_and_in_view_when_not_all_gpus_fit() {
    let mut node = troubled_node();
    node["devices"][7]["worst_finding"] = mark("gpu_fatal_xid", "critical");
    let mut top = Top::new(node);
    top.size = (80, 20);
    top.expect(&["GPU 7", "! gpu fatal xid", "GPU 0", "more; d scrolls"], "GPU 6");
    assert!(!top.has_green("GPU 7"));
}

fn opened(fields: Value) -> Top {
    let jobs = [job("a", &[7], json!({}))];
    let mut top = Top::new(overview(json!({ "jobs": jobs, "processes": [process(7, fields)] })));
    top.press([Enter]);
    top
}

#[test]
fn errors_come_before_kernels() {
    let kernel = |number| json!({ "name": format!("kernel_{number}"), "launches": 5 });
    let errors =
        [json!({ "api": "cuMemAlloc", "error": "CUDA_ERROR_OUT_OF_MEMORY", "count": 312 })];
    let kernels: Vec<_> = (0..33).map(kernel).collect();
    let mut top = opened(json!({ "kernels": kernels, "errors": errors, "error_count": 312 }));
    top.expect(&["312 CUDA_ERROR_OUT_OF_MEMORY in cuMemAlloc", "kernel_0"], "kernel_32");
    top.press([End]);
    top.expect(&["kernel_32"], "kernel_0");
}

#[test]
fn an_empty_list_says_why_it_is_empty() {
    opened(json!({})).expect(&["ERRORS none seen", "KERNELS none seen"], "not known");
    let graphs =
        json!({ "launches": 9, "graph_launches": 9, "kernels_caveat": "It replays graphs." });
    opened(graphs).expect(&["KERNELS 9 graph launches", "It replays graphs."], "KERNELS none");
    let untraced = json!({ "state": "not_traced", "launches": null, "error_count": null,
        "errors_caveat": "It is not traced." });
    opened(untraced).expect(&["ERRORS not known It is not traced.", "KERNELS not known"], "none");
}

#[test]
fn a_pause_does_not_look_like_an_exit_or_a_cure() {
    let paused = overview(json!({ "paused": true, "processes_caveat": "The agent is paused." }));
    let mut top = opened(json!({}));
    top.update(paused.clone());
    top.expect(&["process 7 is not known. The agent is paused."], "gone");
    top.update(overview(json!({})));
    top.expect(&["Process 7 has gone."], "not known");

    let mut top = Top::new(troubled_node());
    top.press([Enter]);
    top.update(paused);
    top.expect(&["not known: the agent is paused"], "no longer");
    top.press([Esc]);
    top.expect(&["The agent is paused."], "No process");
}

#[test]
fn a_filter_ignores_spaces_at_its_ends_and_opens_the_job_of_a_rank() {
    let mut top = Top::new(troubled_node());
    top.press("/Leak ".chars().map(Char));
    top.expect(&["STATE", "leak"], "chat");
    top.press([Esc, Char('/')].into_iter().chain("gpu 3".chars().map(Char)));
    top.expect(&["▾ job 77", "rank 3"], "rank 2");
}

#[test]
fn worker2_comes_before_worker10() {
    let jobs = [job("worker10", &[1], json!({})), job("worker2", &[2], json!({}))];
    let processes = [1, 2].map(|pid| process(pid, json!({})));
    let mut top = Top::new(overview(json!({ "jobs": jobs, "processes": processes })));
    top.expect(&["worker2", "worker10"], "filter:");
    top.press("SSSSr".chars().map(Char));
    top.expect(&["worker10", "worker2"], "filter:");
}

#[test]
fn old_figures_are_not_green() {
    let mut top = Top::new(troubled_node());
    top.monitor.failure = Some("the agent does not answer".into());
    top.expect(&["unknown", "NOT CURRENT: the agent does not answer", "job 77"], "degraded");
    assert!(!top.has_green("chat"));
}

#[test]
fn an_older_agents_processes_are_listed_with_its_reasons_or_its_findings() {
    let mut old =
        overview(json!({ "reasons": ["GPU 1 is down"], "processes": [process(7, json!({}))] }));
    Top::new(old.clone()).expect(&["GPU 1 is down", "python3 7 7 - - running"], "No findings");
    let leak = json!({ "kind": "memory_growing", "severity": "warning" });
    old["findings"] = json!([finding(&leak, "it grows", json!({ "pids": [7] }))]);
    let mut top = Top::new(old);
    assert!(!top.has_green("! running"));
    top.press([Enter]);
    top.expect(&["what was seen"], "STATE");
}

#[test]
fn every_screen_can_be_drawn_at_any_size() {
    let mut top = Top::new(troubled_node());
    for keys in [&[][..], &[Enter], &[Char('f')], &[Esc, End, Char('d')], &[Enter, End]] {
        top.press(keys.iter().copied());
        for size in (0..12)
            .chain([24, 60])
            .flat_map(|height| [0, 1, 20, 45, 200].map(|width| (width, height)))
        {
            top.size = size;
            top.buffer();
        }
    }
    top.expect(&["30 python3"], "chat");
}
