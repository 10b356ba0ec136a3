//! Has the agent write each of its JSON documents, about a job that does a little of everything.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use sim::{Agent, Caller, Cgroups};

use crate::rig::{
    ONE_GPU, Rig, ask_socket, await_at_least, await_sums, kernel, read_json, run, run_json, uuid,
};

/// The documents that users keep, by their names in a release's folder.
pub const STORED: [&str; 6] = [
    "events.jsonl",
    "snapshot.json",
    "overview.json",
    "profile.json",
    "profile.analysis.json",
    "trace.json",
];
const PAGES: [&str; 4] = ["/", "/metrics", "/healthz", "/readyz"];
const JSON_PAGES: [&str; 5] = ["health", "overview", "snapshot", "ranks", "recent"];
/// The keys of these objects are data, not field names.
const TABLES: [&str; 2] = ["metrics", "labels"];

#[derive(Default)]
pub struct Documents {
    /// A document of JSON Lines is a list of its lines.
    pub by_name: BTreeMap<&'static str, Value>,
    routes: Vec<String>,
}

impl Documents {
    pub fn interface(&self) -> impl Iterator<Item = String> {
        let fields = self.by_name.iter().flat_map(|(name, document)| fields(name, document));
        fields.chain(self.routes.iter().map(|route| format!("route {route}")))
    }

    pub fn store(&self, folder: &Path) -> Result<()> {
        std::fs::create_dir_all(folder)?;
        for name in STORED {
            let text = match &self.by_name[name] {
                Value::Array(lines) => lines.iter().map(|line| format!("{line}\n")).collect(),
                document => format!("{document}\n"),
            };
            std::fs::write(folder.join(name), text)?;
        }
        Ok(())
    }

    fn keep(&mut self, name: &'static str, document: Value) {
        self.by_name.insert(name, document);
    }

    /// Sends a request that has to get this status, and returns the answer.
    fn ask(
        &mut self,
        rig: &Rig,
        socket: &str,
        route: &str,
        body: &str,
        status: u16,
    ) -> Result<String> {
        let (found, answer) = ask_socket(&rig.path(&format!("run/{socket}")), route, body)?;
        ensure!(found == status, "{route} answered {found}: {answer}");
        self.routes.push(format!("{socket} {route}"));
        Ok(answer)
    }
}

/// A line for each field, with its type, such as `json overview.json devices[].up boolean`.
pub fn fields(name: &str, document: &Value) -> BTreeSet<String> {
    let (mut lines, mut open) = (BTreeSet::new(), vec![(String::new(), document)]);
    while let Some((path, value)) = open.pop() {
        let kind = match value {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(items) => {
                open.extend(items.iter().map(|item| (format!("{path}[]"), item)));
                "array"
            }
            Value::Object(members) => {
                let is_table = TABLES.iter().any(|table| path.ends_with(&format!(".{table}")));
                let child = |key: &str| format!("{path}.{}", if is_table { "*" } else { key });
                open.extend(members.iter().map(|(key, member)| (child(key), member)));
                "object"
            }
        };
        if !path.is_empty() {
            lines.insert(format!("json {name} {} {kind}", path.trim_start_matches('.')));
        }
    }
    lines
}

/// Null means that a value is not known, so a field that is null on either side has any type.
pub fn holds_but_for_null(line: &str, current: &BTreeSet<String>) -> bool {
    let Some((field, kind)) = line.rsplit_once(' ').filter(|_| line.starts_with("json ")) else {
        return false;
    };
    let mut kinds =
        current.iter().filter_map(|line| line.strip_prefix(field)?.strip_prefix(' ')).peekable();
    kinds.peek().is_some() && (kind == "null" || kinds.all(|kind| kind == "null"))
}

