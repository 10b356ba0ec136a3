//! The table of scenarios. Each plays on a simulated node, in virtual time, through the real engine,
//! diagnosis and exporter. It says what has to be found and which alerts have to fire, and nothing
//! else may be found or fire at any moment. A healthy look-alike says nothing of either.

mod agent;
mod driver_reports;
mod errors;
mod hangs;
mod hardware;
pub mod jobs;
pub mod node;
mod scenario;
mod stacks;
mod steps;
mod trends;
mod unobserved;
mod waits;

use sim::AlertCase;

use self::scenario::Scenario;

fn all() -> impl Iterator<Item = &'static Scenario> {
    let tables = [
        hangs::SCENARIOS,
        waits::SCENARIOS,
        stacks::SCENARIOS,
        errors::SCENARIOS,
        steps::SCENARIOS,
        trends::SCENARIOS,
        hardware::SCENARIOS,
        driver_reports::SCENARIOS,
        agent::SCENARIOS,
        unobserved::SCENARIOS,
    ];
    tables.into_iter().flatten()
}

#[test]
fn no_scenario_is_missed_and_no_innocent_is_named() {
    let wrong: Vec<_> = all()
        .filter_map(|scenario| {
            let outcome = std::panic::catch_unwind(|| scenario.check_findings());
            outcome.is_err().then_some(scenario.name)
        })
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
#[ignore = "needs Prometheus"]
fn promtool_fires_the_alerts_of_each_scenario_once_and_no_others() -> anyhow::Result<()> {
    AlertCase::check_all(&all().map(Scenario::alert_case).collect::<Vec<_>>())
}

#[test]
fn every_alert_has_a_scenario_a_description_and_an_entry_in_the_runbook() -> anyhow::Result<()> {
    let read = |name| std::fs::read_to_string(sim::repository().join(name));
    let (rules, runbook) = (read("deploy/prometheus/rules.yml")?, read("docs/alerts.md")?);
    for rule in rules.split("- alert: ").skip(1) {
        let name = rule.lines().next().unwrap();
        let link = format!("runbook_url: docs/alerts.md#{}\n", name.to_lowercase());
        assert!(rule.contains("description: ") && rule.contains(&link), "{rule}");
        assert!(runbook.contains(&format!("\n### {name}\n")), "{name}");
        // Only a real agent can be down, so an end-to-end test has that alert.
        let is_played = all().any(|scenario| scenario.alerts.contains(&name));
        // The alerts on ranks join several hosts, so their cases are with the end-to-end tests too.
        let is_of_fleet = read("agent/tests/e2e/fleet/rules.rs")?.contains(&format!("{name:?}"));
        assert!(is_played || is_of_fleet || name == "WarpwatchDown", "{name}");
    }
    Ok(())
}

#[test]
fn the_manual_counts_the_scenarios_rightly() -> anyhow::Result<()> {
    let healthy = all().filter(|one| one.findings.is_empty() && one.alerts.is_empty()).count();
    let counts = format!("{} scenarios, of which {healthy} are healthy", all().count());
    let page = "docs/contributing/development.md";
    let manual = std::fs::read_to_string(sim::repository().join(page))?;
    assert!(manual.contains(&counts), "{page} should say, on one line: {counts}");
    Ok(())
}
