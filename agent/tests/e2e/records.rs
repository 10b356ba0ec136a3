//! `POST /v1/records`.

use std::io::Read as _;
use std::os::unix::net::UnixStream;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use sim::Cgroups;

use crate::rig::{
    Rig, ask_socket, await_sums, expect_fields, having, isolated, run, run_json, wrapped,
};

const RUNS: &str = "gpu_kernel_execution_seconds_count";
const GEMM: &str =
    r#"{"type":"kernel","name":"gemm","device":"GPU-a","duration_ns":120000,"success":true}"#;

fn post(rig: &Rig, body: &str) -> Result<(u16, Value)> {
    let (status, answer) = ask_socket(&rig.path("run/records.sock"), "POST /v1/records", body)?;
    Ok((status, serde_json::from_str(&answer)?))
}

#[test]
fn records_become_metrics_and_a_bad_line_is_refused_with_its_number_and_cause() -> Result<()> {
    let rig = Rig::new()?;
    let custom = |name, kind| {
        format!(
            "[[custom-metric]]\nname = '{name}'\nhelp = 'h'\nkind = '{kind}'\nsource = 'records'\n"
        )
    };
    let config = rig.write(
        "config",
        &(custom("custom_tokens_total", "sum") + &custom("custom_loss", "gauge")),
    )?;
    let agent = rig.agent(&["--config", config.to_str().unwrap(), "--max-kernels", "2"])?;
    let lines = [
        GEMM,
        r#"{"type":"kernel","name":"void at::add<float>(int)","duration_ns":100,"source":"profiler","metrics":{"occupancy":0.2,"custom_tokens_total":5,"custom_loss":-1}}"#,
        "",
        r#"{"type":"kernel","name":"void at::add<half>(int)","duration_ns":300,"source":"profiler","metrics":{"occupancy":0.6,"custom_tokens_total":6}}"#,
        r#"{"type":"kernel","name":"gemm"}"#,
        r#"{"type":"kernel","name":"third\u001b","duration_ns":1,"error":"boom"}"#,
        r#"{"type":"memory","operation":"host_to_device","bytes":4096,"duration_ns":2000}"#,
        r#"{"type":"compilation","name":"triton_0","device":"GPU-a","duration_ns":500000000,"success":false}"#,
    ];
    let refusal = json!({ "accepted": 6, "refused": 1, "errors": [{ "line": 5, "error": "duration_ns is missing" }] });
    assert_eq!(post(&rig, &format!("\u{feff}{}", lines.join("\r\n")))?, (400, refusal));
    let expected = [
        (
            "gpu_kernel_execution_seconds_sum kernel=gemm uuid=GPU-a result=success source=application",
            0.00012,
        ),
        (&format!("{RUNS} kernel=at::add uuid=unknown source=profiler"), 2.0),
        (&format!("{RUNS} kernel=other result=failure"), 1.0),
        ("gpu_kernel_occupancy_ratio kernel=at::add", 0.5),
        ("custom_tokens_total kernel=at::add", 11.0),
        ("custom_loss", -1.0),
        ("gpu_memory_operation_bytes_total operation=host_to_device", 4096.0),
        ("gpu_memory_operation_seconds_sum", 2e-6),
        ("gpu_compilation_duration_seconds_sum kernel=triton_0 uuid=GPU-a result=failure", 0.5),
        ("warpwatch_records_total result=refused", 1.0),
    ];
    // Device-side time is no launch.
    await_sums(&agent, &expected)?.expect("gpu_workload_kernel_launches_total", None)
}

