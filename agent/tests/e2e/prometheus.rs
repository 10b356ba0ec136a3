//! Against the real Prometheus and promtool.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use sim::{Outside, Process};

use crate::processes::awkwardly_named;
use crate::rig::{isolated, run};

fn promtool() -> Command {
    Command::new(Outside::Prometheus.path().join("promtool"))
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
#[ignore = "needs root and Prometheus"]
fn prometheus_scrapes_the_agent_and_joins_probes_with_nvml() -> Result<()> {
    isolated(|rig| {
        let (agent, callers) = awkwardly_named(rig)?;
        std::fs::write(rig.path("page"), agent.text("/metrics")?)?;
        check_metrics(&rig.path("page"))?;

        let job = format!(
            "job_name: warpwatch, scrape_interval: 1s, static_configs: [targets: ['{}']]",
            agent.address
        );
        std::fs::write(rig.path("prometheus.yml"), format!("scrape_configs: [{{{job}}}]"))?;
        let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut server = Command::new(Outside::Prometheus.path().join("prometheus"));
        server
            .current_dir(rig.path(""))
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        let _server = Process::spawn(
            server.arg(format!("--web.listen-address={address}")).stderr(Stdio::null()),
        )?;

        let query = "sum((gpu_process_kernel_launches_total and gpu_process_memory_used_bytes) \
                     * on (uuid) group_left gpu_temperature_celsius)";
        sim::eventually(|| {
            let answer =
                run(promtool().args(["query", "instant", &format!("http://{address}"), query]))?;
            ensure!(answer.starts_with(&format!("{{}} => {} @", 61 * callers.len())), "{answer}");
            Ok(())
        })
    })
}
