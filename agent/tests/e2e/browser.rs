//! The live page and a profile's report, in Chromium.

use std::process::Command;

use anyhow::Result;
use sim::{Caller, Outside};

use crate::budget::{BUDGET, keep_busy};
use crate::rig::{Rig, SHOWN_KERNEL, SHOWN_NAME, isolated, misbehave, run};
use crate::top::Scene;

fn browse(rig: &Rig, kind: &str, url: &str) -> Result<()> {
    let mut node = Command::new("node");
    node.env("NODE_PATH", Outside::Playwright.path().join("node_modules"));
    node.arg(sim::repository().join("agent/tests/node/browse.js"))
        .args([kind, url])
        .arg(rig.path(""));
    run(node.args([SHOWN_NAME, SHOWN_KERNEL])).map(drop)
}

#[test]
#[ignore = "needs root, Chromium"]
fn in_chromium_both_pages_work_fetch_nothing_else_and_keep_names_as_text() -> Result<()> {
    isolated(|rig| {
        let mut scene = Scene::new(rig)?;
        browse(rig, "live", &format!("http://{}/", scene.agent.address))?;

        let pid = scene.hostile.pid().to_string();
        let mut profile =
            rig.profile("hostile", &["--pid", &pid, "--correlation-id", "\"><img src=x>"])?;
        misbehave(&mut scene.hostile)?;
        profile.stop()?;
        assert!(
            profile.file("txt")?.contains(SHOWN_KERNEL) && !profile.file("txt")?.contains('\x1b')
        );
        browse(rig, "report", &format!("file://{}.analysis.html", profile.stem.display()))
    })
}

#[test]
#[ignore = "needs root, Chromium"]
fn the_live_page_marks_the_rates_of_a_sampled_process_and_of_no_other() -> Result<()> {
    isolated(|rig| {
        let library = rig.small_host_libcuda()?;
        let agent = rig.agent(BUDGET)?;
        let mut exact = Caller::with_library(&library)?;
        exact.rename("exact-job")?;
        // It makes 10 launches a second, for ten minutes.
        exact.tell(&format!("pace 6000 100000000 1 {}", Caller::LAUNCH))?;
        let mut sampled = Caller::with_library(&library)?;
        sampled.rename("sampled-job")?;
        keep_busy(&mut sampled, 600, Caller::LAUNCH)?;
        browse(rig, "estimates", &format!("http://{}/", agent.address))
    })
}
