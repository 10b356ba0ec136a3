//! `cargo xtask`: everything that plain cargo cannot do, with the tools it needs set up.

mod apt;
mod architecture;
mod bench;
mod build;
mod c_toolchain;
mod demo;
mod dependencies;
mod deploy;
mod ebpf;
mod fuzz;
mod gpu_check;
mod guest;
mod image;
mod install_check;
mod manual;
mod notices;
mod older_pytorch;
mod package;
mod rust_version;
mod soak;
mod system;
mod test;
mod tools;
mod version;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the real agent against a simulated driver, simulated GPUs and simulated jobs
    Demo(demo::Options),
    /// Run the lints and the tests
    Test(test::Options),
    /// Run the commands in the manual's guides against the demo, and compare their output
    Guides(manual::guides::Options),
    /// Measure what the probes cost on NVIDIA's real libcuda, beside bpftrace
    Bench(bench::Options),
    /// Put the agent through storms of processes, kills, restarts and bad clients
    Soak(soak::Options),
    /// Fuzz what reads a tenant's bytes
    Fuzz(fuzz::Options),
    /// Check the dependencies against RustSec's advisories, which are fetched from GitHub
    Audit,
    /// Rebuild the probe objects in agent/bpf
    BuildEbpf,
    /// Make a self-contained folder that checks the agent on a GPU host
    GpuCheck,
    /// Build a .deb, an RPM and a tarball
    Package(package::Options),
    /// Build the container image, as an OCI archive, and a chart that names it
    Image,
    #[command(hide = true)]
    DeployInNamespaces(deploy::Files),
}

fn run(task: Task) -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize()?);
    match task {
        Task::Demo(options) => demo::run(&sh, &options),
        Task::Test(options) => test::run(&sh, &options),
        Task::Guides(options) => manual::guides::run(&sh, &options),
        Task::Bench(options) => bench::run(&sh, &options),
        Task::Soak(options) => soak::run(&sh, &options),
        Task::Fuzz(options) => fuzz::run(&sh, &options),
        Task::Audit => dependencies::check_advisories(&sh),
        Task::Package(options) => package::run(&sh, &options),
        Task::Image => image::run(&sh),
        Task::DeployInNamespaces(files) => deploy::run_in_namespaces(&sh, &files),
        Task::BuildEbpf => ebpf::rebuild(&sh),
        Task::GpuCheck => gpu_check::make(&sh).map(drop),
    }
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
