//! The live page and a profile's report, in Chromium. Each test here sets a scene, and then runs
//! one script of agent/tests/node/page, which has the steps and the assertions.

mod made_up;
mod simulated;

use std::process::Command;

use anyhow::Result;
use sim::Outside;

use crate::rig::{Rig, run};

/// A command that runs the script with this name on the page at `url`.
fn script(name: &str, url: &str) -> Command {
    let mut node = Command::new("node");
    node.arg(sim::repository().join(format!("agent/tests/node/page/{name}.js")));
    node.env("NODE_PATH", Outside::Playwright.path().join("node_modules")).env("PAGE_URL", url);
    node
}

/// A real agent serves the page, and the script answers the page's requests for documents.
fn on_made_up_host(name: &str) -> Result<()> {
    let rig = Rig::new()?;
    let agent = rig.agent(&[])?;
    let documents = rig.write("documents.json", &made_up::documents().to_string())?;
    let mut node = script(name, &format!("http://{}/", agent.address));
    run(node.env("PAGE_DOCUMENTS", documents)).map(drop)
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_leads_with_what_is_wrong_and_says_what_it_does_not_know() -> Result<()> {
    on_made_up_host("contents")
}

#[test]
#[ignore = "needs Chromium"]
fn focus_a_selection_and_a_click_outlast_refreshes() -> Result<()> {
    on_made_up_host("refreshes")
}

#[test]
#[ignore = "needs Chromium"]
fn the_keys_the_filter_and_the_order_work_as_a_person_expects() -> Result<()> {
    on_made_up_host("controls")
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_is_accessible_in_both_themes_and_on_a_narrow_screen() -> Result<()> {
    on_made_up_host("accessibility")
}
