//! `--dcgm-names`: the exact lines, and the queries that people have written for dcgm-exporter.

use std::collections::BTreeSet;
use std::fs::File;

use anyhow::{Result, ensure};
use sim::{Agent, Cgroups, Gpus, Outside, Page, Process, Prometheus};

use crate::prometheus::promtool;
use crate::rig::{FAST, Rig, bystander, isolated, run};

const MIB: u64 = 1 << 20;
const HOST: &str = r#"Hostname="node-1",hostname="node-1",DCGM_FI_DRIVER_VERSION="595.45.04""#;

/// Each field with its type, and its value for [`full_gpu`].
const FIELDS: [(&str, &str, &str); 25] = [
    ("DEV_SM_CLOCK", "gauge", "1755"),
    ("DEV_MEM_CLOCK", "gauge", "2619"),
    ("DEV_MEMORY_TEMP", "gauge", "70"),
    ("DEV_GPU_TEMP", "gauge", "61"),
    ("DEV_POWER_USAGE", "gauge", "250.5"),
    ("DEV_TOTAL_ENERGY_CONSUMPTION", "counter", "1001"),
    ("DEV_PCIE_REPLAY_COUNTER", "counter", "6"),
    ("DEV_GPU_UTIL", "gauge", "57"),
    ("DEV_MEM_COPY_UTIL", "gauge", "35"),
    ("DEV_ENC_UTIL", "gauge", "7"),
    ("DEV_DEC_UTIL", "gauge", "9"),
    ("DEV_FB_FREE", "gauge", "5499"),
    ("DEV_FB_USED", "gauge", "3000"),
    ("DEV_FB_RESERVED", "gauge", "500"),
    ("DEV_NVLINK_BANDWIDTH_TOTAL", "gauge", "0"),
    ("DEV_VGPU_LICENSE_STATUS", "gauge", "1"),
    ("DEV_UNCORRECTABLE_REMAPPED_ROWS", "counter", "2"),
    ("DEV_CORRECTABLE_REMAPPED_ROWS", "counter", "3"),
    ("DEV_ROW_REMAP_FAILURE", "gauge", "0"),
    ("PROF_GR_ENGINE_ACTIVE", "gauge", "0.91"),
    ("PROF_PIPE_TENSOR_ACTIVE", "gauge", "0.54"),
    ("PROF_DRAM_ACTIVE", "gauge", "0.46"),
    ("PROF_PCIE_TX_BYTES", "gauge", "102400"),
    ("PROF_PCIE_RX_BYTES", "gauge", "3145728"),
    ("DEV_XID_ERRORS", "gauge", "0"),
];

/// The first of two equal keys counts. 57% and 1001 mJ are not exact in the agent's own units.
fn full_gpu(first_keys: &str) -> String {
    let (used, reserved, total) = (3000 * MIB + MIB * 3 / 4, 500 * MIB, 9000 * MIB);
    format!(
        "gpu {first_keys} uuid=GPU-a name=Simulated_GPU minor=3 bus=0x3b utilization=57 energy=1001 \
         licensed=1 used={used} reserved={reserved} total={total} {}",
        Gpus::EVERY_FIGURE
    )
}

fn start(rig: &Rig, gpus: &str, options: &[&str]) -> Result<(Gpus, Agent)> {
    let gpus = rig.gpus(&format!("driver version=595.45.04\n{gpus}"))?;
    gpus.allow_xids()?;
    let own = ["--dcgm-names", "--hostname", "node-1", "--probes", "off"];
    Ok((gpus, rig.agent(&[FAST, &own, options].concat())?))
}

/// Waits until the lines that start with `prefix` are exactly these.
fn await_lines(read: impl Fn() -> Result<String>, prefix: &str, expected: &[String]) -> Result<()> {
    sim::eventually(|| {
        let page = Page::parse(read()?)?;
        let lines: Vec<_> = page.text.lines().filter(|line| line.starts_with(prefix)).collect();
        ensure!(lines == expected, "{}\n\nare not\n\n{}", lines.join("\n"), expected.join("\n"));
        Ok(())
    })
}

