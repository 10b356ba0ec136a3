//! Finished jobs and incidents as OTLP logs, to a real receiver and to one that follows a script.

use std::net::TcpListener;
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::process::Signal;
use sim::{Caller, Cgroups};

use crate::otlp::{ENDPOINT, Rotel, answer};
use crate::rig::{FAST, Rig, await_reason, await_sums, isolated, run};

const DROPPED: &str = "warpwatch_export_dropped_records_total exporter=otlp_logs";

fn command(rig: &Rig, endpoint: impl std::fmt::Display) -> Command {
    let mut command = rig.command(FAST);
    command.env(ENDPOINT, format!("http://{endpoint}")).env("OTEL_METRICS_EXPORTER", "none");
    command
}

/// A Slurm job of this account, whose process is still to end.
fn start_job(rig: &Rig, cgroups: &Cgroups, id: usize, account: &str) -> Result<Caller> {
    let job = Caller::spawn(Command::new(sim::caller()).env("SLURM_JOB_ACCOUNT", account))?;
    let mut job = cgroups.put(&format!("slurm/uid_0/job_{id}/step_batch"), job)?;
    job.open(&rig.path("host/usr/lib64/libcuda.so.1"))?;
    job.use_device(0)?;
    job.launch(5)?;
    Ok(job)
}

#[test]
#[ignore = "needs root, rotel"]
fn rotel_gets_each_job_and_incident_once_over_every_protocol_without_a_history() -> Result<()> {
    isolated(|rig| {
        let (cgroups, rotel) = (Cgroups::of_our_own(rig.path("cgroups"))?, Rotel::start(rig)?);
        rig.host_libcuda()?;
        // The history cannot make its folder where a file is.
        rig.write("state", "")?;
        let protocols =
            [("grpc", &rotel.grpc), ("http/protobuf", &rotel.http), ("http/json", &rotel.http)];
        for (id, (protocol, address)) in protocols.into_iter().enumerate() {
            let mut command = command(rig, address);
            command.env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol).arg("--hostname").arg(protocol);
            let mut agent = rig.start(&mut command)?;
            let account = format!("via-{protocol}");
            let mut job = start_job(rig, &cgroups, id + 1, &account)?;
            // A process that ends at once could be gone before its account is read.
            agent.await_sum("gpu_process_kernel_launches_total", 5.0)?;
            for _ in 0..3 {
                job.call_failing(2, "cuMemAlloc_v2 out 123456789")?;
            }
            job.tell("exit 1")?;
            job.process.wait()?;
            rotel.await_words(&[&format!("job {} of 0 ended (out of memory)", id + 1)])?;
            await_reason(&agent, "otlp_logs", "")?.expect(DROPPED, 0.0)?;
            agent.process.signal(Signal::TERM)?;
            agent.process.wait()?;
        }
        let log = std::fs::read_to_string(&rotel.log)?;
        for line in [
            "EventName: warpwatch.job.ended",
            "account: Str(via-",
            "launches: Int(5)",
            "exit_code: Int(1)",
            "held_gpu_seconds: Double(",
            "EventName: warpwatch.incident",
            "-> kind: Str(out_of_memory)",
            "requested_bytes: Int(123456789)",
        ] {
            assert_eq!(log.matches(line).count(), protocols.len(), "{line} in {log}");
        }
        // No GPU was read, so the energy is not known.
        assert!(!log.contains("-> energy_joules"), "{log}");
        Ok(())
    })
}

#[test]
#[ignore = "needs root, a machine that is not emulated"]
fn a_record_is_retried_a_backend_without_logs_is_no_fault_and_a_stop_flushes() -> Result<()> {
    isolated(|rig| {
        let cgroups = Cgroups::of_our_own(rig.path("cgroups"))?;
        let receiver = TcpListener::bind("127.0.0.1:0")?;
        rig.host_libcuda()?;
        let mut command = command(rig, receiver.local_addr()?);
        command
            .env("OTEL_BLRP_SCHEDULE_DELAY", "3600000")
            .env("OTEL_BLRP_MAX_EXPORT_BATCH_SIZE", "2");
        let mut agent = rig.start(&mut command)?;
        let run_jobs = |ids: &[usize]| {
            ids.iter().try_for_each(|id| start_job(rig, &cgroups, *id, "a")?.finish().map(drop))
        };

        run_jobs(&[1, 2])?;
        let refused = answer(&receiver, "503 Busy")?;
        assert!(refused.head.starts_with("POST /v1/logs ") && refused.has("job 1 "));
        assert!(answer(&receiver, "404 Not Found")?.body == refused.body);
        await_sums(&agent, &[(DROPPED, 2.0)])?;
        let page = await_reason(&agent, "otlp_logs", "no_logs")?;
        page.expect("gpu_finding_since_timestamp_seconds source=otlp_logs", None)?;
        assert!(agent.log().contains("OTEL_LOGS_EXPORTER=none"));

        // One record fills no batch, so it would wait for an hour.
        run_jobs(&[3])?;
        sim::eventually(|| {
            let listed = run(&mut rig.client(&["jobs", "--job", "3", "--json"]))?;
            ensure!(listed.replace(' ', "").contains(r#""is_final":true"#), "{listed}");
            Ok(())
        })?;
        agent.process.signal(Signal::TERM)?;
        let flushed = answer(&receiver, "200 OK")?;
        assert!(flushed.has("job 3 ") && !flushed.has("job 1 "));
        assert!(agent.process.wait()?.success());
        Ok(())
    })
}
