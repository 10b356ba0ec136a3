//! Finding every copy of libcuda, attaching once, and letting go.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::process::Signal;
use sim::{Agent, Caller};

use crate::rig::{
    ATTACHED, LAUNCHES, Rig, has_breakpoints, in_guest, isolated, mount, run, wrapped,
};

/// Opens a library, and waits until the agent has found out.
fn discovered(agent: &Agent, library: &Path, attached: u32) -> Result<Caller> {
    let caller = Caller::with_library(library)?;
    agent.await_sum(ATTACHED, f64::from(attached))?;
    Ok(caller)
}

#[test]
#[ignore = "needs root"]
fn a_link_is_the_same_file_and_a_copy_is_released_after_its_last_user() -> Result<()> {
    isolated(|rig| {
        let host = rig.host_libcuda()?;
        let (link, copy) = (rig.path("libcuda.so.595"), rig.libcuda("cuda compat/libcuda.so.1")?);
        std::fs::hard_link(&host, &link)?;
        let agent = rig.agent(&[])?;
        agent.scrape()?.expect(ATTACHED, 1.0)?;
        let mut callers = [
            Caller::with_library(&host)?,
            Caller::with_library(&link)?,
            discovered(&agent, &copy, 2)?,
        ];
        callers.iter_mut().try_for_each(|caller| caller.launch(10))?;
        agent.await_sum(LAUNCHES, 30.0)?.expect(ATTACHED, 2.0)?;

        drop(callers);
        agent.await_sum(ATTACHED, 1.0)?;
        sim::eventually(|| {
            let open = std::fs::read_dir(format!("/proc/{}/fd", agent.process.pid()))?;
            let is_copy = |file: Metadata| file.ino() == copy.metadata().unwrap().ino();
            ensure!(!open.flatten().any(|fd| std::fs::metadata(fd.path()).is_ok_and(is_copy)));
            Ok(())
        })?;
        Caller::with_library(&host)?.launch(1)?;
        agent.await_sum(LAUNCHES, 31.0).map(drop)
    })
}

