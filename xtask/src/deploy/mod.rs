//! `cargo xtask test --deploy`: each way of running the agent, on the real components. The servers
//! run in network and pid namespaces of their own, and the node is a QEMU guest.

mod chart;
mod credentials;
mod dashboard;
mod files;
mod kubernetes;
mod node;
mod packages;
mod userland;

use anyhow::Result;
use xshell::{Shell, cmd};

pub use self::files::Files;
use self::files::Part;
pub use self::userland::check_arm64;
use crate::architecture::Architecture;
use crate::{build, guest, image, system, tools, version};

pub fn run(sh: &Shell, root: &[&str]) -> Result<()> {
    system::install(sh, &["buildah", "ca-certificates", "e2fsprogs", "iproute2", "openssl"])?;
    let kubernetes = tools::kubernetes(sh)?;
    chart::check(sh, &kubernetes.join("helm"))?;
    let (agent, built) = (build::release_agent(sh)?, sh.create_temp_dir()?);
    // The chart in the repository names this tag.
    let archive = image::make(sh, &agent, version::RELEASE, built.path())?;
    packages::check_image(sh, &archive, &kubernetes.join("helm"))?;
    let tarball = packages::make(sh, &agent, &built.path().join("packages"))?;
    userland::check(sh, Architecture::NATIVE, &tarball)?;
    let files = [
        agent,
        kubernetes,
        tools::prometheus(sh)?,
        guest::unpacked(sh)?.join("qemu"),
        node::set_up(sh)?,
        built.path().to_owned(),
    ];
    // The dashboard needs the host's pids, which are those that NVML gives. The cgroups that its
    // demo mounts must stay out of the host's sight.
    for (part, namespaces) in [
        ("dashboard", crate::demo::OWN_MOUNTS),
        ("packages", system::ISOLATED),
        ("node", system::ISOLATED),
    ] {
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
    if files.part == Part::Packages {
        for name in node::PACKAGE_TESTS {
            node.await_console(&format!("PASSED {name}"))?;
            eprintln!("xtask/node/{name}.sh passed under real systemd");
        }
        return Ok(());
    }
    kubernetes::check(sh, files, folder.path(), &node)
}
