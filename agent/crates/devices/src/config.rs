//! Where the readers of devices look, and how often.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone)]
pub struct DeviceConfig {
    pub host_root: PathBuf,
    pub interval: Duration,
    /// The NVML library that `--nvml` names.
    pub nvml: Option<PathBuf>,
    /// The tool that `--rbln-smi` names.
    pub rbln_smi: Option<PathBuf>,
    /// The file that `--kernel-log` names.
    pub kernel_log: Option<PathBuf>,
}
