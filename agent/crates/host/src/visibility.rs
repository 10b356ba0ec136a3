//! Reads what decides how a process numbers its GPUs: its environment, and the nodes in its /dev.

use std::io::Read as _;
use std::os::unix::fs::{FileTypeExt as _, MetadataExt as _};
use std::path::Path;
use std::time::Duration;

use agent_common::ioctl::{LAST_GPU_MINOR, NVIDIA_MAJOR};
use procfs::process::Process;
use warpwatch_model::process::GpuVisibility;

use crate::abandonable::{self, ReadBlocked};
use crate::root::RootDir;

/// The engine waits only 150 ms for the labels of the processes that are queued behind this one.
const SLEEP_LIMIT: Duration = Duration::from_millis(20);
/// An environment, a /dev or a `CUDA_VISIBLE_DEVICES` beyond these limits counts as unknown.
const MAX_ENVIRONMENT_BYTES: usize = 256 * 1024;
const MAX_DEVICE_NODES: usize = 4096;
const MAX_LIST_BYTES: usize = 1024;

/// Gives `None` if the process has gone, may not be read, or is beyond the limits. A healthy job
/// often holds its mmap lock for a while as it starts, so a read that is late goes to `take_late`.
pub fn read_visibility(
    pid: u32,
    take_late: impl FnOnce(Option<GpuVisibility>) + Send + 'static,
) -> Result<Option<GpuVisibility>, ReadBlocked> {
    abandonable::run_keeping_late_result(
        pid.cast_signed(),
        SLEEP_LIMIT,
        move || read_blocking(pid),
        take_late,
    )
}

fn read_blocking(pid: u32) -> Option<GpuVisibility> {
    let mut environment = Vec::new();
    let file = Process::new(pid.try_into().ok()?).ok()?.open_relative("environ").ok()?;
    let size = file.take(MAX_ENVIRONMENT_BYTES as u64).read_to_end(&mut environment).ok()?;
    let variable = |name: &[u8]| {
        environment.split(|byte| *byte == 0).find_map(|entry| entry.strip_prefix(name))
    };
    let list = variable(b"CUDA_VISIBLE_DEVICES=");
    if size >= MAX_ENVIRONMENT_BYTES || list.is_some_and(|list| list.len() > MAX_LIST_BYTES) {
        return None;
    }
    Some(GpuVisibility {
        visible_devices: list.map(|list| String::from_utf8_lossy(list).into_owned()),
        pci_order: variable(b"CUDA_DEVICE_ORDER=") == Some(b"PCI_BUS_ID"),
        minors: gpu_minors(pid),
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
