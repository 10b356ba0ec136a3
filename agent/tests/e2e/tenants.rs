//! Whose a process is. The cgroups are real, in a v1 hierarchy of the test's own or in a guest.

use anyhow::{Context as _, Result};
use rustix::process::Signal;
use sim::{Caller, Cgroups, Process};

use crate::rig::{
    FAST, LAUNCHES, ONE_GPU, Rig, await_reason, await_sums, bystander, in_guest, isolated, wrapped,
};

const WORKLOAD_LAUNCHES: &str = "gpu_workload_kernel_launches_total";
const MEMORY: &str = "gpu_process_memory_used_bytes";
const POD: &str = "0f0f0f0f-1111-2222-3333-444444444444";

fn id(digit: char) -> String {
    digit.to_string().repeat(64)
}

#[test]
#[ignore = "needs root"]
fn tenants_have_their_names_with_probes_off() -> Result<()> {
    isolated(|rig| {
        let (cgroups, hash) = (Cgroups::of_our_own(rig.path("cgroups"))?, "ab".repeat(16));
        let [main, sidecar, fixed, docker, podman, nameless] =
            ['a', 'b', 'c', 'd', 'e', 'f'].map(id);
        for (file, contents) in [
            (format!("var/log/containers/side-job_team-a_main-{main}.log"), ""),
            (format!("var/log/containers/side-job_team-a_log-shipper-{sidecar}.log"), ""),
            (format!("var/log/pods/team-a_trainer-n1_{hash}/main/0.log"), ""),
            ("etc/docker/daemon.json".into(), r#"{"data-root":"/data"}"#),
            (format!("data/containers/{docker}/config.v2.json"), r#"{"ID":"x","Name":"/vllm"}"#),
            (
                "var/lib/containers/storage/overlay-containers/containers.json".into(),
                &format!(r#"[{{"id":"0"}},{{"id":"{podman}","names":["infer"]}}]"#),
            ),
        ] {
            rig.write(&format!("host/{file}"), contents)?;
        }
        let tenants = [
            (format!("kubepods/pod{POD}/{main}"), "namespace=team-a pod=side-job container=main"),
            (format!("kubepods/pod{POD}/{sidecar}"), "pod=side-job container=log-shipper"),
            (
                format!("kubepods/pod{hash}/{fixed}"),
                "namespace=team-a pod=trainer-n1 container=main",
            ),
            (format!("docker/{docker}"), "pod= container=vllm"),
            (format!("a.service/libpod-payload-{podman}"), "container=infer unit=a.service"),
            (format!("docker/{nameless}"), "container=ffffffffffff"),
            ("slurm/uid_1000/job_4711/step_0".into(), "slurm_job=4711"),
            ("pbs_jobs.service/jobid/1001.server".into(), "unit=pbs:1001.server"),
            ("pbs_jobs.service/jobid/1002.server".into(), "unit=pbs:1002.server"),
            ("lsf/cluster1/job.4242.31337.1700000000".into(), "unit=lsf:4242"),
            ("htcondor/condor_execute_slot1_1@node7".into(), "unit=htcondor:slot1_1@node7"),
        ];
        let jobs = tenants.iter().map(|(path, _)| cgroups.put(path, bystander()?));
        let jobs = jobs.collect::<Result<Vec<_>>>()?;
        let lines = jobs.iter().map(|job| format!("\nprocess gpu=0 pid={0} memory={0}", job.pid()));
        let _gpus = rig.gpus(&format!("{ONE_GPU}{}", lines.collect::<String>()))?;

        let page = rig.agent(&["--probes", "off"])?.await_sum("gpu_processes", 11.0)?;
        for (job, (_, labels)) in jobs.iter().zip(&tenants) {
            page.expect(&format!("{MEMORY} {labels}"), f64::from(job.pid()))?;
        }
        let power = page.select("gpu_power_watts")[0];
        assert_eq!((power.label("pod"), power.label("container")), ("", ""));
        page.expect("gpu_power_watts", 250.5)
    })
}

/// Stopping the agent makes sure that it never sees them in /proc.
fn check_brief_processes(rig: &Rig, cgroups: &Cgroups) -> Result<()> {
    let (library, container) = (rig.host_libcuda()?, id('a'));
    rig.write(&format!("host/var/log/containers/brief_team-a_main-{container}.log"), "")?;
    let agent = rig.agent(&[])?;
    agent.process.freeze()?;
    let in_pod = format!(
        "kubepods.slice/kubepods-pod{}.slice/cri-containerd-{container}.scope",
        POD.replace('-', "_")
    );
    // A unit that restarts gets another cgroup of the same name.
    for (path, launches) in [(&*in_pod, 3), ("infer.service", 7), ("infer.service", 5)] {
        let mut job = cgroups.put(path, Caller::with_library(&library)?)?;
        job.launch(launches)?;
        job.finish()?;
        sim::eventually(|| Ok(std::fs::remove_dir(cgroups.0.join(path))?))?;
    }
    agent.process.signal(Signal::CONT)?;
    let page = agent.await_sum(WORKLOAD_LAUNCHES, 15.0)?;
    page.expect(&format!("{LAUNCHES} namespace=team-a pod=brief container=main"), 3.0)?;
    let of_unit = page.select(&format!("{WORKLOAD_LAUNCHES} unit=infer.service"));
    assert_eq!(of_unit.iter().map(|series| series.value).collect::<Vec<_>>(), [12.0]);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_process_that_is_gone_before_the_agent_looks_counts_for_its_workload() -> Result<()> {
    isolated(|rig| check_brief_processes(rig, &Cgroups::of_our_own(rig.path("cgroups"))?))
}

#[test]
#[ignore = "needs root"]
fn a_brief_process_counts_for_its_workload_on_a_host_with_many_hierarchies() -> Result<()> {
    isolated(|rig| {
        // The kernel lists the newest hierarchy last. The empty ones go with the mount namespace.
        for number in 0..16 {
            std::mem::forget(Cgroups::of_our_own(rig.path(&format!("empty-{number}")))?);
        }
        check_brief_processes(rig, &Cgroups::of_our_own(rig.path("cgroups"))?)
    })
}

#[test]
#[ignore = "needs root, a guest with the stand-in driver"]
fn in_a_guest_with_cgroup_v2_a_brief_process_counts_for_its_workload_too() -> Result<()> {
    in_guest(|rig| check_brief_processes(rig, &Cgroups::unified(rig.path("cgroups"))?))
}

#[test]
#[ignore = "needs root"]
fn a_name_that_is_written_late_is_picked_up_and_a_finished_pods_gauges_go() -> Result<()> {
    isolated(|rig| {
        let (cgroups, container) = (Cgroups::of_our_own(rig.path("cgroups"))?, id('a'));
        let gpus = rig.gpus(ONE_GPU)?;
        let (agent, job) = rig.traced_caller(FAST)?;
        let mut job = cgroups.put(&format!("kubepods/pod{POD}/{container}"), job)?;
        gpus.set(&format!("{ONE_GPU}\nprocess gpu=0 pid={} memory=9", job.pid()))?;
        // On a starved machine the first calls can be counted before the process is looked up.
        sim::eventually(|| {
            job.call(1, "cuStreamSynchronize 0")?;
            let page = agent.scrape()?;
            page.sum("gpu_process_calls_total container=aaaaaaaaaaaa").context("not looked up yet")
        })?;
        job.launch(1)?;
        agent.await_sum(&format!("{LAUNCHES} container=aaaaaaaaaaaa"), 1.0)?;
        rig.write(&format!("host/var/log/containers/late_team-a_main-{container}.log"), "")?;
        agent.await_sum(&format!("{MEMORY} pod=late"), 9.0)?;
        job.launch(2)?;
        job.finish()?;
        agent.await_sum(MEMORY, None)?;
        await_sums(&agent, &[(&format!("{LAUNCHES} pod=late"), 2.0), (WORKLOAD_LAUNCHES, 3.0)])
            .map(drop)
    })
}

#[test]
#[ignore = "needs root"]
fn an_agent_in_a_pid_namespace_never_names_a_bystander() -> Result<()> {
    isolated(|rig| {
        // An old driver gives the host's pids, and here 1 is another process.
        let state = |version| {
            format!("driver version={version}\ngpu uuid=GPU-a\nprocess gpu=0 pid=1 memory=9")
        };
        let nobodys = ("gpu_memory_unresolved_bytes", 9.0);
        let gpus = rig.gpus(&state("535.104.12"))?;
        let agent = rig.agent(&["--probes", "off"])?;
        await_sums(&agent, &[nobodys])?.expect(MEMORY, None)?;
        await_reason(&agent, "tenants", "pid_namespace")?;

        gpus.set(&state("535.113.01"))?;
        rig.agent(&["--probes", "off"])?.await_sum(MEMORY, 9.0)?;

        let unshare = ["unshare", "--pid", "--fork", "--kill-child"];
        let agent = rig.start(&mut wrapped(&unshare, &rig.command(&["--probes", "off"])))?;
        await_sums(&agent, &[nobodys])?.expect(MEMORY, None)?;
        await_reason(&agent, "tenants", "foreign_proc").map(drop)
    })
}

#[test]
#[ignore = "needs NVIDIA's files"]
fn pods_that_hold_nvidia_gpus_are_shown_even_if_they_never_use_them() -> Result<()> {
    let rig = Rig::new()?;
    let _gpus = rig.gpus(
        "gpu uuid=GPU-a\ngpu uuid=GPU-b minor=5\ngpu uuid=GPU-c mig=1\nmig gpu=2 uuid=MIG-a",
    )?;
    let agent = rig.agent(FAST)?;
    await_reason(&agent, "pod_resources", "no_kubelet")?;
    let folder = rig.path("host/var/lib/kubelet/pod-resources");
    std::fs::create_dir_all(&folder)?;
    let mut server = crate::nvidia::python("kubelet.py", &folder);
    let kubelet = Process::spawn(server.arg(folder.join("kubelet.sock")))?;

    let held =
        |labels| format!("gpu_workload_assigned_devices namespace=team-a container=main {labels}");
    let expected = [
        (&*held("pod=idle uuid=GPU-a resource=nvidia.com/gpu"), 1.0),
        (&held("pod=sliced uuid=GPU-b"), 2.0),
        (&held("pod=on-gke uuid=GPU-b"), 1.0),
        (&held("pod=on-mig uuid=GPU-c mig_uuid=MIG-a"), 1.0),
        (&held("pod=claimed uuid=unknown"), 1.0),
        (&held(""), 6.0),
    ];
    await_sums(&agent, &expected)?;
    kubelet.freeze()?;
    await_reason(&agent, "pod_resources", "unreachable")?.expect(&held(""), None)?;
    kubelet.signal(Signal::CONT)?;
    await_sums(&agent, &expected).map(drop)
}
