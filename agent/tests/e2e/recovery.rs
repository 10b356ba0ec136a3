//! The agent's own files: sockets that are deleted, and an event log that is rotated or finds no room.

use std::fs;
use std::os::unix::fs::{DirBuilderExt as _, PermissionsExt as _};
use std::path::Path;

use anyhow::{Result, ensure};
use rustix::process::Signal;
use serde_json::Value;
use sim::{Agent, Caller};

use crate::rig::{Rig, ask_socket, await_reason, isolated, mount, run};

const DROPPED: &str = "warpwatch_event_log_dropped_total";

#[test]
fn deleted_sockets_and_their_folders_come_back() -> Result<()> {
    let rig = Rig::new()?;
    let closed_folders = ["run", "shared"].map(|name| rig.path(name));
    for folder in &closed_folders {
        fs::DirBuilder::new().mode(0o710).create(folder)?;
    }
    let agent = rig.agent(&["--records-dir", rig.path("shared").to_str().unwrap()])?;
    let await_all = || {
        sim::eventually(|| {
            run(&mut rig.client(&["resume"]))?;
            for socket in ["run/records.sock", "shared/records.sock"] {
                ensure!(ask_socket(&rig.path(socket), "POST /v1/records", "")?.0 == 200);
            }
            ensure!(rig.path("run/control.lock").exists());
            Ok(())
        })
    };
    await_all()?;
    // Each folder goes in one step, so that the agent cannot fill it again meanwhile.
    for (number, name) in
        ["run", "shared", "run/control.sock", "run/control.lock"].iter().enumerate()
    {
        fs::rename(rig.path(name), rig.path(&format!("gone-{number}")))?;
        await_all()?;
    }
    for folder in closed_folders {
        assert_eq!(folder.metadata()?.permissions().mode() & 0o777, 0o710);
    }

    for (name, reason) in [("run", "unusable"), ("shared", "records_dir_unusable")] {
        let (file, cwd) = (rig.write("file", "")?, rustix::fs::CWD);
        rustix::fs::renameat_with(
            cwd,
            &file,
            cwd,
            rig.path(name),
            rustix::fs::RenameFlags::EXCHANGE,
        )?;
        await_reason(&agent, "sockets", reason)?;
        fs::remove_dir_all(file)?;
        fs::remove_file(rig.path(name))?;
        await_reason(&agent, "sockets", "")?;
        await_all()?;
    }
    Ok(())
}

#[test]
fn an_agent_leaves_the_sockets_of_one_that_took_its_deleted_folder() -> Result<()> {
    let rig = Rig::new()?;
    let mut first = rig.agent(&[])?;
    first.process.freeze()?;
    fs::remove_dir_all(rig.path("run"))?;
    let second = rig.agent(&[])?;
    first.process.signal(Signal::CONT)?;
    await_reason(&first, "sockets", "in_use")?;
    first.process.signal(Signal::TERM)?;
    assert!(first.process.wait()?.success());
    run(&mut rig.client(&["pause"]))?;
    assert!(!second.log().contains("was deleted"), "{}", second.log());
    Ok(())
}

/// Fails if the file has anything but whole events.
fn launches_in(path: &Path) -> Result<f64> {
    let text = fs::read_to_string(path)?;
    ensure!(text.is_empty() || text.ends_with('\n'), "it ends in half a line");
    let events = text.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    Ok(events.iter().filter(|event| event["api"] == "cuLaunchKernel").count() as f64)
}

/// Waits until the launches in the file and the dropped events add up, and returns the latter.
fn await_accounted(agent: &Agent, path: &Path, total: f64) -> Result<f64> {
    sim::eventually(|| {
        let (written, dropped) = (launches_in(path)?, agent.scrape()?.sum(DROPPED).unwrap());
        ensure!(written + dropped == total, "{written} were written, and {dropped} dropped");
        Ok(dropped)
    })
}

#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn the_event_log_goes_on_after_a_full_disk_and_a_rotation() -> Result<()> {
    isolated(|rig| {
        let (disk, library) = (rig.path("disk"), rig.host_libcuda()?);
        let [log, filler, rotated] = ["events", "filler", "events.1"].map(|name| disk.join(name));
        fs::create_dir(&disk)?;
        mount(&[&"-t", &"tmpfs", &"-o", &"size=1m", &"none", &disk])?;
        fs::write(&filler, vec![1; 1000 << 10])?;
        fs::write(&log, "{}\n{\"version\":1,\"ev")?;
        let agent = rig.agent(&["--event-log", log.to_str().unwrap(), "--ioctls", "off"])?;
        assert_eq!(await_accounted(&agent, &log, 1.0)?, 1.0);

        let mut caller = Caller::with_library(&library)?;
        caller.launch(1000)?;
        let dropped = await_accounted(&agent, &log, 1001.0)?;
        assert!((500.0..1000.0).contains(&dropped), "{dropped}");
        await_reason(&agent, "event_log", "disk_full")?;
        fs::remove_file(filler)?;
        await_reason(&agent, "event_log", "")?;
        caller.launch(100)?;
        assert_eq!(await_accounted(&agent, &log, 1101.0)?, dropped);

        fs::rename(&log, &rotated)?;
        agent.process.signal(Signal::HUP)?;
        await_accounted(&agent, &log, dropped)?;
        caller.launch(7)?;
        await_accounted(&agent, &log, dropped + 7.0)?;
        assert_eq!(launches_in(&rotated)? + dropped, 1101.0);

        fs::remove_file(&log)?;
        await_accounted(&agent, &log, dropped)?;
        caller.launch(3)?;
        await_accounted(&agent, &log, dropped + 3.0).map(drop)
    })
}