pub fn make_each(rig: &Rig) -> Result<Documents> {
    let (library, mut documents) = (rig.host_libcuda()?, Documents::default());
    let (cgroups, container) = (Cgroups::of_our_own(rig.path("cgroups"))?, "a".repeat(64));
    rig.write(&format!("host/var/log/containers/trainer_team-a_main-{container}.log"), "")?;
    let in_pod = format!("kubepods/pod0f0f0f0f-1111-2222-3333-444444444444/{container}");
    let mut job = cgroups.put(&in_pod, Caller::with_library(&library)?)?;
    let rank = || cgroups.put("slurm/uid_0/job_77/step_0", Caller::with_library(&library)?);
    let (mut slow_rank, mut waiting_rank) = (rank()?, rank()?);
    let mut service = cgroups.put("infer.service", Caller::with_library(&library)?)?;
    let gpu = ONE_GPU.replace("GPU-a", &uuid(0));
    let _gpus =
        rig.gpus(&format!("{gpu}\nprocess gpu=0 pid={} memory=7 utilization=5", job.pid()))?;
    rig.write("kernel.log", "")?;
    let textfile = rig.path("metrics.prom");
    let agent = rig.logging_agent(&[
        "--hostname",
        "node-1",
        "--results",
        "all",
        "--textfile",
        textfile.to_str().unwrap(),
    ])?;

    let start =
        ["trace", "start", "step", "--json", "--correlation-id", "run-1", "--tag", "team=a"];
    documents.keep("trace-start", run_json(&mut rig.client(&start))?);
    let mut profile = rig.profile("profile", &["--pid", "1", "--correlation-id", "run-1"])?;
    slow_rank.launch(10)?;
    waiting_rank.call(1, "simDelayNextCall 600000000000")?;
    waiting_rank.tell("call 1 cuCtxSynchronize")?;
    work(&mut job)?;
    service.launch(1)?;
    service.ask(&format!("fork 1 {}", Caller::LAUNCH))?;
    service.ask(&format!("exec {}", sim::caller().display()))?;
    service.finish()?;
    send_records(rig, &mut documents)?;
    job.call(1, "simDelayNextCall 600000000000")?;
    job.tell("call 1 cuCtxSynchronize")?;
    await_at_least(&agent, "gpu_process_blocked_seconds pod=trainer", 1.5)?;
    read_views(rig, &agent, &mut documents)?;
    await_sums(&agent, &[("gpu_workload_kernel_launches_total", 14.0)])?;

    profile.stop()?;
    for name in ["profile.json", "profile.analysis.json"] {
        documents.keep(name, read_json(&rig.path(name))?);
    }
    // It has now been busy for the whole trace, so the trace has a slowest rank.
    slow_rank.launch(5)?;
    run(rig.client(&["trace", "finish", "run-1"]).arg("--output").arg(rig.path("trace.json")))?;
    documents.keep("trace.json", read_json(&rig.path("trace.json"))?);
    use_control_routes(rig, &mut documents)?;
    documents.keep("events.jsonl", read_lines(&rig.path("events"))?);
    Ok(documents)
}

pub fn read_lines(path: &Path) -> Result<Value> {
    Ok(std::fs::read_to_string(path)?
        .lines()
        .map(serde_json::from_str::<Value>)
        .collect::<Result<_, _>>()?)
}

fn work(job: &mut Caller) -> Result<()> {
    job.call(1, "cuDeviceGetUuid [0] 0")?;
    job.use_device(0)?;
    let (gemm, stream) =
        (kernel(job, "_ZN3sim4gemmILi128EEEvPKfS2_Pf")?, job.get("cuStreamCreate out")?);
    let buffer = job.get("cuMemAlloc_v2 out 4096")?;
    job.get("cuMemAlloc_v2 out 1000")?;
    job.call_failing(2, "cuMemAlloc_v2 out 64")?;
    job.call(1, &format!("cuMemcpyHtoDAsync_v2 {buffer} 1 2048 {stream}"))?;
    job.call(1, &format!("cuMemsetD8Async {buffer} 0 16 {stream}"))?;
    job.launch_on(2, gemm, stream)?;
    job.call(1, &format!("cuGraphLaunch 0xe00 {stream}"))?;
    job.call(1, "cuLinkComplete 1 0 0")?;
    job.call(1, "cuCtxSynchronize")?;
    job.call(1, &format!("cuMemFree_v2 {buffer}")).map(drop)
}