fn overlay(rig: &Rig, name: &str) -> Result<PathBuf> {
    let [upper, work, merged] =
        ["upper", "work", "merged"].map(|part| rig.path(&format!("layers/{name}/{part}")));
    [&upper, &work, &merged].into_iter().try_for_each(std::fs::create_dir_all)?;
    let lower = rig.path("layers/image");
    let layers = format!(
        "lowerdir={},upperdir={},workdir={}",
        lower.display(),
        upper.display(),
        work.display()
    );
    mount(&[&"-t", &"overlay", &"overlay", &"-o", &layers, &merged])?;
    Ok(merged.join("libcuda.so.1"))
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn one_file_under_several_overlays_counts_once_and_a_copied_up_one_is_another() -> Result<()> {
    isolated(|rig| {
        std::fs::create_dir(rig.path("layers"))?;
        mount(&[&"-t", &"tmpfs", &"tmpfs", &rig.path("layers")])?;
        std::fs::create_dir(rig.path("layers/image"))?;
        let lower = rig.path("layers/image/libcuda.so.1");
        std::fs::copy(sim::libcuda(), &lower)?;
        let (first, second, changed) = (overlay(rig, "a")?, overlay(rig, "b")?, overlay(rig, "c")?);
        // A copy-up keeps the inode number, the size and the time of the last write.
        run(Command::new("chmod").arg("700").arg(&changed))?;

        let agent = rig.agent(&[])?;
        let mut callers = vec![discovered(&agent, &first, 1)?];
        callers.extend([Caller::with_library(&second)?, Caller::with_library(&lower)?]);
        callers.push(discovered(&agent, &changed, 2)?);
        callers.iter_mut().try_for_each(|caller| caller.launch(10))?;
        agent.await_sum(&format!("{LAUNCHES} pid={}", callers[3].pid()), 10.0)?;
        agent.await_sum(LAUNCHES, 40.0)?.expect(ATTACHED, 2.0)?;
        drop(callers);
        run(Command::new("umount").arg(first.parent().unwrap()))?;
        run(Command::new("umount").args(["--recursive", "--lazy"]).arg(rig.path("layers")))
            .map(drop)
    })
}

#[test]
#[ignore = "needs root"]
fn a_library_that_exists_only_in_a_container_is_found() -> Result<()> {
    isolated(|rig| {
        let agent = rig.agent(&[])?;
        agent.scrape()?.expect("warpwatch_source_up source=probes", 1.0)?;
        let private = rig.path("private");
        std::fs::create_dir(&private)?;
        let script = format!(
            "mount -t tmpfs tmpfs {0} && cp {1} {0} && exec \"$0\"",
            private.display(),
            sim::libcuda().display()
        );
        let container =
            ["unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-c", &script];
        let mut caller = Caller::spawn(&mut wrapped(&container, &Command::new(sim::caller())))?;
        caller.open(&private.join("libcuda.so.1"))?;
        assert!(!private.join("libcuda.so.1").exists());
        agent.await_sum(ATTACHED, 1.0)?;
        caller.launch(5)?;
        agent.await_sum(LAUNCHES, 5.0).map(drop)
    })
}

#[test]
#[ignore = "needs root"]
fn earlier_processes_are_traced_even_if_their_library_is_deleted_or_their_first_thread_gone()
-> Result<()> {
    isolated(|rig| {
        let deleted = rig.libcuda("deleted/libcuda.so.1")?;
        let mut callers = [
            Caller::with_library(&deleted)?,
            Caller::with_library(&rig.libcuda("b/libcuda.so.1")?)?,
        ];
        std::fs::remove_file(deleted)?;
        callers[1].ask("end-first-thread")?;
        sim::eventually(|| {
            ensure!(std::fs::read(format!("/proc/{}/maps", callers[1].pid()))?.is_empty());
            Ok(())
        })?;

        let agent = rig.agent(&[])?;
        callers.iter_mut().try_for_each(|caller| caller.launch(4))?;
        agent.await_sum(LAUNCHES, 8.0)?.expect(ATTACHED, 2.0)
    })
}

#[test]
#[ignore = "needs root"]
fn a_forked_child_keeps_the_library_attached_and_an_unload_lets_it_go() -> Result<()> {
    isolated(|rig| {
        let agent = rig.agent(&[])?;
        let mut daemon = discovered(&agent, &rig.libcuda("a/libcuda.so.1")?, 1)?;
        let mut marker = discovered(&agent, &rig.libcuda("b/libcuda.so.1")?, 2)?;
        let child = daemon.ask("daemonize")?;
        daemon.process.wait()?;
        marker.ask("close")?;

        // By the time that the second library has gone, the first was due too.
        agent.await_sum(ATTACHED, 1.0)?;
        daemon.launch(3)?;
        agent.await_sum(&format!("{LAUNCHES} pid={child}"), 3.0).map(drop)
    })
}

#[test]
#[ignore = "needs root"]
fn a_driver_upgrade_leaves_old_and_new_jobs_traced() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        let agents = [rig.agent(&[])?, rig.agent(&["--libcuda", library.to_str().unwrap()])?];
        let mut old = Caller::with_library(&library)?;
        rig.install(&sim::libcuda_with_push_prologue(), "host/usr/lib64/libcuda.so.1")?;
        agents.iter().try_for_each(|agent| agent.await_sum(ATTACHED, 2.0).map(drop))?;
        Caller::with_library(&library)?.launch(10)?;
        old.launch(1)?;
        drop(old);
        agents.iter().try_for_each(|agent| {
            agent.await_sum(LAUNCHES, 11.0)?;
            agent.await_sum(ATTACHED, 1.0).map(drop)
        })
    })
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn a_file_that_is_overwritten_in_place_crashes_no_job_and_gets_new_offsets() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        let agent = rig.agent(&[])?;
        std::fs::copy(sim::libcuda_with_push_prologue(), &library)?;
        // At once, when probes at the old offsets would land inside its instructions.
        let mut first = Caller::with_library(&library)?;
        first.call(1, "cuGraphLaunch 0xe00 0")?;
        sim::eventually(|| {
            ensure!(agent.log().matches("tracing").count() == 2, "{}", agent.log());
            Ok(())
        })?;
        first.launch(10)?;
        agent.await_sum(LAUNCHES, 10.0)?.expect(ATTACHED, 1.0)
    })
}

/// This holds docs/reference/compatibility.md to what the guest's kernel does. The lease-break time is the
/// whole machine's, so only a guest's may be shortened.
#[test]
#[ignore = "needs root, a guest with the stand-in driver"]
fn a_write_that_outlasts_a_stopped_agents_lease_leaves_stale_probes_until_it_runs() -> Result<()> {
    const LEASE_BREAK_TIME: &str = "/proc/sys/fs/lease-break-time";
    in_guest(|rig| {
        let library = rig.host_libcuda()?;
        let agent = rig.agent(&[])?;
        discovered(&agent, &library, 1)?.finish()?;
        agent.process.freeze()?;
        let usual = std::fs::read(LEASE_BREAK_TIME)?;
        std::fs::write(LEASE_BREAK_TIME, "1")?;
        let copied = std::fs::copy(sim::libcuda_with_push_prologue(), &library);
        std::fs::write(LEASE_BREAK_TIME, usual)?;
        copied?;
        let exposed = Caller::with_library(&library)?;
        assert!(has_breakpoints(exposed.pid(), &library)?);
        drop(exposed);

        agent.process.signal(Signal::CONT)?;
        sim::eventually(|| {
            ensure!(agent.log().matches("tracing").count() == 2, "{}", agent.log());
            Ok(())
        })?;
        let mut job = Caller::with_library(&library)?;
        job.use_device(0)?;
        job.launch(10)?;
        agent.await_sum(LAUNCHES, 10.0)?.expect(ATTACHED, 1.0)
    })
}

