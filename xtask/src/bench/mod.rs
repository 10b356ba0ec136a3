//! `cargo xtask bench`: what warpwatch costs, on NVIDIA's real libcuda, in one run.
//! docs/performance.md has the method and the figures.

mod agent_cost;
mod ladder;
mod scale;
mod system_calls;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use sim::{Agent, Gpus};
use xshell::Shell;

use crate::{build, system, tools};

const MIB: f64 = 1024.0 * 1024.0;

#[derive(clap::Args)]
pub struct Options {
    /// Rounds of calls on each rung; the best counts
    #[arg(long, default_value_t = 40)]
    rounds: u32,
    /// Run only this part
    #[arg(long, value_parser = ["launches", "agent", "scale", "system-calls"])]
    only: Option<String>,
    /// The agent and the two drivers, once this task has become root
    #[arg(long, hide = true, num_args = 3)]
    files: Vec<PathBuf>,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let [agent, libcuda, older_libcuda] = options.files.as_slice() else {
        system::install(sh, &["bpftrace"])?;
        let (libcuda, agent) = (tools::libcuda(sh, tools::LIBCUDA_595)?, build::release_agent(sh)?);
        let older = tools::libcuda(sh, tools::LIBCUDA_575)?;
        return system::rerun_as_root(
            sh,
            system::ISOLATED,
            &["--files".as_ref(), agent.as_ref(), libcuda.as_ref(), older.as_ref()],
        );
    };
    let bench = Bench { agent, libcuda, older_libcuda, folder: tempfile::tempdir()? };
    sim::allow_many_files();
    let kernel = rustix::system::uname();
    println!(
        "libcuda {}, with no GPU in use; Linux {}",
        tools::LIBCUDA_595,
        kernel.release().to_string_lossy()
    );

    let parts: [(_, &dyn Fn() -> Result<Vec<Figure>>); 4] = [
        ("launches", &|| ladder::run(&bench, options.rounds)),
        ("agent", &|| agent_cost::run(&bench)),
        ("scale", &|| scale::run(&bench)),
        ("system-calls", &|| system_calls::run(&bench, options.rounds)),
    ];
    let mut figures = Vec::new();
    for (name, part) in parts {
        if options.only.as_ref().is_none_or(|only| only == name) {
            figures.extend(part()?);
        }
    }
    println!("\n{:<56} {:>9} {:>9}", "", "measured", "at most");
    for Figure { name, value, limit } in &figures {
        let verdict = limit.map(|limit| {
            format!("{limit:>9.2} {}", if *value <= limit { "met" } else { "MISSED" })
        });
        println!("{name:<56} {value:>9.2} {}", verdict.unwrap_or_default());
    }
    ensure!(
        figures.iter().all(|figure| figure.limit.is_none_or(|limit| figure.value <= limit)),
        "a target was missed"
    );
    Ok(())
}

struct Figure {
    name: String,
    value: f64,
    limit: Option<f64>,
}

impl Figure {
    fn new(name: impl Into<String>, value: f64, limit: impl Into<Option<f64>>) -> Self {
        Self { name: name.into(), value, limit: limit.into() }
    }
}

struct Bench<'a> {
    agent: &'a Path,
    libcuda: &'a Path,
    older_libcuda: &'a Path,
    folder: tempfile::TempDir,
}

impl Bench<'_> {
    /// Probes belong to a file, so each tracer gets a copy of its own.
    fn copy(&self, library: &Path, folder: &str) -> Result<PathBuf> {
        let folder = self.folder.path().join(folder);
        std::fs::create_dir_all(&folder)?;
        std::fs::copy(library, folder.join("libcuda.so.1"))?;
        Ok(folder.join("libcuda.so.1"))
    }

    fn copy_of_libcuda(&self, folder: &str) -> Result<PathBuf> {
        self.copy(self.libcuda, folder)
    }

    /// An agent that polls eight simulated GPUs, and takes the folder `host` for the host's root.
    fn start_agent(&self, name: &str, libraries: &[&Path], options: &[&str]) -> Result<Agent> {
        let state: String = (0..8)
            .map(|index| format!("gpu uuid={} {}\n", sim::uuid(index), Gpus::EVERY_FIGURE))
            .collect();
        let gpus = Gpus::new(self.folder.path().join("gpus"), &state)?;
        // A pipe with a writer is silent until it has news, as /dev/kmsg is.
        let log = self.folder.path().join("kernel.log");
        let _ = rustix::fs::mkfifoat(rustix::fs::CWD, &log, rustix::fs::Mode::RWXU);
        let writer = std::fs::File::options().read(true).write(true).open(log)?;
        let host = self.folder.path().join("host");
        std::fs::create_dir_all(&host)?;
        let mut command = Agent::command(self.agent, self.folder.path());
        command.args(options).arg("--host-root").arg(host).arg("--nvml").arg(sim::nvml());
        for library in libraries {
            command.arg("--libcuda").arg(library);
        }
        command.stdin(writer).env(Gpus::VARIABLE, gpus.folder()).env_remove("LD_LIBRARY_PATH");
        Agent::start(&mut command, self.folder.path().join(format!("{name}.log")))
    }
}