/// Between them the good lines have every field that a record can have.
fn send_records(rig: &Rig, documents: &mut Documents) -> Result<()> {
    let start_ns = u64::try_from(std::time::UNIX_EPOCH.elapsed()?.as_nanos())?;
    let lines = [
        json!({ "type": "kernel", "name": "gemm", "duration_ns": 1000, "device": uuid(0), "success": true, "start_ns": start_ns,
                "stream": 7, "correlation_id": "run-1", "source": "profiler", "metrics": { "occupancy": 0.5 } }),
        json!({ "type": "memory", "operation": "host_to_device", "bytes": 8, "duration_ns": 10, "device": uuid(0) }),
        json!({ "type": "compilation", "name": "jit", "duration_ns": 10, "error": "no" }),
        json!({ "type": "window", "duration_ns": 10_000 }),
        json!({ "type": "kernel" }),
    ];
    let body = lines.map(|line| line.to_string()).join("\n");
    let answer: Value = serde_json::from_str(&documents.ask(
        rig,
        "records.sock",
        "POST /v1/records",
        &body,
        400,
    )?)?;
    ensure!(answer["accepted"] == 4, "{answer}");
    documents.keep("records-answer", answer);
    Ok(())
}

fn read_views(rig: &Rig, agent: &Agent, documents: &mut Documents) -> Result<()> {
    for page in PAGES {
        agent.text(page)?;
        documents.routes.push(format!("tcp GET {page}"));
    }
    documents.ask(rig, "control.sock", "GET /metrics", "", 200)?;
    for (page, name) in
        JSON_PAGES.into_iter().zip(["health", "overview.json", "snapshot.json", "ranks", "recent"])
    {
        let path = format!("/api/v1/{page}");
        documents.ask(rig, "control.sock", &format!("GET {path}"), "", 200)?;
        documents.keep(name, serde_json::from_str(&agent.text(&path)?)?);
        documents.routes.push(format!("tcp GET {path}"));
    }
    let old_trace = crate::import::old_trace();
    for (name, words) in [
        ("status", &["status", "--json"][..]),
        ("top", &["top", "--json", "--interval", "100ms"]),
        ("why", &["why", "--json"]),
        ("stack", &["stack", "--json"]),
        ("jobs", &["jobs", "--json"]),
        ("jobs-by", &["jobs", "--json", "--by", "unit"]),
        ("incidents", &["incidents", "--json"]),
        ("trace-list", &["trace", "list", "--json"]),
        ("import", &["import", "--no-send", "--json", old_trace.to_str().unwrap()]),
    ] {
        documents.keep(name, run_json(&mut rig.client(words))?);
    }
    // It has the options of run, and its status says whether this host is fit.
    let options = rig.command(&["--probes", "off"]);
    let mut doctor = std::process::Command::new(options.get_program());
    let report = doctor.args(["doctor", "--json"]).args(options.get_args().skip(1)).output()?;
    documents.keep("doctor", serde_json::from_slice(&report.stdout)?);
    Ok(())
}

fn use_control_routes(rig: &Rig, documents: &mut Documents) -> Result<()> {
    let trace = json!({
        "name": "by route", "correlation_id": "run-2", "tags": { "team": "a" }, "timeout_seconds": 60,
        "traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
        "select": { "pid": 1, "pod": "a", "container": "b", "job": "1", "unit": "c" },
    });
    for (name, route, body, status) in [
        ("traces-post", "POST /v1/traces", trace, 200),
        ("traces-get", "GET /v1/traces", json!({}), 200),
        (
            "traces-finish",
            "POST /v1/traces/run-2/finish",
            json!({ "status": "ok", "skip_export": true }),
            200,
        ),
        ("error", "POST /v1/traces/run-2/finish", json!({}), 404),
        ("pause", "POST /v1/pause", json!({ "seconds": 60 }), 200),
        ("resume", "POST /v1/resume", json!({}), 200),
    ] {
        let answer = documents.ask(rig, "control.sock", route, &body.to_string(), status)?;
        documents.keep(name, serde_json::from_str(&answer)?);
    }
    Ok(())
}