#[test]
#[ignore = "needs root"]
fn a_job_whose_library_has_lost_its_probes_does_not_seem_idle() -> Result<()> {
    isolated(|rig| {
        let (agent, mut caller) = rig.traced_caller(&[])?;
        let has = |name: &str| format!("gpu_process_{name}_timestamp_seconds");
        caller.launch(1)?;
        let since = agent.await_sum(LAUNCHES, 1.0)?.sum(&has("observed_since")).unwrap();
        let writer =
            std::fs::File::options().write(true).open(rig.path("host/usr/lib64/libcuda.so.1"))?;
        agent.await_sum(&has("last_submit"), None)?.expect("gpu_process_blocked_seconds", None)?;
        drop(writer);
        crate::rig::await_at_least(&agent, &has("observed_since"), since + 0.01).map(drop)
    })
}

#[test]
#[ignore = "needs root"]
fn a_file_that_is_only_touched_loses_no_calls() -> Result<()> {
    isolated(|rig| {
        let (agent, mut caller) = rig.traced_caller(&[])?;
        run(Command::new("touch").arg(rig.path("host/usr/lib64/libcuda.so.1")))?;
        // Finding another library takes a look at this one too.
        let _marker = discovered(&agent, &rig.libcuda("libcuda.so.1")?, 2)?;
        caller.launch(10)?;
        agent.await_sum(LAUNCHES, 10.0)?;
        assert!(!agent.log().contains("releasing"), "{}", agent.log());
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn named_libraries_are_waited_for_and_no_others_are_traced() -> Result<()> {
    isolated(|rig| {
        let (named, other) = (rig.path("driver.bin"), rig.host_libcuda()?);
        let mut bystander = Caller::with_library(&other)?;
        let agent = rig.agent(&["--libcuda", named.to_str().unwrap()])?;
        agent
            .scrape()?
            .expect("warpwatch_source_status source=probes reason=library_not_found", 1.0)?;
        rig.libcuda("driver.bin")?;
        agent.await_sum("warpwatch_source_up source=probes", 1.0)?;
        bystander.launch(100)?;
        Caller::with_library(&named)?.launch(1)?;
        agent.await_sum(LAUNCHES, 1.0)?;
        assert!(!has_breakpoints(bystander.pid(), &other)?);
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn a_file_that_only_has_the_name_is_skipped() -> Result<()> {
    isolated(|rig| {
        let agent = rig.agent(&[])?;
        let _impostor = Caller::with_library(&rig.install(&sim::nvml(), "libcuda.so.1")?)?;
        let page =
            agent.await_sum("warpwatch_libraries_skipped_total reason=library_unusable", 1.0)?;
        page.expect(ATTACHED, 0.0)?;
        page.expect("warpwatch_source_status source=discovery state=healthy", 1.0)
    })
}

#[test]
#[ignore = "needs root"]
fn an_agent_that_starts_before_the_driver_recovers_and_logs_each_change_once() -> Result<()> {
    isolated(|rig| {
        let agent = rig.agent(&["--device-interval", "50ms"])?;
        agent
            .scrape()?
            .expect("warpwatch_source_status source=nvml reason=library_not_found", 1.0)?;
        let (library, gpus) = (rig.host_libcuda()?, rig.gpus("driver init=!9")?);
        gpus.start_counting_calls()?;
        sim::eventually(|| {
            ensure!(gpus.calls_to("nvmlInit_v2")? >= 3);
            Ok(())
        })?;
        agent.await_sum("warpwatch_source_status source=nvml reason=driver_not_loaded", 1.0)?;
        gpus.set(crate::rig::ONE_GPU)?;
        agent
            .await_sum("warpwatch_source_up source=nvml", 1.0)?
            .expect("gpu_temperature_celsius", 61.0)?;

        agent.await_sum(ATTACHED, 1.0)?;
        Caller::with_library(&library)?.launch(1)?;
        agent.await_sum(LAUNCHES, 1.0)?;
        // On a starved machine the poller can also pass for hung, which is a change too.
        let log = agent.log();
        let mut states: Vec<_> =
            log.lines().filter_map(|line| Some(line.split_once("] nvml ")?.1)).collect();
        assert!(states.windows(2).all(|pair| pair[0] != pair[1]), "{log}");
        states.retain(|state| !state.contains("has not returned"));
        states.dedup();
        assert_eq!(states.len(), 3, "{log}");
        Ok(())
    })
}
