//! `cargo xtask test`: every check. One that cannot run says why; in CI that is a failure.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use sim::Outside;
use xshell::{Shell, cmd};

use crate::{build, ebpf, gpu_check, guest, install_check, system, tools};

#[derive(clap::Args)]
pub struct Options {
    /// Run only the Rust tests whose names contain one of these words
    filter: Vec<String>,
    /// Also run the privileged tests on older kernels, in QEMU
    #[arg(long)]
    guests: bool,
    /// Also test the package under systemd and the chart on Kubernetes, in QEMU
    #[arg(long)]
    deploy: bool,
    /// Also test the Python package with the real PyTorch, which is a large download
    #[arg(long)]
    pytorch: bool,
}

/// The checks that could not run, each with its reason.
#[derive(Default)]
struct Skipped(Vec<String>);

impl Skipped {
    fn unless<T>(&mut self, checks: &str, needed: Result<T>) -> Result<Option<T>> {
        match needed {
            Ok(value) => Ok(Some(value)),
            Err(error) if std::env::var_os("CI").is_some() => {
                Err(error.context(format!("CI may not skip {checks}")))
            }
            Err(error) => {
                self.0.push(format!("{checks}: {error:#}"));
                Ok(None)
            }
        }
    }
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let mut skipped = Skipped::default();
    system::install(sh, system::BUILD_PACKAGES)?;
    // For libFuzzer, and for a test that has a real compiler mangle kernel names.
    system::install(sh, &["g++"])?;
    // A TLS client and a maker of certificates that we did not write.
    system::install(sh, &["curl", "openssl"])?;
    // A real terminal, for top.
    system::install(sh, &["tmux"])?;
    if options.filter.is_empty() {
        lint(sh, &mut skipped)?;
    }
    let root = skipped.unless("the tests that attach probes", system::as_root())?;
    rust_tests(sh, root, options, &mut skipped)?;
    if options.filter.is_empty()
        && let Some(root) = root
    {
        crate::soak::run_short(sh, root, &build::portable_agent(sh)?)?;
        gpu_check::check_without_a_gpu(sh, root)?;
        crate::demo::check(sh, root)?;
    }
    if let Some(root) = root.filter(|_| options.deploy) {
        crate::deploy::run(sh, root)?;
    }
    // Last, since it replaces the agent that the tests have built.
    if let Some(root) = root.filter(|_| options.filter.is_empty()) {
        install_check::run(sh, root)?;
    }
    for line in &skipped.0 {
        eprintln!("SKIPPED {line}");
    }
    Ok(())
}

fn lint(sh: &Shell, skipped: &mut Skipped) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(
        sh,
        "cargo clippy --locked --workspace --exclude agent-ebpf --all-targets -- --deny warnings"
    )
    .run()?;
    if let Some(toolchain) =
        skipped.unless("linting and rebuilding the probes", ebpf::Toolchain::set_up(sh))?
    {
        toolchain.lint(sh)?;
        toolchain.check_committed(sh)?;
    }
    if let Some(linters) = skipped.unless("the Python lints", tools::python_linters(sh))? {
        cmd!(sh, "{linters}/ruff format --check").run()?;
        cmd!(sh, "{linters}/ruff check").run()?;
        cmd!(sh, "{linters}/mypy --strict --ignore-missing-imports --allow-untyped-decorators {PYTHON_SOURCE...}").run()?;
    }
    Ok(())
}

const PYTHON_SOURCE: [&str; 3] = ["python/warpwatch", "sim/replay.py", "xtask/gpu-check"];
/// Names the folder with two traces from Meta's HolisticTraceAnalysis.
const TRACES_VARIABLE: &str = "TORCH_TRACES";

fn nvidia_files(sh: &Shell) -> Result<Vec<(Outside, PathBuf)>> {
    ensure!(cfg!(target_arch = "x86_64"), "they are fetched for x86-64 only");
    let (python, files) = tools::nvidia_python(sh)?;
    Ok(vec![
        (Outside::Python, python),
        (Outside::Headers, files.join("cu13/include")),
        (Outside::Nvrtc, files.join("cu13/lib/libnvrtc.so.13")),
        (Outside::NvJitLink, files.join("cu13/lib/libnvJitLink.so.13")),
        (Outside::Nccl, files.join("nccl/lib/libnccl.so.2")),
        (Outside::Libcuda595, tools::libcuda(sh, tools::LIBCUDA_595)?),
        (Outside::Libcuda575, tools::libcuda(sh, tools::LIBCUDA_575)?),
        (Outside::Nvml, tools::nvml(sh)?),
    ])
}

fn rust_tests(
    sh: &Shell,
    root: Option<&[&str]>,
    options: &Options,
    skipped: &mut Skipped,
) -> Result<()> {
    let mut test = cmd!(sh, "cargo test --locked --no-fail-fast");
    let mut harness = options.filter.clone();
    let Some(root) = root else {
        // cargo lists each test that it leaves out, with what the test needs.
        return Ok(test.arg("--").args(harness).run()?);
    };
    if !root.is_empty() {
        test = test.arg("--config").arg(format!("target.'cfg(all())'.runner = {root:?}"));
    }
    let prometheus = tools::prometheus(sh).map(|folder| vec![(Outside::Prometheus, folder)]);
    let guest = guest::set_up(sh).map(|folder| vec![(Outside::Guest, folder)]);
    let mut needs = vec![
        ("nvidia", nvidia_files(sh)),
        ("prometheus", prometheus),
        ("guest", guest),
        ("rotel", tools::rotel(sh).map(|file| vec![(Outside::Rotel, file)])),
        ("perfetto", tools::perfetto(sh).map(|folder| vec![(Outside::Perfetto, folder)])),
        ("chromium", tools::playwright(sh).map(|folder| vec![(Outside::Playwright, folder)])),
        (
            "python::",
            tools::python_package(sh).map(|folder| vec![(Outside::PythonPackage, folder)]),
        ),
    ];
    if let Some(folder) = sh.var_os(TRACES_VARIABLE) {
        needs.push(("real_traces", Ok(vec![(Outside::TorchTraces, folder.into())])));
    } else {
        skipped.0.push(format!("the tests on real PyTorch traces: {TRACES_VARIABLE} is not set"));
        harness.extend(["--skip", "real_traces"].map(str::to_owned));
    }
    if options.pytorch {
        needs.push((
            "real_pytorch",
            tools::pytorch(sh).map(|python| vec![(Outside::PyTorch, python)]),
        ));
    } else {
        harness.extend(["--skip", "real_pytorch"].map(str::to_owned));
    }
    if options.guests {
        let agent = (Outside::ReleaseAgent, build::portable_agent(sh)?);
        needs.push((
            "guests::",
            guest::other_kernels(sh).map(|folder| vec![(Outside::Kernels, folder), agent]),
        ));
    } else {
        harness.extend(["--skip", "guests::"].map(str::to_owned));
    }
    for (module, files) in needs {
        match skipped.unless(&format!("the {module} tests"), files)? {
            Some(files) => {
                test = test.envs(files.into_iter().map(|(file, path)| (file.variable(), path)))
            }
            None => harness.extend(["--skip".to_owned(), module.to_owned()]),
        }
    }
    Ok(test.args(["--", "--include-ignored"]).args(harness).run()?)
}
