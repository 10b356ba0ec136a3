//! Every panel's query, on the real Prometheus with the shipped configuration, against the demo.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;
use sim::Prometheus;
use xshell::Shell;

use super::files::Files;
use crate::demo;

pub fn check(sh: &Shell, files: &Files) -> Result<()> {
    let folder = sh.create_temp_dir()?;
    let _demo = demo::start(&files.agent, folder.path(), "127.0.0.1:9477")?;
    sh.copy_file("deploy/prometheus/rules.yml", folder.path())?;
    let config = sh.read_file("deploy/prometheus/prometheus.yml")?.replace("15s", "1s");
    let prometheus = Prometheus::start(&files.prometheus, folder.path(), &config)?;

    let dashboard: Value = serde_json::from_str(&sh.read_file("deploy/grafana/dashboard.json")?)?;
    let panels = dashboard["panels"].as_array().context("no panels")?;
    let targets = panels.iter().flat_map(|panel| panel["targets"].as_array()).flatten();
    let queries: Vec<_> = targets.filter_map(|target| target["expr"].as_str()).collect();
    ensure!(
        queries.len() == panels.iter().filter(|panel| panel["type"] != "row").count(),
        "a panel has no query"
    );
    // The rules name a rank only after its job has stood still for a minute.
    std::thread::sleep(Duration::from_secs(60));
    let variables = ["$instance", "$namespace", "$pod", "$slurm_job", "$unit"];
    for query in &queries {
        let query = variables
            .iter()
            .fold(query.replace("$__rate_interval", "1m"), |query, name| query.replace(name, ".*"));
        prometheus
            .await_answer(&query, |answer| answer.contains("=>") && !answer.contains("NaN"))?;
    }
    eprintln!("all {} of the dashboard's queries have data", queries.len());
    Ok(())
}
