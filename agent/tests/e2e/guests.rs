//! Other kernels, in QEMU. `cargo xtask test --guests` runs these.

use std::io::Write as _;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use sim::{Guest, Outside};

use crate::rig::{ONE_GPU, Rig, WARPWATCH, await_reason, expect_pass, run, this_test};

/// busybox's own versions of these lack options that the tests use.
const TOOLS: [&str; 5] = ["mount", "objcopy", "setpriv", "umount", "unshare"];
const SECOND_TRIES: usize = 3;

fn boot(version: &str, command: &str) -> Result<String> {
    let rig = Rig::new()?;
    let guest = Guest::new(rig.path("guest"))?.with_kernel(version)?;
    guest.add(&std::env::current_exe()?)?;
    guest.add_as(&Outside::ReleaseAgent.path(), Path::new(WARPWATCH))?;
    sim::files().iter().try_for_each(|file| guest.add(file))?;
    TOOLS.iter().try_for_each(|tool| guest.add(&Path::new("/usr/bin").join(tool)))?;
    // Most tests expect every result, which without session probes has to be asked for.
    guest.run(&format!(
        "insmod /overlay.ko*; export PATH=/usr/bin:/bin WARPWATCH_RESULTS=all
         uname -r; {command}"
    ))
}

/// Those that need nothing else.
fn privileged_tests() -> Result<Vec<String>> {
    let harness = || std::env::current_exe().map(Command::new);
    let listed = run(harness()?.args(["--list", "--ignored"]))?;
    let names = listed.lines().filter_map(|line| line.strip_suffix(": test"));
    let reasons = run(harness()?.arg("--exact").args(names))?;
    let name = |line: &str| {
        Some(line.strip_prefix("test ")?.strip_suffix(" ... ignored, needs root")?.to_owned())
    };
    Ok(reasons.lines().filter_map(name).collect())
}

/// Removing classic links is mostly waiting, which guests can do at the same time.
fn pass_the_privileged_suite(version: &str, guests: usize) -> Result<()> {
    let tests = privileged_tests()?;
    ensure!(tests.len() > 50, "tests are missing from {tests:?}");
    std::thread::scope(|threads| {
        let start = |share| threads.spawn(move || pass(version, share));
        let shares: Vec<_> = tests.chunks(tests.len().div_ceil(guests)).map(start).collect();
        shares.into_iter().try_for_each(|share| share.join().unwrap())
    })
}

/// Two tests on one emulated CPU can keep an agent from its own deadlines, such as 150 ms to look
/// a process up. So a few may have a second try, with the CPU to themselves.
fn pass(version: &str, tests: &[String]) -> Result<()> {
    let (failed, console) = run_tests(version, tests, 2)?;
    ensure!(failed.len() <= SECOND_TRIES, "{console}");
    if !failed.is_empty() {
        // Unlike `eprintln!`, this shows when the test passes.
        writeln!(std::io::stderr(), "Linux {version}: second try for {failed:?}")?;
        let (failed, console) = run_tests(version, &failed, 1)?;
        ensure!(failed.is_empty(), "{console}");
    }
    Ok(())
}

/// Returns those that did not pass, and the console.
fn run_tests(version: &str, tests: &[String], threads: u8) -> Result<(Vec<String>, String)> {
    let harness = std::env::current_exe()?;
    let command = format!(
        "{} --ignored --exact --color=never --test-threads={threads} {}",
        harness.display(),
        tests.join(" ")
    );
    let console = boot(version, &command)?;
    // The kernel's messages can split a test's line.
    let all_passed = console.contains(&format!("test result: ok. {} passed", tests.len()));
    let has_failed = |test: &&String| !all_passed && !console.contains(&format!("{test} ... ok"));
    let failed = tests.iter().filter(has_failed).cloned().collect();
    Ok((failed, console.replace("test result", "result")))
}

#[test]
#[ignore = "needs QEMU and Debian's kernels"]
fn the_privileged_suite_passes_on_linux_6_1() -> Result<()> {
    pass_the_privileged_suite("6.1", 2)
}

#[test]
#[ignore = "needs QEMU and Debian's kernels"]
fn the_privileged_suite_passes_on_linux_6_12() -> Result<()> {
    pass_the_privileged_suite("6.12", 1)
}

#[test]
#[ignore = "needs QEMU and Debian's kernels"]
fn on_linux_5_10_the_agent_says_why_it_has_no_probes_and_nvml_goes_on() -> Result<()> {
    if std::process::id() != 1 {
        let command = format!("unshare -pf --mount-proc '{}'", this_test()?.join("' '"));
        return expect_pass(&boot("5.10", &command)?);
    }
    let rig = Rig::new()?;
    let _gpus = rig.gpus(ONE_GPU)?;
    let agent = rig.agent(&[])?;
    await_reason(&agent, "probes", "kernel_feature")?;
    assert!(agent.text("/api/v1/health")?.contains("need Linux 5.15"));
    agent.await_sum("gpu_temperature_celsius", 61.0).map(drop)
}
