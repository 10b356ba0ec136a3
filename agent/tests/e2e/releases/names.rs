//! The names that this build offers to programs, as the lines of an interface.txt.

use std::process::Command;

use anyhow::Result;
use serde_json::Value;
use sim::Page;

use crate::rig::{Rig, WARPWATCH, refusal, run};

/// No help shows these.
const ALIASES: [&str; 5] = [
    "flag run --web.config.file",
    "flag doctor --web.config.file",
    "flag pause --for",
    "flag profile --slurm-job",
    "flag trace start --slurm-job",
];

pub fn observe(rig: &Rig) -> Result<std::collections::BTreeSet<String>> {
    let commands = commands("")?;
    let options: Vec<_> =
        commands.iter().filter_map(|line| line.strip_prefix("flag run --")).collect();
    let aliases = ALIASES.into_iter().filter(|line| is_accepted_unlisted(line)).map(str::to_owned);
    let settings = [keys(rig, &options)?, variables(rig, &options)?, aliases.collect()];
    Ok([settings.concat(), commands, metrics()?, rules()?, chart_values()?, python()?]
        .concat()
        .into_iter()
        .collect())
}

/// A flag that is renamed can keep working as an alias.
pub fn is_accepted_unlisted(line: &str) -> bool {
    let Some(words) = line.strip_prefix("flag ") else { return false };
    // Only a flag that it knows can lack its value, or let the help be shown.
    let output = Command::new(WARPWATCH).args(words.split(' ')).arg("--help").output().unwrap();
    output.status.success()
        || String::from_utf8_lossy(&output.stderr).contains("a value is required")
}

/// The commands under `words`, with their flags, and each flag's choices and default.
fn commands(words: &str) -> Result<Vec<String>> {
    // The help is wrapped to the width of the terminal, and each flag has to be on one line.
    let mut command = Command::new(WARPWATCH);
    let help = run(command.args(words.split_whitespace()).arg("-h").env("COLUMNS", "1000"))?;
    let after = |title: &str| help.split_once(title).map_or("", |(_, after)| after).lines();
    let mut lines = Vec::new();
    let listed = after("Commands:\n").take_while(|line| !line.is_empty());
    for name in listed.filter_map(|line| line.split_whitespace().next()) {
        if name != "help" {
            let words = format!("{words} {name}").trim().to_owned();
            lines.extend(commands(&words)?);
            lines.push(format!("command {words}"));
        }
    }
    let mut flag = String::new();
    // Further groups of options follow under headings of their own.
    for line in after("Options:\n") {
        for name in line.split_whitespace().take_while(|word| word.starts_with('-')) {
            flag = format!("{words} {}", name.trim_end_matches(',')).trim().to_owned();
            lines.push(format!("flag {flag}"));
        }
        let bracketed = |title: &str| Some(line.split_once(title)?.1.split_once("]")?.0);
        let choices = bracketed("[possible values: ").into_iter().flat_map(|all| all.split(", "));
        lines.extend(choices.map(|choice| format!("choice {flag} {choice}")));
        // A default with a space in it is a description, which may be reworded.
        let default = bracketed("[default: ").filter(|value| !value.contains(' '));
        lines.extend(default.map(|value| format!("default {flag} {value}")));
    }
    Ok(lines)
}

/// No key takes a table, so the agent refuses each file. What matters is whether it knew the key.
fn keys(rig: &Rig, options: &[&str]) -> Result<Vec<String>> {
    let mut known = Vec::new();
    for key in options {
        let file = rig.write("key.toml", &format!("{key} = {{}}"))?;
        if refusal(rig.command(&[]).arg("--config").arg(file))?.contains("of type table") {
            known.push(format!("key {key}"));
        }
    }
    Ok(known)
}

/// An empty variable sets nothing, but the agent still warns of one that it does not know.
fn variables(rig: &Rig, options: &[&str]) -> Result<Vec<String>> {
    let name = |option: &&str| format!("WARPWATCH_{}", option.to_uppercase().replace('-', "_"));
    let names: Vec<_> = options.iter().map(name).collect();
    let mut command = rig.command(&["--probes", "off"]);
    let log = rig.start(command.envs(names.iter().map(|name| (name, ""))))?.log();
    assert!(log.contains("\"WARPWATCH_HELP\" does not name an option"), "{log}");
    let known = names.iter().filter(|name| !log.contains(&format!("{name:?}")));
    Ok(known.map(|name| format!("variable {name}")).collect())
}

/// A metric's line has all of its labels, since one more would break joins.
fn metrics() -> Result<Vec<String>> {
    let families = sim::reference::FAMILIES.iter().map(|(name, family)| {
        let labels: Vec<_> = family.labels.iter().copied().collect();
        format!("metric {name} {} {{{}}}", family.kind, labels.join(","))
    });
    // The reference abbreviates the common labels, so their names are read from the code's own page.
    let page = Page::parse(read("agent/tests/data/golden.prom")?)?;
    let labels = page.samples.iter().flat_map(|sample| sample.labels.keys());
    Ok(families.chain(labels.map(|label| format!("label {label}"))).collect())
}

fn read(name: &str) -> Result<String> {
    Ok(std::fs::read_to_string(sim::repository().join(name))?)
}

fn rules() -> Result<Vec<String>> {
    let file: Value = serde_saphyr::from_str(&read("deploy/prometheus/rules.yml")?)?;
    let groups = file["groups"].as_array().unwrap();
    let rules = groups.iter().flat_map(|group| group["rules"].as_array().unwrap());
    let names = rules.map(|rule| rule["alert"].as_str().or(rule["record"].as_str()).unwrap());
    Ok(names.map(|name| format!("rule {name}")).collect())
}

/// A value counts only while a template reads it, or the table that it is in.
fn chart_values() -> Result<Vec<String>> {
    let chart = sim::repository().join("deploy/helm/warpwatch");
    let templates = std::fs::read_dir(chart.join("templates"))?;
    let templates = templates.map(|file| std::fs::read_to_string(file?.path()));
    let templates = templates.collect::<Result<String, _>>()?;
    let values: Value =
        serde_saphyr::from_str(&std::fs::read_to_string(chart.join("values.yaml"))?)?;

    let (mut lines, mut open) = (Vec::new(), vec![(String::new(), &values)]);
    while let Some((path, table)) = open.pop() {
        for (key, value) in table.as_object().into_iter().flatten() {
            let is_read = |path: &str| {
                [" ", ")", "\n"]
                    .iter()
                    .any(|end| templates.contains(&format!(".Values{path}{end}")))
            };
            let own = format!("{path}.{key}");
            let mut with_tables = own.match_indices('.').map(|(at, _)| &own[..at]).chain([&*own]);
            if value.as_object().is_some_and(|table| !table.is_empty()) || with_tables.any(is_read)
            {
                lines.push(format!("chart {}", &own[1..]));
            }
            open.push((own.clone(), value));
        }
    }
    Ok(lines)
}

fn python() -> Result<Vec<String>> {
    let mut python = Command::new("python3");
    python.arg("-B").arg(sim::repository().join("agent/tests/python/list_interface.py"));
    let listing = run(python.env("PYTHONPATH", sim::repository().join("python")))?;
    Ok(listing.lines().map(|line| format!("python {line}")).collect())
}
