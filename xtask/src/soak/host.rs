//! The simulated host that each trial of the soak runs on.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use sim::{Agent, Caller};

pub const LAUNCHES: &str = "gpu_workload_kernel_launches_total";

/// A folder that stands in for a host with the simulated driver.
pub struct Host<'a> {
    pub program: &'a Path,
    pub folder: tempfile::TempDir,
    pub library: PathBuf,
}

impl<'a> Host<'a> {
    pub fn new(program: &'a Path) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        std::fs::create_dir(folder.path().join("lib64"))?;
        let library = folder.path().join("lib64/libcuda.so.1");
        std::fs::copy(sim::libcuda(), &library)?;
        Ok(Self { program, folder, library })
    }

    pub fn command(&self, options: &[&str]) -> Command {
        let mut command = Agent::command(self.program, self.folder.path());
        command.arg("--host-root").arg(self.folder.path()).args(["--probes", "on"]).args(options);
        command.env_remove("LD_LIBRARY_PATH").env_remove("PATH");
        command
    }

    pub fn agent(&self, name: &str, options: &[&str]) -> Result<Agent> {
        Agent::start(&mut self.command(options), self.folder.path().join(name))
    }

    pub fn caller(&self) -> Result<Caller> {
        Caller::with_library(&self.library)
    }
}
