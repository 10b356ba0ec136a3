//! Threads, fork, exec, exit, pid reuse and names.

use std::collections::BTreeSet;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt as _;
use std::os::unix::process::CommandExt as _;
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::process::Signal;
use serde_json::json;
use sim::Caller;

use crate::rig::{LAUNCHES, ONE_GPU, Rig, await_log, await_sums, callers_in_flight, isolated};

const WORKLOAD_LAUNCHES: &str = "gpu_workload_kernel_launches_total";

#[test]
#[ignore = "needs root"]
fn threads_count_as_their_process_and_children_as_themselves() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        let agent = rig.logging_agent(&[])?;
        let mut caller = Caller::with_library(&library)?;
        caller.ask(&format!("threads 8 500 {}", Caller::LAUNCH))?;
        caller.launch(1)?;
        let child = caller.ask(&format!("fork 30 {}", Caller::LAUNCH))?;
        caller.launch(1)?;
        let pid = caller.pid();
        caller.finish()?;

        let page = agent.await_sum(LAUNCHES, 4032.0)?;
        page.expect(&format!("{LAUNCHES} pid={pid} comm=caller"), 4002.0)?;
        page.expect(&format!("{LAUNCHES} pid={child} comm=caller"), 30.0)?;
        let events = rig.events_until_exit(pid)?;
        assert_eq!(
            events.iter().map(|event| event["tid"].as_u64()).collect::<BTreeSet<_>>().len(),
            9
        );
        assert_eq!(
            events.iter().position(|event| event["event"] == "exit"),
            Some(events.len() - 1)
        );
        Ok(())
    })
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn exec_from_any_thread_renames_the_process_and_loses_nothing() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        let agent = rig.agent(&[])?;
        let mut caller = Caller::with_library(&library)?;
        caller.launch(1)?;
        for (how, name, launches) in [("exec", "second", 10), ("exec-in-thread", "third", 100)] {
            caller.ask(&format!("{how} {}", rig.install(&sim::caller(), name)?.display()))?;
            caller.open(&library)?;
            caller.launch(launches)?;
        }
        let page = agent.await_sum(&format!("{LAUNCHES} pid={}", caller.pid()), 111.0)?;
        page.expect(&format!("{LAUNCHES} comm=second"), 10.0)?;
        page.expect(&format!("{LAUNCHES} comm=third"), 100.0)
    })
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn an_exit_has_the_status_that_the_parent_gets_and_the_real_user_and_the_group() -> Result<()> {
    isolated(|rig| {
        let (library, program) = (rig.host_libcuda()?, rig.install(&sim::caller(), "caller")?);
        std::fs::set_permissions(rig.path(""), Permissions::from_mode(0o755))?;
        let _agent = rig.logging_agent(&[])?;
        let mut group = 0;
        for (last_commands, exit_code, signal) in [
            (&["exit 0"][..], Some(0), None),
            (&["exit 255"], Some(255), None),
            (&["exit-in-thread 3"], Some(3), None),
            // The first thread has ended with 0 by then.
            (&["end-first-thread", "exit 4"], Some(4), None),
            (&["end-first-thread"], None, Some(9)),
        ] {
            // The first process leads the group, and is not reaped, so that the others can join it.
            let mut command = Command::new(&program);
            let mut caller = Caller::spawn(command.uid(1234).process_group(group))?;
            let pid = caller.pid();
            caller.open(&library)?;
            caller.launch(1)?;
            last_commands.iter().try_for_each(|command| caller.tell(command))?;
            if signal.is_some() {
                caller.answer()?;
                caller.process.signal(Signal::KILL)?;
            }
            let exit = rig.events_until_exit(pid)?.pop().unwrap();
            if group == 0 {
                group = pid.cast_signed();
                std::mem::forget(caller);
            }
            let found = ["exit_code", "signal", "uid", "process_group"].map(|name| &exit[name]);
            assert_eq!(json!(found), json!([exit_code, signal, 1234, group]), "{last_commands:?}");
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn a_pid_that_is_used_again_is_another_process() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        let agent = rig.agent(&[])?;
        for launches in [5, 8] {
            // One of the agent's short-lived threads can take the pid first.
            let mut caller = sim::eventually(|| {
                std::fs::write("/proc/sys/kernel/ns_last_pid", "4999")?;
                let caller = Caller::with_library(&library)?;
                ensure!(caller.pid() == 5000, "the pid was taken");
                Ok(caller)
            })?;
            caller.launch(launches)?;
            caller.finish()?;
        }
        let page = agent.await_sum(&format!("{LAUNCHES} pid=5000"), 13.0)?;
        page.expect(&format!("{LAUNCHES} generation=1"), 8.0)
    })
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn a_process_killed_inside_a_call_has_made_that_call() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        let agent = rig.agent(&["--log-level", "debug"])?;
        let callers = callers_in_flight(&agent, &library, 600)?;
        callers.iter().try_for_each(|caller| caller.process.signal(Signal::KILL))?;
        await_sums(&agent, &[(LAUNCHES, 1.0), ("gpu_process_calls_total", 2.0)])?
            .expect("gpu_workload_call_duration_seconds_count", None)?;
        // The probes say so themselves, through aya-log.
        await_log(&agent, "ended inside a driver call")
    })
}

