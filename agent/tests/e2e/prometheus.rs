//! Against the real Prometheus and promtool.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use sim::{Outside, Process, Prometheus};

use crate::npus::{REPORT, install_tool, printing};
use crate::processes::awkwardly_named;
use crate::rig::{FAST, Rig, isolated, run};

pub fn promtool() -> Command {
    Command::new(Outside::Prometheus.path().join("promtool"))
}

/// With the shipped configuration, and a target label that clashes with a tenant's.
pub fn scraping(rig: &Rig, addresses: &[std::net::SocketAddr]) -> Result<Prometheus> {
    let shipped = sim::repository().join("deploy/prometheus");
    let rules = std::fs::read_to_string(shipped.join("rules.yml"))?;
    rig.write("rules.yml", &rules.replace("interval: 15s", "interval: 1s"))?;
    let targets = format!(
        "{:?}\n        labels: {{pod: agent}}",
        addresses.iter().map(ToString::to_string).collect::<Vec<_>>()
    );
    let config = std::fs::read_to_string(shipped.join("prometheus.yml"))?;
    let config = config.replace("15s", "1s").replace(r#"["localhost:9477"]"#, &targets);
    Prometheus::start(&Outside::Prometheus.path(), &rig.path(""), &config)
}

fn check_metrics(page: &Path) -> Result<()> {
    run(promtool().args(["check", "metrics"]).stdin(File::open(page)?)).map(drop)
}

#[test]
#[ignore = "needs Prometheus"]
fn promtool_accepts_the_golden_page() -> Result<()> {
    check_metrics(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/golden.prom"))
}

#[test]
#[ignore = "needs root, Prometheus"]
fn prometheus_scrapes_the_agent_and_joins_probes_with_nvml() -> Result<()> {
    isolated(|rig| {
        let (agent, callers) = awkwardly_named(rig)?;
        std::fs::write(rig.path("page"), agent.text("/metrics")?)?;
        check_metrics(&rig.path("page"))?;

        let query = "sum((gpu_process_kernel_launches_total and gpu_process_memory_used_bytes) \
                     * on (uuid) group_left gpu_temperature_celsius)";
        scraping(rig, &[agent.address])?
            .await_answer(query, |answer| answer == format!("{{}} => {}", 61 * callers.len()))
    })
}

#[test]
#[ignore = "needs Prometheus"]
fn a_fleet_of_two_adds_up_by_hostname() -> Result<()> {
    let nodes = [(Rig::new()?, "a", 30), (Rig::new()?, "b", 50)];
    let mut agents = Vec::new();
    for (rig, name, celsius) in &nodes {
        rig.gpus(&format!(
            "gpu uuid=GPU-{name}0 temperature={celsius}\ngpu uuid=GPU-{name}1 temperature=70"
        ))?;
        install_tool(rig, &printing(&REPORT.replace("31C", &format!("{celsius}C"))))?;
        agents.push(rig.agent(&["--hostname", name])?);
    }
    let prometheus = scraping(&nodes[0].0, &[agents[0].address, agents[1].address])?;
    prometheus.await_answer("sum(up)", |answer| answer == "{} => 2")?;
    for (query, [a, b]) in [
        ("count by (hostname) (gpu_temperature_celsius)", [2, 2]),
        ("avg by (hostname) (gpu_temperature_celsius)", [50, 60]),
        ("count by (hostname) (npu_temperature_celsius)", [1, 1]),
        ("avg by (hostname) (npu_temperature_celsius)", [30, 50]),
    ] {
        let expected = format!("{{hostname=\"a\"}} => {a}\n{{hostname=\"b\"}} => {b}");
        prometheus.await_answer(query, |answer| answer == expected)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root, Prometheus"]
fn the_shipped_configuration_keeps_the_tenants_pod_label() -> Result<()> {
    isolated(|rig| {
        let (cgroups, id) = (sim::Cgroups::of_our_own(rig.path("cgroups"))?, "a".repeat(64));
        rig.write(&format!("host/var/log/containers/trainer_team-a_main-{id}.log"), "")?;
        let (agent, job) = rig.traced_caller(&[])?;
        cgroups.put(&id, job)?.launch(4)?;
        let query = "sum by (pod, exported_pod) (gpu_workload_kernel_launches_total)";
        scraping(rig, &[agent.address])?
            .await_answer(query, |answer| answer == r#"{pod="trainer"} => 4"#)
    })
}

#[test]
#[ignore = "needs Prometheus, curl"]
fn node_exporter_serves_the_textfile() -> Result<()> {
    let rig = Rig::new()?;
    let (_gpus, address) = (rig.gpus(crate::rig::ONE_GPU)?, sim::free_address()?);
    let _agent = rig.start(rig.command(FAST).arg("--textfile").arg(rig.path("gpu.prom")))?;
    let mut exporter = Command::new(Outside::Prometheus.path().join("prometheus-node-exporter"));
    exporter.args(["--collector.disable-defaults", "--collector.textfile", "--log.level=error"]);
    exporter.arg("--collector.textfile.directory").arg(rig.path(""));
    let _exporter = Process::spawn(exporter.arg(format!("--web.listen-address={address}")))?;
    sim::eventually(|| {
        let page = sim::Page::parse(run(Command::new("curl")
            .args(["-sf", "--noproxy", "*"])
            .arg(format!("{address}/metrics")))?)?;
        page.expect("node_textfile_scrape_error", 0.0)?;
        page.expect("gpu_temperature_celsius uuid=GPU-a", 61.0)
    })
}
