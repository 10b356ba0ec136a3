//! `warpwatch top`, in tmux.

use std::process::Command;

use anyhow::{Result, ensure};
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
        Ok(Self { agent, hostile, _rest: (gpus, rig.job("training", 0)?) })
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
        let devices = ["GPU 0", "80%", "1.0/80.0 GiB", "61 °C", "▇▇▇", "GPU 7"];
        terminal.await_screen(
            &[
                &devices[..],
                &["<marquee>", "100%", "waiting", "sim-training", "k ", "MiB", "running", "q quit"],
            ]
            .concat(),
            "stuck",
        )?;

        terminal.press("s s s s s")?;
        terminal.await_screen(&["sim-training", "<marquee>"], "filter:")?;
        terminal.press("r")?;
        terminal.await_screen(&["<marquee>", "sim-training"], "filter:")?;
        terminal.press("/ m a r q Enter")?;
        terminal.await_screen(&["<marquee>", "stuck", "filter: marq"], "sim-training")?;
        terminal.press("f")?;
        let finding =
            ["critical (job, ", "is stuck", "has been in cuCtxSynchronize", "warpwatch why"];
        terminal.await_screen(&finding, "GPU 7")?;
        terminal.press("f Enter")?;
        terminal.await_screen(
            &[
                "in cuCtxSynchronize for",
                " 7 ",
                SHOWN_KERNEL,
                " 1 CUDA_ERROR_OUT_OF_MEMORY in cuMemAlloc",
            ],
            "GPU 7",
        )?;

        for view in ["Left", "d"] {
            for (width, height) in [("1", "1"), ("30", "5"), ("200", "60"), ("80", "24")] {
                terminal.tmux(&["resize-window", "-x", width, "-y", height])?;
                terminal.press("End")?;
                std::thread::sleep(std::time::Duration::from_millis(100));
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
        terminal.await_screen(&["unknown", "NOT CURRENT", "GPU 7"], "degraded")?;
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
        terminal.tmux(&["new-session", "-d", "-x", "80", "-y", "24", &shell])?;
        let mut caller = Caller::with_library(&library)?;
        caller.ask(&format!("pace 20 100000000 1 {}", Caller::LAUNCH))?;
        terminal.await_screen(&["caller"], "~")?;
        caller.tell(&format!("pace 600000 1000000 50 {}", Caller::LAUNCH))?;
        terminal.await_screen(&["caller", "~", "running"], "stuck").map(drop)
    })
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
