//! Every panel's query, on the real Prometheus with the shipped configuration, against the demo.

use std::time::Duration;

use anyhow::{Context as _, Result};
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

    let panels = panels(sh)?;
    let mut queries = Vec::new();
    for panel in panels.iter().filter(|panel| panel["type"] != "row") {
        let targets = panel["targets"].as_array().filter(|targets| !targets.is_empty());
        for target in targets.with_context(|| format!("{} has no query", panel["title"]))? {
            queries.push(target["expr"].as_str().context("a query has no expression")?);
        }
    }
    // The rules name a rank only after its job has stood still for a minute.
    std::thread::sleep(Duration::from_secs(60));
    for query in &queries {
        let query = with_variables(query, "namespace");
        prometheus
            .await_answer(&query, |answer| answer.contains("=>") && !answer.contains("NaN"))?;
    }
    eprintln!("all {} of the dashboard's queries have data", queries.len());
    Ok(())
}

/// The query of the panel with this title, grouped by the label `group`.
pub fn query_of(sh: &Shell, title: &str, group: &str) -> Result<String> {
    let panel = panels(sh)?.into_iter().find(|panel| panel["title"] == title);
    let query = panel.as_ref().and_then(|panel| panel["targets"][0]["expr"].as_str());
    Ok(with_variables(query.with_context(|| format!("no panel is named {title}"))?, group))
}

fn panels(sh: &Shell) -> Result<Vec<Value>> {
    let dashboard: Value = serde_json::from_str(&sh.read_file("deploy/grafana/dashboard.json")?)?;
    dashboard["panels"].as_array().cloned().context("no panels")
}

/// Fills the variables in as Grafana does when every filter is set to All.
fn with_variables(query: &str, group: &str) -> String {
    let query = query.replace("$__rate_interval", "1m").replace("$__range", "1h");
    let query = query.replace("$group", group);
    let filters = ["$instance", "$namespace", "$pod", "$slurm_job", "$unit"];
    filters.iter().fold(query, |query, name| query.replace(name, ".*"))
}
