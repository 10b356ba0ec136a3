//! `warpwatch top`, in tmux.

use std::os::unix::process::CommandExt as _;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use serde_json::json;
use sim::{Agent, Caller, Gpus, Process};

use crate::rig::{
    FAST, Rig, SHOWN_KERNEL, WARPWATCH, bystander, having, isolated, misbehave, run, run_json,
};

/// Eight GPUs, a training job, and a process with hostile names.
pub struct Scene {
    pub agent: Agent,
    pub hostile: Caller,
    _rest: (Gpus, Process),
}

impl Scene {
    pub fn new(rig: &Rig) -> Result<Self> {
        let gpu = |index| {
            format!(
                "gpu uuid=GPU-{index} bus={index} temperature=61 utilization=80 used=1073741824 total=85899345920\n"
            )
        };
        let gpus = rig.gpus(&(0..8).map(gpu).collect::<String>())?;
        let (agent, mut hostile) = rig.traced_caller(FAST)?;
        misbehave(&mut hostile)?;
        // A job of its own needs a process group of its own.
        let mut training = Command::new(sim::jobs());
        training.args(["training", "0"]).env(Gpus::VARIABLE, rig.path("gpus")).process_group(0);
        training.env("LD_LIBRARY_PATH", rig.path("host/usr/lib64"));
        Ok(Self { agent, hostile, _rest: (gpus, Process::spawn(&mut training)?) })
    }
}

struct Terminal<'a>(&'a Rig);

impl Terminal<'_> {
    fn tmux(&self, words: &[&str]) -> Result<String> {
        run(Command::new("tmux")
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path("tmux"))
            .args(words))
    }

    fn press(&self, keys: &str) -> Result<()> {
        self.tmux(&["send-keys"].into_iter().chain(keys.split(' ')).collect::<Vec<_>>()).map(drop)
    }

    /// Waits for a screen that has these texts, in this order, and lacks the other.
    fn await_screen(&self, texts: &[&str], lacks: &str) -> Result<String> {
        sim::eventually(|| {
            let screen = self.tmux(&["capture-pane", "-p"])?;
            let rest = texts.iter().try_fold(&*screen, |rest, text| Some(rest.split_once(text)?.1));
            ensure!(
                rest.is_some() && !screen.contains(lacks),
                "{screen}\ndoes not show {texts:?} without {lacks:?}"
            );
            Ok(screen)
        })
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let _ = self.tmux(&["kill-server"]);
    }
}

#[test]
#[ignore = "needs root, tmux"]
fn it_sorts_filters_drills_down_and_outlives_its_agent_at_80_by_24() -> Result<()> {
    isolated(|rig| {
        let (mut scene, terminal) = (Scene::new(rig)?, Terminal(rig));
        let shell = format!(
            "{WARPWATCH} top --interval 200ms --runtime-dir {}; echo ended with $?; sleep 99",
            rig.path("run").display()
        );
        terminal.tmux(&["new-session", "-d", "-x", "80", "-y", "24", &shell])?;
        scene.hostile.call(1, "simDelayNextCall 600000000000")?;
        scene.hostile.tell("call 1 cuCtxSynchronize")?;
        let jobs = ["<marquee>", "waiting", "sim-training", "running", "GiB"];
        let devices = ["GPU 0", "80%", "1.0/80.0 GiB", "61 °C", "▇▇▇", "GPU 7", "q quit"];
        terminal.await_screen(&[&jobs[..], &devices].concat(), "stuck")?;

        terminal.press("s s s")?;
        terminal.await_screen(&["STATE", "sim-training", "<marquee>"], "filter:")?;
        terminal.press("r")?;
        terminal.await_screen(&["STATE", "<marquee>", "sim-training"], "filter:")?;
        terminal.press("/ m a r q Space Enter")?;
        let stuck = ["critical", "is stuck", "<marquee>", "! stuck ", "filter: marq"];
        terminal.await_screen(&stuck, "sim-training")?;
        let finding = ["critical: ", "is stuck", "cuCtxSynchronize", "Advice", "warpwatch why"];
        terminal.press("f")?;
        terminal.await_screen(&finding, "GPU 7")?;
        terminal.press("f Home Enter")?;
        terminal.await_screen(&[&finding[..], &["Enter its job"]].concat(), "GPU 7")?;
        terminal.press("Escape")?;
        terminal.await_screen(&stuck, "Advice")?;
        terminal.press("Tab Enter")?;
        let error = " 1 CUDA_ERROR_OUT_OF_MEMORY in cuMemAlloc";
        terminal.await_screen(&["in cuCtxSynchronize for", error, " 7 ", SHOWN_KERNEL], "GPU 7")?;

        for view in ["Left", "d"] {
            for (width, height) in [("1", "1"), ("30", "5"), ("200", "60"), ("80", "24")] {
                terminal.tmux(&["resize-window", "-x", width, "-y", height])?;
                terminal.press("End")?;
                std::thread::sleep(Duration::from_millis(100));
            }
            terminal.press(view)?;
        }
        // Another one has to end when its terminal does.
        let top = shell.split(';').next().unwrap();
        let pid =
            terminal.tmux(&["new-window", "-P", "-F", "#{pane_pid}", &format!("exec {top}")])?;
        terminal.await_screen(&["sim-training", "q quit"], "filter: marq")?;
        terminal.tmux(&["kill-window"])?;
        sim::eventually(|| {
            ensure!(
                std::fs::read_link(format!("/proc/{}/exe", pid.trim())).is_err(),
                "top is still running"
            );
            Ok(())
        })?;

        drop(scene.agent);
        terminal.await_screen(&["unknown", "NOT CURRENT", "DEVICE"], "degraded")?;
        terminal.press("q")?;
        terminal.await_screen(&["ended with 0"], "GPU 0").map(drop)
    })
}

