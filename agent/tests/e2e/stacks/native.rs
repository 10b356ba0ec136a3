//! Native frames, and whether a thread is in the driver. sim/c/parked.c has the threads.

use std::process::Command;

use anyhow::{Result, ensure};
use sim::{Caller, Outside};
use warpwatch_model::stack::ProcessStack;

use super::reading::{await_stack, expect_caveat, functions_in, parked, stack_of, thread};
use crate::rig::{Rig, isolated, only_child, wrapped};

const WAIT: &str = "cuStreamSynchronize";
const DRIVERS_THREAD: &str = "cuda-EvtHandlr";

/// Fails unless the thread has exactly these frames in the program itself.
fn expect_frames(process: &ProcessStack, name: &str, expected: &str) -> Result<()> {
    let found = functions_in(thread(process, name)?, "parked").join(" ");
    ensure!(found == expected, "{name} is in {found:?}, and not in {expected:?}");
    Ok(())
}

fn expect_call(
    process: &ProcessStack,
    name: &str,
    in_driver: bool,
    call: Option<&str>,
) -> Result<()> {
    let thread = thread(process, name)?;
    ensure!((thread.in_driver, thread.in_call.as_deref()) == (in_driver, call), "{thread:?}");
    Ok(())
}

fn check_threads_outside_the_driver(process: &ProcessStack) -> Result<()> {
    ensure!(process.threads[0].tid == process.pid && process.python_version.is_none());
    expect_frames(process, "parked", "main _start")?;
    expect_frames(process, "sleeps", "sleep_for_good run_thread")?;
    expect_frames(process, "spins", "spin_for_good run_thread")?;
    expect_frames(process, "epoll", "wait_in_epoll run_thread")?;
    expect_frames(process, "handler", "sleep_for_good handle_signal raise_signal run_thread")?;
    expect_frames(process, "alloca", "sleep_below_alloca")?;
    expect_caveat(process, thread(process, "alloca")?, "frame pointer")?;
    let deep = thread(process, "deep")?;
    ensure!(deep.native.len() == 256 && functions_in(deep, "parked").ends_with(&["recurse"; 250]));
    expect_caveat(process, deep, "deeper than the limit")?;
    ["parked", "sleeps", "spins", "alloca"]
        .iter()
        .try_for_each(|name| expect_call(process, name, false, None))
}

/// These hold with probes and without.
fn check_threads_in_the_driver(process: &ProcessStack, library: &str) -> Result<()> {
    let callers = "nanosleep call_driver synchronize run_thread";
    expect_frames(process, "call-sleeps", &format!("sleep_for_good {callers}"))?;
    expect_frames(process, "call-spins", &format!("spin_for_good {callers}"))?;
    expect_frames(process, "launch", "sleep_for_good nanosleep call_driver launch run_thread")?;
    ensure!(functions_in(thread(process, DRIVERS_THREAD)?, library) == ["handle_events"]);
    expect_call(process, DRIVERS_THREAD, false, None)
}