#[test]
fn size_rate_connections_and_series_are_limited() -> Result<()> {
    let rig = Rig::new()?;
    let agent = rig.agent(&[])?;
    let (status, receipt) = post(&rig, &format!("{GEMM}\n").repeat(60_000))?;
    assert_eq!((status, &receipt["accepted"]), (413, &json!(0)));
    let (status, receipt) = post(&rig, &format!("{}\n{GEMM}", "x".repeat(100_000)))?;
    assert_eq!(
        (status, &receipt["accepted"], &receipt["errors"][0]["error"]),
        (400, &json!(1), &json!("the line is longer than the limit of 64 KiB"))
    );

    let varied = |n| {
        format!(
            r#"{{"type":"kernel","name":"k{}","device":"GPU-{}","duration_ns":1,"success":{}}}"#,
            n % 101,
            n % 53,
            n % 2 == 0
        )
    };
    assert_eq!(post(&rig, &(0..10_000).map(varied).collect::<Vec<_>>().join("\n"))?.0, 200);
    let page = agent.await_sum(RUNS, 10_001.0)?;
    assert!((8000..10_000).contains(&page.samples.len()), "{}", page.samples.len());

    let (status, receipt) = post(&rig, &format!("{GEMM}{}{GEMM}", "\n".repeat(3_000_000)))?;
    assert_eq!((status, &receipt["accepted"]), (429, &json!(1)));
    let connect = |_| UnixStream::connect(rig.path("run/records.sock"));
    let (mut open, mut reply) =
        ((0..17).map(connect).collect::<Result<Vec<_>, _>>()?, String::new());
    open[16].read_to_string(&mut reply)?;
    assert!(reply.contains("too many connections"), "{reply}");
    Ok(())
}

#[test]
#[ignore = "needs root, curl"]
fn a_tenant_reports_as_itself_and_only_into_its_own_trace() -> Result<()> {
    isolated(|rig| {
        let shared = rig.path("shared");
        let agent = rig.agent(&["--probes", "off", "--records-dir", shared.to_str().unwrap()])?;
        run(Command::new("chmod").arg("755").arg(rig.path("")))?;
        assert_eq!(std::fs::read_dir(&shared)?.count(), 1);
        let cgroups = Cgroups::of_our_own(rig.path("cgroups"))?;
        let send = |job: u32, name: &str, id: Option<&str>| {
            let folder = cgroups.0.join(format!("slurm/uid_0/job_{job}/step_0"));
            std::fs::create_dir_all(&folder)?;
            let record = json!({ "type": "kernel", "name": name, "duration_ns": 5000, "stream": 7, "correlation_id": id });
            let mut curl = Command::new("curl");
            curl.arg("--unix-socket").arg(shared.join("records.sock")).args([
                "-sfd",
                &record.to_string(),
                "localhost/v1/records",
            ]);
            let enter = format!(
                "echo $$ >{}/cgroup.procs; exec setpriv --reuid=1234 \"$@\"",
                folder.display()
            );
            run(&mut wrapped(&["sh", "-c", &enter, "sh"], &curl))
        };
        run(&mut rig.client(&[
            "trace",
            "start",
            "step",
            "--job",
            "1",
            "--correlation-id",
            "mine",
        ]))?;
        let mut profile = rig.profile("own", &["--job", "1"])?;
        send(1, "addressed", Some("mine"))?;
        send(1, "in_window", None)?;
        send(1, "for_another", Some("theirs"))?;
        send(2, "intruder", Some("mine"))?;
        await_sums(
            &agent,
            &[
                (&format!("{RUNS} slurm_job=1"), 3.0),
                (&format!("{RUNS} slurm_job=2 kernel=intruder"), 1.0),
            ],
        )?;

        let trace = run_json(&mut rig.client(&["trace", "finish", "mine", "--json"]))?;
        let bursts = having(&trace["spans"], json!({ "name": "gpu kernels" }));
        let mut names: Vec<_> =
            bursts.iter().map(|burst| burst["attributes"]["warpwatch.names"].to_string()).collect();
        names.sort();
        assert_eq!(names, [r#"["addressed"]"#, r#"["in_window"]"#]);
        assert_eq!(trace["analysis"]["devices"][0]["gpu_seconds"], 1e-5);
        let (events, _) = profile.stop()?;
        let on_gpu = having(&events, json!({ "cat": "gpu_kernel" }));
        expect_fields(on_gpu[1], &json!({ "name": "in_window", "dur": 5.0 }))?;
        let track = json!({ "tid": on_gpu[0]["tid"], "args": { "name": "GPU, stream 7, placed at arrival" } });
        assert_eq!((on_gpu.len(), having(&events, track).len()), (3, 1));
        Ok(())
    })
}