#[test]
fn every_default_metric_has_its_exact_line_and_is_in_every_export() -> Result<()> {
    let rig = Rig::new()?;
    let file = rig.path("gpu.prom");
    let options = ["--textfile", file.to_str().unwrap(), "--textfile-interval", "100ms"];
    let (gpus, agent) = start(&rig, &full_gpu(""), &options)?;
    let labels = format!(
        r#"gpu="0",UUID="GPU-a",pci_bus_id="00000000:3B:00.0",device="nvidia3",modelName="Simulated GPU",{HOST}"#
    );
    let samples = FIELDS.map(|(field, _, value)| {
        let error = if field.contains("XID") { r#",err_code="0",err_msg="No Error""# } else { "" };
        format!("DCGM_FI_{field}{{{labels}{error}}} {value}")
    });
    let types = FIELDS.map(|(field, kind, _)| format!("# TYPE DCGM_FI_{field} {kind}"));
    let page = || agent.text("/metrics");
    await_lines(page, "DCGM_", &samples)?;
    await_lines(page, "# TYPE DCGM_", &types)?;
    await_lines(|| Ok(std::fs::read_to_string(&file)?), "DCGM_", &samples)?;
    let json: serde_json::Value = serde_json::from_str(&agent.text("/api/v1/snapshot")?)?;
    assert_eq!(json["metrics"]["DCGM_FI_DEV_GPU_UTIL"]["samples"][0]["value"], 57.0);
    let otlp = run(&mut rig.client(&["export", "--format", "otlp"]))?;
    assert!(otlp.contains(r#""name":"DCGM_FI_DEV_GPU_UTIL""#), "{otlp}");

    gpus.raise_xid(0, 79)?;
    let name = "DCGM_FI_DEV_XID_ERRORS";
    let fault = r#"err_code="79",err_msg="GPU has fallen off the bus""#;
    await_lines(page, name, &[format!("{name}{{{labels},{fault}}} 79")])?;

    let mut kibibytes = 1000_u64;
    sim::eventually(|| {
        kibibytes += 1 << 30;
        gpus.set(&full_gpu(&format!("field.138.-1={kibibytes}")))?;
        let rate = agent.scrape()?.sum("DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL");
        ensure!(rate > Some(0.0), "NVLink's traffic is {rate:?}");
        Ok(())
    })
}

#[test]
fn there_are_no_dcgm_names_without_the_option_or_for_what_a_gpu_does_not_report() -> Result<()> {
    let rig = Rig::new()?;
    let _gpus = rig.gpus("driver version=595.45.04\ngpu uuid=GPU-a temperature=61")?;
    let page = rig.agent(&[])?.await_sum("gpu_temperature_celsius", 61.0)?;
    assert!(!page.text.contains("DCGM_"), "{}", page.text);

    let mut command = rig.command(&["--hostname", "node-1"]);
    let agent = rig.start(command.env("WARPWATCH_DCGM_NAMES", "on"))?;
    let line = format!(r#"DCGM_FI_DEV_GPU_TEMP{{gpu="0",UUID="GPU-a",{HOST}}} 61"#);
    await_lines(|| agent.text("/metrics"), "DCGM_", &[line])
}

#[test]
fn the_manual_lists_exactly_the_dcgm_names_that_are_served() -> Result<()> {
    let manual = std::fs::read_to_string(sim::repository().join("docs/reference/metrics.md"))?;
    let rows = manual.lines().filter_map(|line| {
        let (field, rest) = line.strip_prefix("| `DCGM_FI_")?.split_once("` | ")?;
        Some((field, rest.split(' ').next()?))
    });
    let served = FIELDS.map(|(field, kind, _)| (field, kind));
    assert_eq!(BTreeSet::from_iter(rows), BTreeSet::from(served));
    Ok(())
}

/// GPU 0 is given whole, 1 is time-sliced, 2 is under MPS, 3 has two MIG instances, and 4 is free.
fn shared_node([sliced_a, sliced_b, mps_a, mps_b]: [u32; 4]) -> String {
    let memory = |used: u64| format!("used={} reserved=0 total={}", used * MIB, 9000 * MIB);
    let plain = |number: u32, utilization: u32| {
        format!(
            "gpu uuid=GPU-{number} name=L4 minor={number} bus={number} temperature=50 clock.1=1000 \
             milliwatts=100000 utilization={utilization} {}",
            memory(900)
        )
    };
    let process = |gpu: u32, pid: u32, mebibytes: u64, keys: &str| {
        format!("process gpu={gpu} pid={pid} memory={} {keys}", mebibytes * MIB)
    };
    let mig = |id: u32, profile: &str, used: u64| {
        let names = format!("uuid=MIG-{id} name=L4_MIG_{profile} gi={id} ci=0");
        format!("mig gpu=3 {names} gpm.1={id}0 gpm.5={id} {}", memory(used))
    };
    [
        full_gpu(""),
        plain(1, 80),
        plain(2, 90),
        plain(3, 0) + " mig=1 gpm=1",
        plain(4, 0),
        mig(1, "3g.40gb", 400),
        mig(7, "1g.10gb", 10),
        process(1, sliced_a, 300, "utilization=20"),
        process(1, sliced_b, 500, "utilization=60"),
        process(2, mps_a, 100, "list=2"),
        process(2, mps_b, 700, "list=2"),
    ]
    .join("\n")
}

fn expect_shared_lines(agent: &Agent) -> Result<()> {
    /// The labels of a MIG instance, those of a container, and a value.
    type Series<'a> = (&'a str, &'a str, &'a str);
    let line = |field: &str, gpu: u32, instance: &str, holder: &str, value: &str| {
        format!(
            r#"DCGM_FI_{field}{{gpu="{gpu}",UUID="GPU-{gpu}",pci_bus_id="00000000:0{gpu}:00.0",device="nvidia{gpu}",modelName="L4",{instance}{HOST}{holder}}} {value}"#
        )
    };
    let pod = |name: &str| format!(r#",container="main",namespace="team-a",pod="{name}""#);
    let share = |name: &str, replica: u32| format!(r#"{},vgpu="{replica}""#, pod(name));
    let (a, b, c, d) =
        (&share("web-a", 0), &share("web-b", 3), &share("mps-a", 0), &share("mps-b", 1));
    let large = r#"GPU_I_PROFILE="3g.40gb",GPU_I_ID="1","#;
    let small = r#"GPU_I_PROFILE="1g.10gb",GPU_I_ID="7","#;
    let on_mig = &pod("on-mig");
    let cases: [(&str, u32, &[Series]); 12] = [
        ("DEV_GPU_UTIL", 1, &[("", "", "80"), ("", a, "20"), ("", b, "60")]),
        ("DEV_FB_USED", 1, &[("", "", "900"), ("", a, "300"), ("", b, "500")]),
        ("DEV_GPU_TEMP", 1, &[("", a, "50"), ("", b, "50")]),
        ("DEV_POWER_USAGE", 1, &[("", a, "100")]),
        ("DEV_GPU_UTIL", 2, &[("", c, "90"), ("", d, "90")]),
        ("DEV_FB_USED", 2, &[("", "", "900"), ("", c, "100"), ("", d, "700")]),
        ("PROF_GR_ENGINE_ACTIVE", 3, &[(large, on_mig, "0.1"), (small, "", "0.7")]),
        ("DEV_FB_USED", 3, &[(large, on_mig, "400"), (small, "", "10")]),
        ("DEV_POWER_USAGE", 3, &[(large, on_mig, "100"), (small, "", "100")]),
        ("DEV_GPU_UTIL", 3, &[]),
        ("DEV_GPU_UTIL", 4, &[("", "", "0")]),
        ("PROF_GR_ENGINE_ACTIVE", 4, &[]),
    ];
    for (field, gpu, series) in cases {
        let lines = series.iter().map(|(mig, holder, value)| line(field, gpu, mig, holder, value));
        let prefix = format!(r#"DCGM_FI_{field}{{gpu="{gpu}""#);
        await_lines(|| agent.text("/metrics"), &prefix, &Vec::from_iter(lines))?;
    }
    Ok(())
}

/// promtool objects to dcgm-exporter's style of names, and may object to nothing else.
fn expect_only_complaints_about_style(rig: &Rig, agent: &Agent) -> Result<()> {
    const LINT_FAILED: i32 = 3;
    let page = File::open(rig.write("page", &agent.text("/metrics")?)?)?;
    let output = promtool().args(["check", "metrics"]).stdin(page).output()?;
    let complaints = String::from_utf8(output.stderr)?;
    assert_eq!(output.status.code(), Some(LINT_FAILED), "{complaints}");
    assert!(complaints.lines().all(|line| line.starts_with("DCGM_FI_")), "{complaints}");
    Ok(())
}

/// Waits until the answer's series have these values, in any order.
fn await_values(prometheus: &Prometheus, query: &str, expected: &[f64]) -> Result<()> {
    let sorted = |mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        values
    };
    prometheus.await_answer(query, |answer| {
        let values = answer.lines().filter_map(|line| line.rsplit_once("=> ")?.1.parse().ok());
        sorted(values.collect()) == sorted(expected.to_vec())
    })
}

/// These are the queries of dashboard 12239 on grafana.com, with its variables set to every GPU.
fn expect_dashboard(prometheus: &Prometheus) -> Result<()> {
    let selection = r#"{instance=~"127\\.0\\.0\\.1:.*", gpu=~"(0|1|2|3|4)"}"#;
    let with_others = |first: f64, other: f64, count| [vec![first], vec![other; count]].concat();
    let cases: [(&str, &[f64]); 10] = [
        // The two variables list the values of these labels.
        ("count by (instance) (DCGM_FI_DEV_GPU_TEMP)", &[8.0]),
        ("count by (gpu) (DCGM_FI_DEV_GPU_TEMP)", &[1.0, 2.0, 2.0, 2.0, 1.0]),
        ("DCGM_FI_DEV_GPU_TEMP{}", &with_others(61.0, 50.0, 7)),
        ("avg(DCGM_FI_DEV_GPU_TEMP{})", &[51.375]),
        ("DCGM_FI_DEV_POWER_USAGE{}", &with_others(250.5, 100.0, 5)),
        ("sum(DCGM_FI_DEV_POWER_USAGE{})", &[750.5]),
        ("DCGM_FI_DEV_SM_CLOCK{} * 1000000", &with_others(1755e6, 1e9, 7)),
        ("DCGM_FI_DEV_GPU_UTIL{}", &[57.0, 80.0, 20.0, 60.0, 90.0, 90.0, 0.0]),
        (
            "DCGM_FI_DEV_FB_USED{}",
            &[3000.0, 900.0, 300.0, 500.0, 900.0, 100.0, 700.0, 400.0, 10.0, 900.0],
        ),
        ("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE{}", &[0.54, 0.01, 0.07]),
    ];
    for (query, expected) in cases {
        // Prometheus's mean is not exact in its last digits.
        let query = format!("round(1000 * ({})) / 1000", query.replace("{}", selection));
        await_values(prometheus, &query, expected)?;
    }
    Ok(())
}

/// KEDA wants one number, and prometheus-adapter one for each pod. `prefix` is that of the tenants'
/// labels, which a scrape without `honor_labels` renames.
fn expect_autoscalers(prometheus: &Prometheus, prefix: &str) -> Result<()> {
    for (query, expected) in [
        (r#"avg(DCGM_FI_DEV_GPU_UTIL{@namespace="team-a", @pod=~"web-.*"})"#, "{} => 40"),
        (r#"sum(avg_over_time(DCGM_FI_DEV_GPU_UTIL{@pod=~"mps-.*"}[2s]))"#, "{} => 180"),
        (r#"sum(rate(DCGM_FI_DEV_GPU_UTIL{@pod="whole"}[1m]))"#, "{} => 0"),
        (r#"max(DCGM_FI_PROF_GR_ENGINE_ACTIVE{@pod="on-mig"}) * 100"#, "{} => 10"),
        (
            r#"floor(avg(100 * DCGM_FI_DEV_FB_USED{@pod="whole"}
               / (DCGM_FI_DEV_FB_USED + DCGM_FI_DEV_FB_FREE)))"#,
            "{} => 35",
        ),
        (
            r#"count(DCGM_FI_DEV_GPU_UTIL{@namespace="team-a", @container!="", @pod!=""})"#,
            "{} => 5",
        ),
        (
            r#"avg(DCGM_FI_DEV_GPU_UTIL{@namespace="team-a", @pod=~"web-a|web-b"}) by (@pod)"#,
            "{@pod=\"web-a\"} => 20\n{@pod=\"web-b\"} => 60",
        ),
    ] {
        let [query, expected] = [query, expected].map(|text| text.replace('@', prefix));
        prometheus.await_answer(&query, |answer| answer == expected)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root, Prometheus, NVIDIA's files"]
fn dcgm_exporters_dashboard_and_autoscalers_work_under_mig_time_slicing_and_mps() -> Result<()> {
    isolated(|rig| {
        let cgroups = Cgroups::of_our_own(rig.path("cgroups"))?;
        let mut jobs = Vec::new();
        for (pod, digit) in [("web-a", "a"), ("web-b", "b"), ("mps-a", "c"), ("mps-b", "d")] {
            let id = digit.repeat(64);
            rig.write(&format!("host/var/log/containers/{pod}_team-a_main-{id}.log"), "")?;
            jobs.push(cgroups.put(&id, bystander()?)?);
        }
        let folder = rig.path("host/var/lib/kubelet/pod-resources");
        std::fs::create_dir_all(&folder)?;
        let mut kubelet = crate::nvidia::python("kubelet.py", &folder);
        kubelet.arg(folder.join("kubelet.sock")).args(["whole=GPU-a", "on-mig=MIG-1"]);
        kubelet.args([
            "web-a=GPU-1::0",
            "web-b=GPU-1::3,GPU-1::4",
            "mps-a=GPU-2::0",
            "mps-b=GPU-2::1",
        ]);
        let _kubelet = Process::spawn(&mut kubelet)?;
        let node = shared_node(std::array::from_fn(|index| jobs[index].pid()));
        let (_gpus, agent) = start(rig, &node, &[])?;
        expect_shared_lines(&agent)?;
        expect_only_complaints_about_style(rig, &agent)?;

        // The target has the labels that a ServiceMonitor gives it.
        let scraping = |honor_labels: bool| {
            let folder = rig.path(&format!("honoring-{honor_labels}"));
            std::fs::create_dir(&folder)?;
            let config = format!(
                "scrape_configs: [{{job_name: gpus, scrape_interval: 1s, honor_labels: {honor_labels}, \
                 static_configs: [{{targets: ['{}'], \
                 labels: {{namespace: monitoring, pod: agent, container: agent}}}}]}}]",
                agent.address
            );
            Prometheus::start(&Outside::Prometheus.path(), &folder, &config)
        };
        let (honoring, renaming) = (scraping(true)?, scraping(false)?);
        expect_dashboard(&honoring)?;
        expect_autoscalers(&honoring, "")?;
        expect_autoscalers(&renaming, "exported_")
    })
}