#[test]
#[ignore = "needs root"]
fn short_processes_overflow_then_go_and_the_total_stays() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        let agent = rig.agent(&["--max-processes", "10", "--process-retention", "1s"])?;
        let mut caller = Caller::with_library(&library)?;
        for _ in 0..200 {
            caller.ask(&format!("fork 3 {}", Caller::LAUNCH))?;
        }
        let page = agent.await_sum(WORKLOAD_LAUNCHES, 600.0)?;
        assert!(
            page.select(LAUNCHES).iter().filter(|series| series.label("pid") != "other").count()
                <= 10
        );
        assert!(page.sum(&format!("{LAUNCHES} pid=other")) > Some(0.0));
        agent.await_sum(&format!("{LAUNCHES} comm=caller"), None)?.expect(WORKLOAD_LAUNCHES, 600.0)
    })
}

/// Each with its label. The last is cut inside a character.
const AWKWARD_NAMES: [(&[u8], &str); 5] = [
    (b"a\"b\\c} 1", "a\"b\\c} 1"),
    (b"x\n) R 1 (\x1b[2J", r"x\x0a) R 1 (\x1b[2J"),
    (b"\xff\xfe", r"\xff\xfe"),
    (b"", ""),
    ("éééééééé".as_bytes(), r"ééééééé\xc3"),
];

/// Processes with awkward names that have each launched once and are on the GPU.
pub fn awkwardly_named(rig: &Rig) -> Result<(sim::Agent, Vec<Caller>)> {
    let (library, gpus) = (rig.host_libcuda()?, rig.gpus(ONE_GPU)?);
    let (mut callers, mut state) = (Vec::new(), ONE_GPU.to_owned());
    for (name, _) in AWKWARD_NAMES {
        let mut caller = Caller::with_library(&library)?;
        caller.rename(name)?;
        state += &format!("\nprocess gpu=0 pid={} memory=1", caller.pid());
        callers.push(caller);
    }
    gpus.set(&state)?;
    let agent = rig.agent(&[])?;
    agent.await_sum("gpu_process_memory_used_bytes", callers.len() as f64)?;
    callers.iter_mut().try_for_each(|caller| caller.launch(1))?;
    agent.await_sum(LAUNCHES, callers.len() as f64)?;
    Ok((agent, callers))
}

#[test]
#[ignore = "needs root"]
fn any_name_gives_the_same_valid_label_from_the_probes_and_from_nvml() -> Result<()> {
    isolated(|rig| {
        let (agent, callers) = awkwardly_named(rig)?;
        let page = agent.scrape()?;
        for (caller, (_, label)) in callers.iter().zip(AWKWARD_NAMES) {
            let labels = |family| &page.select(&format!("{family} pid={}", caller.pid()))[0].labels;
            assert_eq!(labels(LAUNCHES)["comm"], label);
            assert_eq!(labels(LAUNCHES), labels("gpu_process_memory_used_bytes"));
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn counters_carry_the_uuid_only_of_a_process_on_one_gpu() -> Result<()> {
    isolated(|rig| {
        let library = rig.host_libcuda()?;
        let two_gpus = format!("{ONE_GPU}\ngpu uuid=GPU-b");
        let gpus = rig.gpus(&two_gpus)?;
        let agent = rig.agent(&["--device-interval", "1h"])?;
        let [on_b, on_both, on_none] = [(); 3].map(|()| Caller::with_library(&library).unwrap());
        let (b, both) = (on_b.pid(), on_both.pid());
        gpus.set(&format!(
            "{two_gpus}\nprocess gpu=1 pid={b}\nprocess gpu=0 pid={both}\nprocess gpu=1 pid={both}"
        ))?;

        // The next timed poll is an hour away, so only a poll made for the new process places it.
        let mut callers = [on_b, on_both, on_none];
        sim::eventually(|| {
            callers.iter_mut().try_for_each(|caller| caller.launch(1))?;
            let page = agent.scrape()?;
            ensure!(page.sum(&format!("{LAUNCHES} pid={b} uuid=GPU-b")).is_some(), "{}", page.text);
            Ok(())
        })?;
        for caller in &callers[1..] {
            let page = sim::eventually(|| {
                let page = agent.scrape()?;
                ensure!(page.sum(&format!("{LAUNCHES} pid={}", caller.pid())).is_some());
                Ok(page)
            })?;
            let series = page.select(&format!("{LAUNCHES} pid={}", caller.pid()));
            assert!(series.iter().all(|series| series.label("uuid") == "unknown"), "{series:?}");
        }
        Ok(())
    })
}

/// Every other test's agent is in a pid namespace of its own.
#[test]
#[ignore = "needs root; depends on the kernel"]
fn pids_are_those_of_the_agents_namespace() -> Result<()> {
    crate::rig::journalled(check_pids_in_and_outside_a_namespace)
}

fn check_pids_in_and_outside_a_namespace() -> Result<()> {
    let rig = Rig::new()?;
    let library = rig.libcuda("libcuda.so.1")?;
    let command = rig.command(&["--libcuda", library.to_str().unwrap()]);
    let namespace = ["unshare", "--pid", "--mount-proc", "--fork", "--kill-child"];
    let boxed_in = rig.start(&mut crate::rig::wrapped(&namespace, &command))?;
    let agent = rig.start(&mut { command })?;

    let mut contained = Caller::spawn(&mut crate::rig::wrapped(
        &namespace,
        &std::process::Command::new(sim::caller()),
    ))?;
    contained.open(&library)?;
    contained.launch(7)?;
    let pid = crate::rig::only_child(contained.pid())?;
    agent.await_sum(&format!("{LAUNCHES} pid={pid} comm=caller"), 7.0)?;
    boxed_in.await_sum(&format!("{LAUNCHES} pid=other"), 7.0)?;
    assert!(boxed_in.log().contains("not in the host's pid namespace"));
    Ok(())
}
