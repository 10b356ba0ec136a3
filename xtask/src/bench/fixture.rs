//! The files and the agents that every part of the benchmark uses.

use std::path::{Path, PathBuf};

use anyhow::Result;
use sim::{Agent, Gpus};

/// The programs under test, and a temporary folder for their copies and logs.
pub struct Bench<'a> {
    pub agent: &'a Path,
    pub libcuda: &'a Path,
    pub older_libcuda: &'a Path,
    pub libnccl: &'a Path,
    /// This is set up only for the parts that need it, since it is a large download.
    pub pytorch: Option<&'a Path>,
    /// The store's example, which is built only for the part that needs it.
    pub fill_history: Option<&'a Path>,
    pub folder: tempfile::TempDir,
}

impl Bench<'_> {
    /// Copies a library as libcuda. Uprobes attach to a file, so each tracer needs a copy of its
    /// own.
    pub fn copy(&self, library: &Path, folder: &str) -> Result<PathBuf> {
        let folder = self.folder.path().join(folder);
        std::fs::create_dir_all(&folder)?;
        std::fs::copy(library, folder.join("libcuda.so.1"))?;
        Ok(folder.join("libcuda.so.1"))
    }

    pub fn copy_of_libcuda(&self, folder: &str) -> Result<PathBuf> {
        self.copy(self.libcuda, folder)
    }

    /// Each agent has its own, so that no part inherits another's jobs.
    pub fn state_dir(&self, agent: &str) -> PathBuf {
        self.folder.path().join(format!("{agent}-state"))
    }

    /// An agent that polls eight simulated GPUs, and takes the folder `host` for the host's root.
    pub fn start_agent(&self, name: &str, libraries: &[&Path], options: &[&str]) -> Result<Agent> {
        let state: String = (0..8)
            .map(|index| format!("gpu uuid={} {}\n", sim::uuid(index), Gpus::EVERY_FIGURE))
            .collect();
        let gpus = Gpus::new(self.folder.path().join("gpus"), &state)?;
        // A read of a pipe that has a writer blocks until there is data, as a read of /dev/kmsg
        // does.
        let log = self.folder.path().join("kernel.log");
        let _ = rustix::fs::mkfifoat(rustix::fs::CWD, &log, rustix::fs::Mode::RWXU);
        let writer = std::fs::File::options().read(true).write(true).open(log)?;
        let host = self.folder.path().join("host");
        std::fs::create_dir_all(&host)?;
        let mut command = Agent::command(self.agent, self.folder.path());
        command.args(options).arg("--host-root").arg(host).arg("--nvml").arg(sim::nvml());
        command.arg("--state-dir").arg(self.state_dir(name));
        for library in libraries {
            command.arg("--libcuda").arg(library);
        }
        command.stdin(writer).env(Gpus::VARIABLE, gpus.folder()).env_remove("LD_LIBRARY_PATH");
        Agent::start(&mut command, self.folder.path().join(format!("{name}.log")))
    }
}