/// The driver's frames below `alloca` are lost, so only the entry probe knows the callers.
fn check_probed_calls(process: &ProcessStack) -> Result<()> {
    check_threads_in_the_driver(process, "libcuda")?;
    expect_frames(process, "call-alloca", "sleep_below_alloca call_driver synchronize run_thread")?;
    expect_caveat(process, thread(process, "call-alloca")?, "inside the call in flight")?;
    for name in ["call-sleeps", "call-spins", "call-alloca"] {
        expect_call(process, name, true, Some(WAIT))?;
    }
    ensure!(thread(process, "launch")?.in_driver);
    ensure!(process.caveats.len() == 3, "only alloca, deep and call-alloca lack frames");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn sleeping_and_spinning_threads_have_their_native_stacks_and_are_not_interrupted() -> Result<()> {
    isolated(|rig| {
        let _agent = rig.agent(&["--probes", "off"])?;
        let mut job = parked(&sim::libcuda())?;
        await_stack(rig, job.pid(), check_threads_outside_the_driver)?;
        for _ in 0..5 {
            stack_of(rig, job.pid())?;
        }
        assert_eq!(job.ask("interruptions")?, "0");

        // A stop, which ptrace makes too, does show in that count.
        job.process.freeze()?;
        job.process.signal(rustix::process::Signal::CONT)?;
        sim::eventually(|| {
            ensure!(job.ask("interruptions")? != "0");
            Ok(())
        })
    })
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn the_stack_of_a_call_in_flight_has_its_callers_with_exit_probes_and_return_probes() -> Result<()>
{
    isolated(|rig| {
        let libraries = [
            (rig.install(&sim::small_libcuda(), "595/libcuda.so.1")?, false),
            (rig.install(&sim::small_libcuda_with_push_prologue(), "575/libcuda.so.1")?, false),
            (rig.install(&sim::small_libcuda_with_tail_jumps(), "550/libcuda.so.1")?, true),
        ];
        let mut command = rig.command(&[]);
        for (library, _) in &libraries {
            command.arg("--libcuda").arg(library);
        }
        let _agent = rig.start(&mut command)?;
        for (library, needs_return_probes) in &libraries {
            let job = parked(library)?;
            await_stack(rig, job.pid(), check_probed_calls)?;
            let maps = std::fs::read_to_string(format!("/proc/{}/maps", job.pid()))?;
            assert!(!needs_return_probes || maps.contains("[uprobes]"));
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn the_stack_alone_shows_a_call_older_than_the_agent_and_tells_it_from_the_drivers_thread()
-> Result<()> {
    isolated(|rig| {
        // The first is known for libcuda only by its soname. The second leaves no export on the stack.
        let renamed = rig.install(&sim::small_libcuda(), "driver.so")?;
        let tail_jumps = rig.install(&sim::small_libcuda_with_tail_jumps(), "libcuda.so.1")?;
        let jobs =
            [(parked(&renamed)?, "driver.so", Some(WAIT)), (parked(&tail_jumps)?, "libcuda", None)];
        let check_all = || {
            jobs.iter().try_for_each(|(job, library, call)| {
                let check = |process: &ProcessStack| {
                    check_threads_in_the_driver(process, library)?;
                    expect_call(process, "call-sleeps", true, *call)?;
                    expect_call(process, "call-spins", true, *call)?;
                    expect_frames(process, "call-alloca", "sleep_below_alloca")
                };
                await_stack(rig, job.pid(), check).map(drop)
            })
        };
        // An agent without probes shows when all threads have arrived.
        let first = rig.agent(&["--probes", "off"])?;
        check_all()?;
        drop(first);
        let mut command = rig.command(&[]);
        let _agent =
            rig.start(command.arg("--libcuda").arg(renamed).arg("--libcuda").arg(tail_jumps))?;
        check_all()
    })
}

#[test]
#[ignore = "needs root"]
fn a_stack_says_where_an_earlier_agents_return_probe_has_cut_it() -> Result<()> {
    isolated(|rig| {
        let library = rig.install(&sim::small_libcuda_with_tail_jumps(), "libcuda.so.1")?;
        let first = rig.start(rig.command(&[]).arg("--libcuda").arg(&library))?;
        let job = parked(&library)?;
        await_stack(rig, job.pid(), check_probed_calls)?;
        drop(first);
        let _agent = rig.agent(&["--probes", "off"])?;
        let process = stack_of(rig, job.pid())?;
        expect_frames(&process, "call-sleeps", "sleep_for_good nanosleep")?;
        expect_caveat(&process, thread(&process, "call-sleeps")?, "a return probe")
    })
}

#[test]
#[ignore = "needs root"]
fn the_units_capabilities_read_the_stack_of_another_user_in_a_container() -> Result<()> {
    isolated(|rig| {
        let unit = include_str!("../../../../deploy/systemd/warpwatch.service");
        let names = unit.lines().filter_map(|line| line.strip_prefix("CapabilityBoundingSet="));
        let names = names.flat_map(str::split_whitespace).map(|name| name.replace("CAP_", ",+"));
        let bounds = format!("--bounding-set=-all{}", names.collect::<String>().to_lowercase());
        let _agent =
            rig.start(&mut wrapped(&["setpriv", &bounds], &rig.command(&["--probes", "off"])))?;

        // The agent has another program under the container's path, and the library is deleted.
        rig.install(&sim::caller(), "container/parked")?;
        let script = r#"mount -t tmpfs none "$0" && cp "$1" "$2" "$0" &&
            exec "$0/parked" "$0/libcuda.so.1" 65534"#;
        let mut command = Command::new("unshare");
        command.args(["--pid", "--mount", "--fork", "--kill-child", "sh", "-c", script]);
        let job =
            Caller::spawn(command.args([rig.path("container"), sim::parked(), sim::libcuda()]))?;
        let pid = only_child(job.pid())?;
        std::fs::remove_file(format!(
            "/proc/{pid}/root{}",
            rig.path("container/libcuda.so.1").display()
        ))?;
        let check = |process: &ProcessStack| {
            check_threads_outside_the_driver(process)?;
            check_threads_in_the_driver(process, "libcuda.so.1")?;
            expect_call(process, "call-sleeps", true, Some(WAIT))
        };
        await_stack(rig, pid, check).map(drop)
    })
}

/// Returns at how many places the real libcuda was held.
fn compare_with_backtrace(rig: &Rig, library: Outside) -> Result<usize> {
    let copy = rig.install(&library.path(), "real/libcuda.so.1")?;
    let mut job = Caller::spawn(Command::new(sim::stepper()).arg(copy))?;
    let mut places = 0;
    loop {
        let expected = job.answer()?;
        if expected == "done" {
            return Ok(places);
        }
        let check = |process: &ProcessStack| {
            let main = &process.threads[0];
            ensure!(main.native[0].function.as_deref() == Some("syscall"));
            let modules: Vec<_> = main.native[1..].iter().map(|frame| &*frame.module).collect();
            ensure!(modules.join(" ") == expected && main.in_driver, "{library:?}: {expected}");
            Ok(())
        };
        await_stack(rig, job.pid(), check)?;
        places += 1;
        job.tell("")?;
    }
}

#[test]
#[ignore = "needs root, every driver's libcuda"]
fn a_stack_that_sleeps_in_the_real_libcuda_is_what_libcs_own_unwinder_finds() -> Result<()> {
    isolated(|rig| {
        let _agent = rig.agent(&["--probes", "off"])?;
        for library in
            [Outside::Libcuda595, Outside::Libcuda575, Outside::Libcuda550, Outside::Libcuda535]
        {
            let places = compare_with_backtrace(rig, library)?;
            assert!(places >= 5, "{library:?} was held at only {places} places");
        }
        Ok(())
    })
}
