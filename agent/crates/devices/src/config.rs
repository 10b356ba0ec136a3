//! Where the readers of devices look, and how often.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone)]
pub struct DeviceConfig {
    /// Where the host's file system is mounted. It is `/` outside a container.
    pub host_root: PathBuf,
    /// The time between two full polls of the devices.
    pub interval: Duration,
    /// The NVML library that `--nvml` names.
    pub nvml: Option<PathBuf>,
    /// The tool that `--rbln-smi` names.
    pub rbln_smi: Option<PathBuf>,
    /// The file that `--kernel-log` names.
    pub kernel_log: Option<PathBuf>,
}
