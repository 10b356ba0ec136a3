//! No tenant stalls the agent or uses up what others need. The engine's replay tests have the rest.

use std::io::{Read as _, Write as _};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use rustix::process::Signal;
use sim::{Caller, Cgroups};

use crate::rig::{ATTACHED, LAUNCHES, await_sums, isolated, run, wrapped};

/// The agent is stopped meanwhile, so that it finds far more in the ring than one drain can read.
#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn many_allocations_and_contexts_are_counted_exactly_and_every_scrape_is_answered() -> Result<()> {
    isolated(|rig| {
        let (agent, mut caller) = rig.traced_caller(&["--ring-size", "64MiB"])?;
        caller.use_device(0)?;
        agent.process.freeze()?;
        caller.call(131_000, "cuMemAlloc_v2 out 1")?;
        caller.call(60_000, "cuCtxCreate_v2 out 0 0")?;
        caller.call(60_000, "cuCtxDestroy_v2 0x1234")?;
        caller.launch(1)?;
        agent.process.signal(Signal::CONT)?;

        // A scrape fails if the engine is stuck, which `await_sums` would pass over.
        sim::eventually(|| {
            agent.scrape().unwrap().expect("gpu_process_kernel_launches_total", 1.0)
        })?;
        let expected =
            [("gpu_process_allocated_bytes", 131_000.0), ("warpwatch_events_spilled_total", 0.0)];
        await_sums(&agent, &expected).map(drop)
    })
}

#[test]
#[ignore = "needs root"]
fn a_user_whose_units_fill_the_workloads_makes_way_for_another() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        let program = rig.install(&sim::caller(), "caller")?;
        std::fs::set_permissions(rig.path(""), PermissionsExt::from_mode(0o755))?;
        let agent = rig.agent(&["--max-workloads", "3"])?;
        let cgroups = Cgroups::of_our_own(rig.path("cgroups"))?;
        let mut jobs = Vec::new();
        for (user, unit) in [(1001, "a"), (1001, "b"), (1001, "c"), (1001, "d"), (1002, "real")] {
            let as_user = ["setpriv", &format!("--reuid={user}")];
            let job = Caller::spawn(&mut wrapped(&as_user, &Command::new(&program)))?;
            let job = jobs.push_mut(cgroups.put(&format!("system.slice/{unit}.service"), job)?);
            job.open(&library)?;
            job.launch(1)?;
            let shown = if unit == "d" { "other".to_owned() } else { format!("{unit}.service") };
            agent.await_sum(&format!("gpu_workload_kernel_launches_total unit={shown}"), 1.0)?;
        }
        agent.await_sum("gpu_workload_kernel_launches_total unit=c.service", None).map(drop)
    })
}

#[test]
#[ignore = "needs root, curl"]
fn a_user_with_16_connections_in_each_of_16_units_leaves_some_for_another() -> Result<()> {
    isolated(|rig| {
        let socket = rig.path("shared/records.sock");
        let folder = rig.path("shared");
        let _agent = rig.agent(&["--probes", "off", "--records-dir", folder.to_str().unwrap()])?;
        std::fs::set_permissions(rig.path(""), PermissionsExt::from_mode(0o755))?;
        let cgroups = Cgroups::of_our_own(rig.path("cgroups"))?;
        // A connection that the agent has let in is told to go on with a body that never comes.
        let head = "POST /v1/records HTTP/1.1\r\nexpect: 100-continue\r\ncontent-length: 9\r\n\r\n";
        let mut held = Vec::new();
        for unit in 0..16 {
            let unit = cgroups.0.join(format!("system.slice/u{unit}.service"));
            std::fs::create_dir_all(&unit)?;
            std::fs::write(unit.join("cgroup.procs"), "1")?;
            for _ in 0..16 {
                let (mut stream, mut status) = (UnixStream::connect(&socket)?, [0; 12]);
                // A refused connection may be closed already.
                let _ = stream.write_all(head.as_bytes());
                stream.read_exact(&mut status)?;
                if status.ends_with(b"100") {
                    held.push(stream);
                }
            }
        }
        std::fs::write(cgroups.0.join("cgroup.procs"), "1")?;

        let record = r#"{"type":"kernel","name":"gemm","duration_ns":1}"#;
        let mut curl = Command::new("curl");
        curl.arg("--unix-socket").arg(&socket).args(["-sfd", record, "localhost/v1/records"]);
        run(&mut wrapped(&["setpriv", "--reuid=1234"], &curl))?;
        assert_eq!(held.len(), 192);
        Ok(())
    })
}

#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn a_user_with_too_many_copies_of_libcuda_leaves_room_for_another() -> Result<()> {
    isolated(|rig| {
        rig.host_libcuda()?;
        let program = rig.install(&sim::caller(), "caller")?;
        std::fs::set_permissions(rig.path(""), PermissionsExt::from_mode(0o755))?;
        let agent = rig.agent(&[])?;
        let job_of = |user: u32, library: &Path| -> Result<Caller> {
            let as_user = ["setpriv", &format!("--reuid={user}")];
            let mut job = Caller::spawn(&mut wrapped(&as_user, &Command::new(&program)))?;
            job.open(library)?;
            Ok(job)
        };
        let mut jobs = Vec::new();
        for copies in 1..=64 {
            jobs.push(job_of(1001, &rig.libcuda(&format!("copy{copies}/libcuda.so.1"))?)?);
            agent.await_sum(ATTACHED, f64::from(1 + copies))?;
        }
        let refused = rig.libcuda("image/libcuda.so.1")?;
        jobs.push(job_of(1001, &refused)?);
        let page =
            agent.await_sum("warpwatch_libraries_skipped_total reason=library_limit", 1.0)?;
        page.expect(ATTACHED, 65.0)?;

        // The agent remembers that refusal, and must not hold it against another user.
        let mut other = job_of(1002, &refused)?;
        agent.await_sum(ATTACHED, 66.0)?;
        other.launch(10)?;
        agent.await_sum(LAUNCHES, 10.0).map(drop)
    })
}
