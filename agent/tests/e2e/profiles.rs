//! `warpwatch profile`.

use std::process::Command;

use anyhow::Result;
use serde_json::json;
use sim::{Caller, Cgroups, Outside};

use crate::gpus::four_gpus;
use crate::rig::{
    LAUNCHES, ONE_GPU, Profile, Rig, await_sums, expect_fields, having, isolated, kernel,
    read_json, refusal, run, uuid,
};

const GEMM: &str = "_ZN3sim4gemmILi128EEEvPKfS2_Pf";
const RESULTS: &str = "gpu_process_results_seen_total";

#[test]
#[ignore = "needs root"]
fn a_hot_job_has_every_result_inside_the_window_and_only_there() -> Result<()> {
    isolated(|rig| {
        // With session probes, and with return probes that are attached for the profile.
        for results in ["adaptive", "off"] {
            let (agent, mut caller) =
                rig.traced_caller(&["--results", results, "--ioctls", "off"])?;
            let (mut other, gemm) = (
                Caller::with_library(&rig.path("host/usr/lib64/libcuda.so.1"))?,
                kernel(&mut caller, GEMM)?,
            );
            caller.launch(2000)?;
            let pid = caller.pid().to_string();
            let mut profile = rig.profile("hot", &["--pid", &pid])?;
            caller.call(5000, &format!("cuLaunchKernel {gemm} 1 2 3 4 5 6 7 0"))?;
            caller.call_failing(719, Caller::LAUNCH)?;
            other.launch(3)?;
            await_sums(&agent, &[("warpwatch_profiles_active", 1.0), (LAUNCHES, 7004.0)])?;
            let (events, analysis) = profile.stop()?;

            let arguments = json!({ "api": "cuLaunchKernel", "grid": [1, 2, 3], "block": [4, 5, 6], "shared_bytes": 7, "result": "success" });
            let name = "void sim::gemm<128>(float const*, float const*, float*)";
            assert_eq!(having(&events, json!({ "cat": "launch", "ph": "X" })).len(), 5001);
            assert_eq!(
                having(&events, json!({ "name": name, "pid": caller.pid(), "args": arguments }))
                    .len(),
                5000
            );
            assert_eq!(
                analysis["errors"],
                json!([{ "api": "cuLaunchKernel", "error": "CUDA_ERROR_LAUNCH_FAILED", "count": 1 }])
            );

            let mut page = await_sums(
                &agent,
                &[
                    ("warpwatch_profiles_active", 0.0),
                    ("warpwatch_profile_duration_seconds_count", 1.0),
                ],
            )?;
            // Where results are sampled by process, the first burst may pass before it counts as hot.
            let mut launches = 7004.0;
            sim::eventually(|| {
                caller.launch(5000)?;
                launches += 5000.0;
                let sums = [(LAUNCHES, launches), ("gpu_process_blocked_seconds", 0.0)];
                let before = std::mem::replace(&mut page, await_sums(&agent, &sums)?);
                let seen = page.sum(RESULTS).unwrap() - before.sum(RESULTS).unwrap();
                anyhow::ensure!(seen < 4000.0, "results are still taken");
                Ok(())
            })?;
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn a_command_is_followed_to_its_shortest_descendant_and_its_status_is_passed_on() -> Result<()> {
    isolated(|rig| {
        let (_agent, _bystander) = rig.traced_caller(&[])?;
        let script = format!(
            "open {}\ncall 600 {}\n",
            rig.path("host/usr/lib64/libcuda.so.1").display(),
            Caller::LAUNCH
        );
        let (script, output) = (rig.write("script", &script)?, rig.path("out.json"));
        let shell = format!(
            "for n in 1 2 3; do ({} <{}); done; exit 7",
            sim::caller().display(),
            script.display()
        );
        let ran = rig
            .client(&[
                "profile",
                "--json",
                "-o",
                output.to_str().unwrap(),
                "--",
                "sh",
                "-c",
                &shell,
            ])
            .output()?;
        assert_eq!(ran.status.code(), Some(7));
        let analysis: serde_json::Value = serde_json::from_slice(&ran.stdout)?;
        assert_eq!(
            having(&analysis["processes"], json!({ "comm": "caller", "launches": 600 })).len(),
            3,
            "{analysis:#}"
        );
        let events = &read_json(&output)?["traceEvents"];
        assert!(
            having(events, json!({ "cat": "launch" }))
                .iter()
                .all(|event| event["args"]["result"] == "success")
        );
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn several_run_at_once_and_each_ends_in_its_own_way() -> Result<()> {
    isolated(|rig| {
        let (agent, mut first) = rig.traced_caller(&[])?;
        let (cgroups, pid) = (Cgroups::of_our_own(rig.path("cgroups"))?, first.pid().to_string());
        let mut limited = rig.profile("limited", &["--pid", &pid, "--max-events", "10"])?;
        let mut until_exit = rig.profile("until-exit", &["--pid", &pid])?;
        let mut of_job = rig.profile("job", &["--job", "77"])?;
        let newcomer = Caller::with_library(&rig.path("host/usr/lib64/libcuda.so.1"))?;
        let mut newcomer = cgroups.put("slurm/uid_0/job_77/step_0", newcomer)?;
        newcomer.launch(5)?;
        first.launch(30)?;
        first.finish()?;

        let (_, analysis) = limited.finish()?;
        let report = limited.file("txt")?;
        assert_eq!(analysis["events"], 10, "{report}");
        assert!(report.contains("cut short: it reached its limit of 10"), "{report}");
        expect_fields(&until_exit.finish()?.1, &json!({ "events": 30, "cut_short": null }))?;
        let timed = rig.profile("timed", &["--job", "77", "--duration", "300ms"])?.finish()?.1;
        expect_fields(
            &timed,
            &json!({ "events": 0, "duration_seconds": 0.3, "verdict": "unclear" }),
        )?;
        agent.await_sum("warpwatch_profiles_created_total", 4.0)?;

        // What was fetched before the agent died is kept.
        drop(agent);
        let (_, analysis) = of_job.finish()?;
        expect_fields(
            &analysis["processes"][0],
            &json!({ "pid": newcomer.pid(), "workload": "job 77", "launches": 5 }),
        )?;
        assert!(analysis["cut_short"].is_string() && analysis["events"] == 5);
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn a_pod_a_container_and_a_unit_each_select_their_own_processes() -> Result<()> {
    isolated(|rig| {
        let (library, cgroups) = (rig.host_libcuda()?, Cgroups::of_our_own(rig.path("cgroups"))?);
        let agent = rig.agent(&[])?;
        let mut profiles = [
            (rig.profile("pod", &["--pod", "team-a/trainer"])?, 1 + 2),
            (rig.profile("container", &["--container", "shipper"])?, 2),
            (rig.profile("unit", &["--unit", "serve"])?, 4),
        ];
        let pod = |n: u32| format!("kubepods/pod0f0f0f0f-1111-2222-3333-44444444444{n}");
        let [main, shipper, namesake] = ["a", "b", "c"].map(|digit| digit.repeat(64));
        for (name, id) in [("a_main", &main), ("a_shipper", &shipper), ("b_main", &namesake)] {
            rig.write(&format!("host/var/log/containers/trainer_team-{name}-{id}.log"), "")?;
        }
        let mut jobs = Vec::new();
        for (path, launches) in [
            (format!("{}/{main}", pod(1)), 1),
            (format!("{}/{shipper}", pod(1)), 2),
            ("system.slice/serve.service".into(), 4),
            (format!("{}/{namesake}", pod(2)), 8),
            ("system.slice/other.service".into(), 16),
        ] {
            let mut job = cgroups.put(&path, Caller::with_library(&library)?)?;
            job.launch(launches)?;
            jobs.push(job);
        }
        agent.await_sum(LAUNCHES, 31.0)?;
        profiles.iter_mut().try_for_each(|(profile, events)| {
            expect_fields(&profile.stop()?.1, &json!({ "events": events }))
        })
    })
}

/// Some of each kind of call, on two streams, and a wait that has not returned.
fn varied_profile(rig: &Rig) -> Result<(Profile, serde_json::Value, serde_json::Value)> {
    let gpus = four_gpus(rig)?;
    gpus.set(&ONE_GPU.replace("GPU-a", &uuid(0)))?;
    let (agent, mut caller) = rig.traced_caller(&[])?;
    let mut profile = rig.profile("varied", &["--pid", &caller.pid().to_string()])?;
    caller.call(1, "cuDeviceGetUuid [0] 0")?;
    caller.use_device(0)?;
    let (gemm, stream) = (kernel(&mut caller, GEMM)?, caller.get("cuStreamCreate out")?);
    let freed = caller.get("cuMemAlloc_v2 out 4096")?;
    caller.get("cuMemAlloc_v2 out 1000")?;
    caller.call_failing(2, "cuMemAlloc_v2 out 3221225472")?;
    caller.call(3, &format!("cuMemcpyHtoDAsync_v2 {freed} 1 2048 {stream}"))?;
    caller.launch_on(40, gemm, stream)?;
    caller.launch_on(2, gemm, 0)?;
    caller.call(1, &format!("cuMemFree_v2 {freed}"))?;
    let context = caller.get("cuCtxCreate_v2 out 0 0")?;
    caller.get("cuMemAlloc_v2 out 8")?;
    caller.call(1, &format!("cuCtxDestroy_v2 {context}"))?;
    caller.call(1, "simDelayNextCall 600000000000")?;
    caller.tell("call 1 cuCtxSynchronize")?;
    crate::rig::await_at_least(&agent, "gpu_process_blocked_seconds", 1.5)?;
    let (events, analysis) = profile.stop()?;
    Ok((profile, events, analysis))
}

#[test]
#[ignore = "needs root"]
fn the_analysis_has_copies_memory_readings_and_the_call_in_flight() -> Result<()> {
    isolated(|rig| {
        let (profile, events, analysis) = varied_profile(rig)?;
        let refused = having(&events, json!({ "cat": "alloc" }))[2];
        assert_eq!(refused["args"]["bytes"], 3_u64 << 30);
        assert_eq!(analysis["errors"][0]["requested_bytes"], 3_u64 << 30);
        assert!(profile.file("txt")?.contains("CUDA_ERROR_OUT_OF_MEMORY, asking for 3 GiB"));
        expect_fields(
            &analysis["copies"][0],
            &json!({ "name": "host_to_device", "size": "up to 64 KiB", "count": 3, "bytes": 6144 }),
        )?;
        expect_fields(
            &analysis["allocations"],
            &json!({ "allocations": 3, "frees": 2, "failures": 1, "never_freed": 1, "never_freed_bytes": 1000 }),
        )?;
        for usage in [
            json!({ "subject": uuid(0), "reading": "power_watts", "average": 250.5 }),
            json!({ "reading": "allocated_bytes", "peak": 5096.0 }),
            json!({ "reading": "cpu_ratio" }),
        ] {
            assert_eq!(having(&analysis["usage"], usage).len(), 1, "{:#}", analysis["usage"]);
        }
        assert_eq!(having(&events, json!({ "cat": "wait" }))[0]["args"]["result"], "unfinished");
        assert!(
            having(&events, json!({ "ph": "C", "name": "temperature_celsius" })).len() > 1,
            "NVML was not polled faster"
        );
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn a_pause_cuts_it_short_and_failing_launches_get_no_verdict() -> Result<()> {
    isolated(|rig| {
        let (_agent, mut caller) = rig.traced_caller(&[])?;
        let mut profile = rig.profile("paused", &["--pid", &caller.pid().to_string()])?;
        caller.ask("call 500 cuLaunchKernel 0xf00 0 0 0 1 1 1 0 0")?;
        run(&mut rig.client(&["pause"]))?;
        let evidence = ["500 of its 500 launches and copies failed"];
        expect_fields(
            &profile.finish()?.1,
            &json!({ "cut_short": "the agent was paused", "verdict": "unclear", "evidence": evidence }),
        )
    })
}

/// One value for each query.
pub fn ask_perfetto(timeline: &std::path::Path, queries: &[&str]) -> Result<Vec<String>> {
    let mut node = Command::new("node");
    node.arg(sim::repository().join("agent/tests/node/perfetto.js"))
        .arg(Outside::Perfetto.path())
        .arg(timeline);
    let complaints = "select group_concat(name) from stats where value > 0 and severity != 'info'";
    let answers = run(node.arg(complaints).args(queries))?;
    assert_eq!(answers.lines().next(), Some(""), "{answers}");
    Ok(answers.lines().skip(1).map(str::to_owned).collect())
}

#[test]
#[ignore = "needs root, Perfetto"]
fn perfetto_loads_the_timeline_with_its_tracks_and_counters() -> Result<()> {
    isolated(|rig| {
        let (profile, events, _) = varied_profile(rig)?;
        let queries = [
            "select count(*) from slice where category is not null",
            "select count(distinct track_id) from slice where category = 'launch' and name glob 'void sim::gemm<128>(*'",
            "select max(extract_arg(arg_set_id, 'args.block[0]')) from slice",
            "select max(value) from counter join counter_track on track_id = counter_track.id where name glob 'power*'",
        ];
        let all = having(&events, json!({ "ph": "X" })).len().to_string();
        assert_eq!(
            ask_perfetto(&profile.stem.with_extension("json"), &queries)?,
            [&*all, "2", "32", "250.5"]
        );
        Ok(())
    })
}

#[test]
fn mistakes_are_named_before_anything_is_recorded() -> Result<()> {
    let rig = Rig::new()?;
    let refused = |words: &[&str]| refusal(rig.client(words).current_dir(rig.path("host")));
    for words in [
        &["profile", "--pid", "1"][..],
        &["top"],
        &["status"],
        &["trace", "start", "x"],
        &["import", "/dev/null"],
    ] {
        assert!(refused(words)?.contains("Start it with `warpwatch run`"), "{words:?}");
    }
    let agent = rig.agent(&[])?;
    assert!(refused(&["profile"])?.contains("say what to profile"));
    assert!(refused(&["profile", "--pid", "99999999"])?.contains("no process 99999999"));
    assert!(
        refused(&["profile", "--job", "1", "--output", "missing/out.json"])?
            .contains("cannot write missing/out.json")
    );
    agent.scrape()?.expect("warpwatch_profiles_created_total", 0.0)?;
    assert_eq!(std::fs::read_dir(rig.path("host"))?.count(), 0);
    Ok(())
}
