//! The folder that the simulated NVML reads its GPUs from.

use std::path::{Path, PathBuf};

use anyhow::Result;

pub struct Gpus(PathBuf);

impl Gpus {
    /// The simulated NVML and libcuda find the folder through this variable.
    pub const VARIABLE: &str = "SIM_GPU_DIR";

    pub fn new(folder: PathBuf, state: &str) -> Result<Self> {
        std::fs::create_dir_all(&folder)?;
        let gpus = Self(folder);
        gpus.set(state)?;
        Ok(gpus)
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// Replaces the state in one step, so that no call sees half of it.
    pub fn set(&self, state: &str) -> Result<()> {
        let lines: String = state.lines().map(|line| format!("{}\n", line.trim())).collect();
        std::fs::write(self.0.join("state.new"), lines)?;
        Ok(std::fs::rename(self.0.join("state.new"), self.0.join("state"))?)
    }

    pub fn start_counting_calls(&self) -> Result<()> {
        Ok(std::fs::write(self.0.join("calls"), "")?)
    }

    pub fn calls_to(&self, function: &str) -> Result<usize> {
        Ok(std::fs::read_to_string(self.0.join("calls"))?
            .lines()
            .filter(|line| *line == function)
            .count())
    }
}
