//! Which processes `warpwatch stack` reads, and when it refuses.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;
use sim::{Caller, Cgroups};

use super::reading::stacks;
use crate::rig::{LAUNCHES, ask_socket, bystander, expect_fields, isolated, refusal, run_json};

#[test]
#[ignore = "needs root"]
fn stack_selects_gpu_processes_by_workload_and_any_process_by_pid() -> Result<()> {
    isolated(|rig| {
        let cgroups = Cgroups::of_our_own(rig.path("cgroups"))?;
        let library = rig.host_libcuda()?;
        let agent = rig.agent(&[])?;
        assert!(refusal(&mut rig.client(&["stack"]))?.contains("no process uses a GPU"));

        let idle = cgroups.put("slurm/job_1", bystander()?)?;
        let mut first = cgroups.put("slurm/job_1", Caller::with_library(&library)?)?;
        let mut second = cgroups.put("slurm/job_2", Caller::with_library(&library)?)?;
        first.launch(1)?;
        second.launch(1)?;
        agent.await_sum(LAUNCHES, 2.0)?;
        let pids = |selector: &[&str]| {
            anyhow::Ok(
                stacks(rig, selector)?.processes.iter().map(|one| one.pid).collect::<Vec<_>>(),
            )
        };
        assert_eq!(pids(&[])?, [first.pid(), second.pid()]);
        assert_eq!(pids(&["--job", "1"])?, [first.pid()]);
        assert_eq!(pids(&["--pid", &idle.pid().to_string()])?, [idle.pid()]);
        assert_eq!(pids(&["--pid", "1", "--job", "1"])?, [first.pid(), idle.pid()]);
        assert!(
            refusal(&mut rig.client(&["stack", "--job", "3"]))?
                .contains("no process on a GPU matches")
        );
        assert!(
            refusal(&mut rig.client(&["stack", "--pid", "4000000"]))?
                .contains("no process 4000000")
        );

        let document = run_json(&mut rig.client(&["stack", "--json", "--job", "2"]))?;
        assert_eq!(document["version"], 1);
        let process = &document["processes"][0];
        expect_fields(process, &json!({ "comm": "caller", "labels": { "slurm_job": "2" } }))?;
        let thread =
            json!({ "tid": second.pid(), "name": "caller", "in_call": null, "python": [] });
        expect_fields(&process["threads"][0], &thread)?;
        assert_eq!(process["threads"][0]["native"][0]["module"], "libc.so.6");
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn stack_reads_a_bounded_number_of_descendants_and_counts_the_rest() -> Result<()> {
    isolated(|rig| {
        let agent = rig.agent(&["--probes", "off"])?;
        let script = "for child in $(seq 70); do sleep 600 & done; echo; wait";
        let shell = Caller::spawn(Command::new("sh").args(["-c", script]))?;
        sim::eventually(|| {
            let document = stacks(rig, &["--pid", &shell.pid().to_string()])?;
            assert_eq!(document.caveats, ["only 64 of 71 processes were read"]);
            assert_eq!((document.processes.len(), document.processes[0].pid), (64, shell.pid()));
            ensure!(document.processes.iter().all(|process| process.threads.len() == 1));
            Ok(())
        })?;
        let tasks = procfs::process::Process::new(agent.process.pid().cast_signed())?.tasks()?;
        assert_eq!(tasks.flatten().flat_map(|task| task.children()).flatten().count(), 0);
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn stacks_are_never_on_the_http_port_and_can_be_turned_off() -> Result<()> {
    isolated(|rig| {
        let agent = rig.agent(&["--probes", "off"])?;
        let socket = rig.path("run/control.sock");
        assert_eq!(ask_socket(&socket, "POST /v1/stacks", r#"{"pid":1}"#)?.0, 200);
        assert_eq!(ask_socket(&socket, "POST /v1/stacks", r#"{"pids":1}"#)?.0, 400);
        assert_eq!(agent.get("/v1/stacks", &[])?.status(), 404);
        let mut port = std::net::TcpStream::connect(agent.address)?;
        let request =
            "POST /v1/stacks HTTP/1.1\r\nconnection: close\r\ncontent-length: 9\r\n\r\n{\"pid\":1}";
        std::io::Write::write_all(&mut port, request.as_bytes())?;
        let mut status = [0; 10];
        std::io::Read::read_exact(&mut port, &mut status)?;
        assert_eq!(&status, b"HTTP/1.1 4");
        drop(agent);

        let _agent = rig.agent(&["--probes", "off", "--stacks", "off"])?;
        assert!(refusal(&mut rig.client(&["stack", "--pid", "1"]))?.contains("--stacks off"));
        Ok(())
    })
}