#[test]
#[ignore = "needs root, tmux"]
fn rates_are_marked_as_estimates_only_while_they_are_sampled() -> Result<()> {
    isolated(|rig| {
        let (library, terminal) = (rig.small_host_libcuda()?, Terminal(rig));
        let _agent = rig.agent(&["--overhead-budget", "1%"])?;
        let shell = format!("{WARPWATCH} top --runtime-dir {}", rig.path("run").display());
        terminal.tmux(&["new-session", "-d", "-x", "120", "-y", "24", &shell])?;
        let mut caller = Caller::with_library(&library)?;
        caller.ask(&format!("pace 20 100000000 1 {}", Caller::LAUNCH))?;
        terminal.await_screen(&["caller"], "~")?;
        caller.tell(&format!("pace 600000 1000000 50 {}", Caller::LAUNCH))?;
        terminal.await_screen(&["caller", "running", "~"], "stuck").map(drop)
    })
}

#[test]
#[ignore = "needs tmux"]
fn a_pause_and_a_stopped_agent_are_not_shown_as_good_news() -> Result<()> {
    let (rig, process) = (Rig::new()?, bystander()?);
    let terminal = Terminal(&rig);
    let _gpus = rig.gpus(&format!("gpu uuid=GPU-a\nprocess gpu=0 pid={}", process.pid()))?;
    let agent = rig.agent(&[])?;
    let top = format!("exec {WARPWATCH} top --interval 200ms --address {}", agent.address);
    terminal.tmux(&["new-session", "-d", "-x", "80", "-y", "24", &top])?;
    terminal.await_screen(&["not traced"], "NOT CURRENT")?;
    terminal.press("End Enter")?;
    terminal.await_screen(&["ERRORS  not known", "is not traced"], "none seen")?;
    run(&mut rig.client(&["pause"]))?;
    terminal.await_screen(&["is not known. The agent is paused"], "gone")?;

    agent.process.signal(Signal::STOP)?;
    let stopped_at = Instant::now();
    terminal.await_screen(&["unknown", "NOT CURRENT"], "degraded")?;
    let delay = stopped_at.elapsed();
    ensure!(delay < Duration::from_secs(5), "top noticed only after {delay:?}");
    agent.process.signal(Signal::CONT)?;
    terminal.await_screen(&["degraded"], "NOT CURRENT").map(drop)
}

#[test]
fn a_process_that_only_the_driver_knows_is_not_traced_and_has_no_rates() -> Result<()> {
    let (rig, process) = (Rig::new()?, bystander()?);
    let _gpus =
        rig.gpus(&format!("gpu uuid=GPU-a\nprocess gpu=0 pid={} memory=3000", process.pid()))?;
    let agent = rig.agent(&[])?;
    let top = run_json(Command::new(WARPWATCH).args([
        "top",
        "--json",
        "--interval",
        "10ms",
        "--address",
        &agent.address.to_string(),
    ]))?;
    let row = json!({ "pid": process.pid(), "state": "not_traced", "devices": ["GPU 0"], "memory_used_bytes": 3000, "launches": null });
    assert!(having(&top["processes"], row)[0]["rates"]["launches_per_second"].is_null());
    Ok(())
}
