//! Reads a process's environment and the nodes in its /dev, which say how it numbers its GPUs,
//! which rank it is, and what its batch job was given.

use std::io::Read as _;
use std::os::unix::fs::{FileTypeExt as _, MetadataExt as _};
use std::path::Path;
use std::time::Duration;

use agent_common::ioctl::{LAST_GPU_MINOR, NVIDIA_MAJOR};
use procfs::process::Process;
use warpwatch_model::process::GpuVisibility;
use warpwatch_model::ranks::LauncherVariables;

use crate::abandonable::{self, ReadBlocked};
use crate::jobs::variables::BatchVariables;
use crate::launcher::launcher_variables;
use crate::root::RootDir;

/// The engine waits only 150 ms for the labels of the processes that are queued behind this one.
const SLEEP_LIMIT: Duration = Duration::from_millis(20);
/// An environment, a /dev or a `CUDA_VISIBLE_DEVICES` beyond these limits counts as unknown.
const MAX_ENVIRONMENT_BYTES: usize = 256 * 1024;
const MAX_DEVICE_NODES: usize = 4096;
const MAX_LIST_BYTES: usize = 1024;

/// This is empty if the process has gone, may not be read, or is beyond the limits.
#[derive(Default)]
pub struct Environment {
    pub visibility: Option<GpuVisibility>,
    pub launcher: LauncherVariables,
    pub batch: BatchVariables,
}

/// A healthy job often holds its mmap lock for a while as it starts, so a read that is late goes to
/// `take_late`.
pub fn read_environment(
    pid: u32,
    take_late: impl FnOnce(Environment) + Send + 'static,
) -> Result<Environment, ReadBlocked> {
    abandonable::run_keeping_late_result(
        pid.cast_signed(),
        SLEEP_LIMIT,
        move || read_blocking(pid).unwrap_or_default(),
        take_late,
    )
}

fn read_blocking(pid: u32) -> Option<Environment> {
    let mut environment = Vec::new();
    let file = Process::new(pid.try_into().ok()?).ok()?.open_relative("environ").ok()?;
    let size = file.take(MAX_ENVIRONMENT_BYTES as u64).read_to_end(&mut environment).ok()?;
    if size >= MAX_ENVIRONMENT_BYTES {
        return None;
    }
    let variable = |name: &str| {
        let mut entries = environment.split(|byte| *byte == 0);
        entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    };
    let list = variable("CUDA_VISIBLE_DEVICES");
    let visibility = list.is_none_or(|list| list.len() <= MAX_LIST_BYTES).then(|| GpuVisibility {
        visible_devices: list.map(|list| String::from_utf8_lossy(list).into_owned()),
        pci_order: variable("CUDA_DEVICE_ORDER") == Some(b"PCI_BUS_ID"),
        minors: gpu_minors(pid),
    });
    Some(Environment {
        visibility,
        launcher: launcher_variables(variable),
        batch: BatchVariables::read(variable),
    })
}

/// The minor numbers of the GPU nodes in the process's own /dev, if it has any.
fn gpu_minors(pid: u32) -> Option<Vec<u32>> {
    let folder = RootDir::open(Path::new(&format!("/proc/{pid}/root")))?.subroot("/dev")?;
    let nodes: Vec<_> = folder.entries().ok()?.flatten().take(MAX_DEVICE_NODES).collect();
    let gpus =
        nodes.iter().filter(|node| node.file_name().as_encoded_bytes().starts_with(b"nvidia"));
    let devices = gpus
        .filter_map(|node| node.metadata().ok())
        .filter(|node| node.file_type().is_char_device());
    let minors: Vec<_> = devices
        .filter(|node| rustix::fs::major(node.rdev()) == NVIDIA_MAJOR)
        .map(|node| rustix::fs::minor(node.rdev()))
        .filter(|minor| *minor <= LAST_GPU_MINOR)
        .collect();
    (!minors.is_empty() && nodes.len() < MAX_DEVICE_NODES).then_some(minors)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use anyhow::Context as _;

    use super::*;

    #[test]
    fn a_rank_is_read_from_a_process_even_if_its_list_of_gpus_is_too_long() -> anyhow::Result<()> {
        let mut command = Command::new(sim::caller());
        command.env_clear().envs([("RANKS", "1"), ("LOCAL_RANK", "2"), ("RANK", "3")]);
        let child = sim::Caller::spawn(command.env("CUDA_VISIBLE_DEVICES", "0,".repeat(600)))?;
        let found = read_blocking(child.pid()).context("no environment")?;
        assert_eq!((found.launcher.rank, found.visibility.is_some()), (Some(3), false));
        Ok(())
    }
}
