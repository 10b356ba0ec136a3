//! `cargo xtask test --deploy`: each way of running the agent, on the real components. The servers
//! run in network and pid namespaces of their own, and the node is a QEMU guest.

mod chart;
mod credentials;
mod dashboard;
mod files;
mod kubernetes;
mod node;

use anyhow::Result;
use xshell::{Shell, cmd};

pub use self::files::Files;
use self::files::Part;
use crate::{build, guest, system, tools};

pub fn run(sh: &Shell, root: &[&str]) -> Result<()> {
    system::install(sh, &["buildah", "ca-certificates", "e2fsprogs", "iproute2", "openssl"])?;
    let kubernetes = tools::kubernetes(sh)?;
    chart::check(sh, &kubernetes.join("helm"))?;
    let files = [
        build::release_agent(sh)?,
        kubernetes,
        tools::prometheus(sh)?,
        guest::unpacked(sh)?.join("qemu"),
        node::set_up(sh)?,
    ];
    // The dashboard needs the host's pids, which are those that NVML gives.
    for (part, namespaces) in [("dashboard", &["unshare"][..]), ("node", system::ISOLATED)] {
        let wrapper = [root, namespaces, &["--net"]].concat();
        let task = system::command_as(sh, &wrapper, std::env::current_exe()?);
        task.args(["deploy-in-namespaces", part]).args(&files).quiet().run()?;
    }
    Ok(())
}

pub fn run_in_namespaces(sh: &Shell, files: &Files) -> Result<()> {
    let is_own_network = cmd!(sh, "ip link show up").quiet().read()?.is_empty();
    anyhow::ensure!(is_own_network, "run this through cargo xtask test --deploy");
    cmd!(sh, "ip link set lo up").quiet().run()?;
    if files.part == Part::Dashboard {
        return dashboard::check(sh, files);
    }
    let folder = sh.create_temp_dir()?;
    let node = node::boot(sh, files, folder.path())?;
    node.await_console("SYSTEMD PASSED")?;
    eprintln!("the package installs, traces, restarts, upgrades and goes under real systemd");
    kubernetes::check(sh, files, folder.path(), &node)
}
