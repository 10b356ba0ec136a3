//! A state folder that is full, damaged, read-only or somebody else's.

use std::fs;
use std::io::Write as _;
use std::os::unix::fs::{MetadataExt as _, chown, lchown, symlink};

use serde_json::json;

use super::*;
use crate::rig::{
    LAUNCHES, WARPWATCH, await_at_least, await_log, await_reason, having, isolated, mount, refusal,
    run, run_json,
};

const NOBODY: Option<u32> = Some(65534);

fn doctors_check(rig: &Rig) -> Result<Value> {
    let (run, mut doctor) = (rig.command(&["--probes", "off"]), Command::new(WARPWATCH));
    let output = doctor.args(["doctor", "--json"]).args(run.get_args().skip(1)).output()?;
    let report: Value = serde_json::from_slice(&output.stdout)?;
    Ok(having(&report["checks"], json!({ "check": "history" }))[0].clone())
}

fn is_a_finding(rig: &Rig) -> Result<bool> {
    let (_, health) = ask_socket(&rig.path("run/control.sock"), "GET /api/v1/health", "")?;
    let health: Value = serde_json::from_str(&health)?;
    Ok(health["findings"].to_string().contains("history: "))
}

fn fill_disk(file: &Path) -> Result<()> {
    let mut file = fs::File::create(file)?;
    while file.write_all(&[0; 4096]).is_ok() {}
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_costs_only_history_and_the_backlog_is_written_once_there_is_room() -> Result<()> {
    isolated(|rig| {
        let (library, disk) = (rig.small_host_libcuda()?, rig.path("disk"));
        let (filler, folder) = (disk.join("filler"), disk.join("state"));
        fs::create_dir(&disk)?;
        mount(&[&"-t", &"tmpfs", &"-o", &"size=4m", &"none", &disk])?;
        fill_disk(&filler)?;
        let agent = rig.agent(&["--state-dir", folder.to_str().unwrap()])?;
        await_reason(&agent, "history", "disk_full")?;
        assert!(refusal(&mut rig.client(&["jobs"]))?.contains("free some space"));
        fs::remove_file(&filler)?;
        await_reason(&agent, "history", "")?;
        start_job(&library, 1)?.finish()?;
        await_launches(rig, &[1])?;

        fill_disk(&filler)?;
        start_job(&library, 2)?.finish()?;
        await_reason(&agent, "history", "disk_full")?;
        await_at_least(&agent, "warpwatch_history_backlog_entries", 1.0)?;
        agent.await_sum(LAUNCHES, 3.0)?;
        let caveats = await_launches(rig, &[1])?["caveats"].to_string();
        assert!(
            caveats.contains("disk is full") && caveats.contains("not been written"),
            "{caveats}"
        );
        assert!(is_a_finding(rig)?);

        fs::remove_file(&filler)?;
        await_reason(&agent, "history", "")?;
        assert_eq!(await_launches(rig, &[1, 2])?["caveats"], json!([]));
        drop(agent);
        run(Command::new("umount").arg("-l").arg(&disk)).map(drop)
    })
}

#[test]
#[ignore = "needs root"]
fn a_file_that_is_damaged_under_a_running_job_is_set_aside_and_the_job_goes_on() -> Result<()> {
    isolated(|rig| {
        let library = rig.small_host_libcuda()?;
        let agent = rig.agent(&[])?;
        let mut job = start_job(&library, 10)?;
        await_launches(rig, &[10])?;
        let check = doctors_check(rig)?;
        assert!(check["detail"].to_string().contains("a running agent keeps"), "{check}");

        fs::write(rig.path("state/history.db"), "")?;
        job.launch(5)?;
        let page = await_launches(rig, &[15])?;
        assert!(page["caveats"].to_string().contains("a damaged file was set aside"), "{page}");
        await_reason(&agent, "history", "damaged")?;
        assert!(rig.path("state/history.damaged-1.db-wal").metadata()?.len() > 0);
        assert_eq!(doctors_check(rig)?["result"], "warn");
        agent.await_sum(LAUNCHES, 15.0).map(drop)
    })
}

#[test]
#[ignore = "needs root"]
fn an_agent_without_a_folder_of_its_own_runs_on_and_says_so() -> Result<()> {
    isolated(|rig| {
        let (folder, elsewhere) = (rig.path("state"), rig.path("elsewhere"));
        fs::create_dir(&elsewhere)?;
        symlink(&elsewhere, &folder)?;
        lchown(&folder, NOBODY, None)?;
        let agent = rig.agent(&["--probes", "off"])?;
        await_reason(&agent, "history", "unsafe_folder")?;
        assert!(refusal(&mut rig.client(&["incidents"]))?.contains("another user's symbolic link"));
        assert!(is_a_finding(rig)? && fs::read_dir(&elsewhere)?.next().is_none());

        chown(&elsewhere, NOBODY, None)?;
        lchown(&folder, Some(0), None)?;
        await_log(&agent, "belongs to another user")?;

        mount(&[&"-t", &"tmpfs", &"-o", &"ro,mode=700", &"none", &elsewhere])?;
        await_reason(&agent, "history", "no_permission")?;
        assert!(!is_a_finding(rig)?);
        assert_eq!(doctors_check(rig)?["result"], "warn");

        mount(&[&"-o", &"remount,rw", &elsewhere])?;
        await_reason(&agent, "history", "")?;
        assert_eq!(run_json(&mut rig.client(&["jobs", "--json"]))?["jobs"], json!([]));
        for file in fs::read_dir(&folder)? {
            let file = file?.metadata()?;
            assert_eq!((file.uid(), file.mode() & 0o777), (0, 0o600));
        }
        drop(agent);
        run(Command::new("umount").arg("-l").arg(&elsewhere)).map(drop)
    })
}

#[test]
#[ignore = "needs root"]
fn a_job_expires_after_the_retention() -> Result<()> {
    isolated(|rig| {
        let library = rig.small_host_libcuda()?;
        let agent = rig.agent(&["--history-retention", "1s"])?;
        let _running = start_job(&library, 10)?;
        start_job(&library, 3)?.finish()?;
        agent.await_sum("warpwatch_history_removed_total reason=expired", 1.0)?;
        let page = await_launches(rig, &[10])?;
        assert!(page["caveats"].to_string().contains("--history-retention"), "{page}");
        Ok(())
    })
}
