//! The pages with the real agent's own figures, of simulated jobs.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;
use sim::{Caller, Cgroups, Gpus, NCCL_FOLDER_VARIABLE, Process};

use super::script;
use crate::budget::{BUDGET, keep_busy};
use crate::rig::{
    FAST, Rig, SHOWN_KERNEL, SHOWN_NAME, WARPWATCH, having, isolated, misbehave, run, run_json,
};

const RANKS: u8 = 4;

fn gpus(rig: &Rig) -> Result<Gpus> {
    let gpu = |index| {
        let uuid = sim::uuid(index);
        format!("gpu uuid={uuid} bus={index} live=1 utilization=0 used=0 total=85899345920\n")
    };
    rig.gpus(&(0..RANKS).map(gpu).collect::<String>())
}

#[test]
#[ignore = "needs root, Chromium"]
fn both_pages_show_real_figures_fetch_nothing_else_and_keep_names_as_text() -> Result<()> {
    isolated(|rig| {
        let _gpus = gpus(rig)?;
        let (agent, mut hostile) = rig.traced_caller(FAST)?;
        misbehave(&mut hostile)?;
        let _training = rig.job("training", 0)?;
        let names = [("SHOWN_NAME", SHOWN_NAME), ("SHOWN_KERNEL", SHOWN_KERNEL)];
        let pid = hostile.pid().to_string();

        let mut profile =
            rig.profile("hostile", &["--pid", &pid, "--correlation-id", "\"><img src=x>"])?;
        misbehave(&mut hostile)?;
        profile.stop()?;
        let text = profile.file("txt")?;
        assert!(text.contains(SHOWN_KERNEL) && !text.contains('\x1b'));
        let report = format!("file://{}.analysis.html", profile.stem.display());
        run(script("report", &report).envs(names))?;

        let mut node = script("real-agent", &format!("http://{}/", agent.address));
        node.envs(names).env("HOSTILE_PID", pid).env("AGENT_PID", agent.process.pid().to_string());
        run(node.env("WARPWATCH", WARPWATCH).env("RUNTIME_DIR", rig.path("run"))).map(drop)
    })
}

#[test]
#[ignore = "needs root, Python, Chromium, a machine that is not emulated"]
fn with_a_password_the_page_shows_the_stalled_rank_and_the_incident() -> Result<()> {
    isolated(|rig| {
        let gpus = gpus(rig)?;
        let driver = rig.libcuda("libcuda.so.1")?;
        let nccl = rig.install(&sim::libnccl(), "libnccl.so.2")?;
        let users = format!("basic_auth_users:\n  reader: {}\n", bcrypt::hash("secret", 4)?);
        let address = sim::free_address()?;
        let mut command = rig.command(FAST);
        command.arg("--libcuda").arg(driver).arg("--libnccl").arg(&nccl);
        command.arg(format!("--listen={address}"));
        command.arg("--web-config").arg(rig.write("web.yml", &users)?);
        let _agent = Process::spawn(&mut command)?;
        // The probes have to see the ranks make their communicator.
        sim::eventually(|| {
            let health = run_json(&mut rig.client(&["status", "--json"]))?;
            let up = json!({ "source": "probes", "up": true });
            ensure!(having(&health["sources"], up).len() == 1, "{health:#}");
            Ok(())
        })?;

        // The diagnosis takes processes for ranks only inside a job, a pod or a container.
        let _cgroups = Cgroups::of_our_own(rig.path("cgroups"))?;
        let job = rig.path("cgroups/slurm/uid_1000/job_77");
        std::fs::create_dir_all(&job)?;
        let start_rank = |rank: u8| {
            let mut python = Command::new("sh");
            python.args(["-c", r#"echo $$ > "$0"/cgroup.procs && exec python3 "$@""#]).arg(&job);
            python.arg(sim::training_script()).arg(&nccl).arg("--stall-rank=2");
            python.env("RANK", rank.to_string()).env("LOCAL_RANK", rank.to_string());
            python.env("WORLD_SIZE", RANKS.to_string()).env(NCCL_FOLDER_VARIABLE, rig.path(""));
            Process::spawn(python.env(Gpus::VARIABLE, gpus.folder()))
        };
        let _ranks = (0..RANKS).map(start_rank).collect::<Result<Vec<_>>>()?;
        run(&mut script("stalled-rank", &format!("http://reader:secret@{address}/"))).map(drop)
    })
}

#[test]
#[ignore = "needs root, Chromium"]
fn the_live_page_marks_the_rates_of_a_sampled_process_and_of_no_other() -> Result<()> {
    isolated(|rig| {
        let library = rig.small_host_libcuda()?;
        let agent = rig.agent(BUDGET)?;
        let mut exact = Caller::with_library(&library)?;
        exact.rename("exact-job")?;
        // It makes 10 launches a second, for ten minutes.
        exact.tell(&format!("pace 6000 100000000 1 {}", Caller::LAUNCH))?;
        let mut sampled = Caller::with_library(&library)?;
        sampled.rename("sampled-job")?;
        keep_busy(&mut sampled, 600, Caller::LAUNCH)?;
        run(&mut script("estimates", &format!("http://{}/", agent.address))).map(drop)
    })
}
