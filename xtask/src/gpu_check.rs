//! `cargo xtask gpu-check`: a folder to carry to a GPU host that has PyTorch, but no Rust and no
//! network. Its scripts are in xtask/gpu-check.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use sim::Gpus;
use xshell::{Shell, cmd};

use crate::{build, system};

const SIZE_LIMIT: u64 = 40 << 20;
const SYSTEM_LIBRARIES: [&str; 6] =
    ["libc.", "libm.", "libgcc_s.", "libdl.", "libpthread.", "ld-linux"];

pub fn make(sh: &Shell) -> Result<PathBuf> {
    let agent = build::portable_agent(sh)?;
    let headers = cmd!(sh, "readelf --dynamic {agent}").quiet().read()?;
    for needed in headers.lines().filter(|line| line.contains("(NEEDED)")) {
        ensure!(
            SYSTEM_LIBRARIES.iter().any(|name| needed.contains(name)),
            "the agent needs {needed}"
        );
    }

    let folder = build::target_dir(sh).join("gpu-check");
    sh.remove_path(&folder)?;
    sh.create_dir(&folder)?;
    let mut size = 0;
    for file in
        sh.read_dir("xtask/gpu-check")?.into_iter().filter(|file| file.is_file()).chain([agent])
    {
        size += file.metadata()?.len();
        sh.copy_file(file, &folder)?;
    }
    let package = sh.create_dir(folder.join("python/warpwatch"))?;
    for file in sh.read_dir("python/warpwatch")?.into_iter().filter(|file| file.is_file()) {
        sh.copy_file(file, &package)?;
    }
    ensure!(size < SIZE_LIMIT, "the folder has grown to {size} bytes");
    eprintln!(
        "{} is ready ({:.1} MiB). Copy it to a GPU host, and there, as root and with the Python \
         that has PyTorch, run: python3 gpu-check/check.py",
        folder.display(),
        size as f64 / f64::from(1 << 20)
    );
    Ok(folder)
}

/// On the simulated driver and with no PyTorch, the kernel's rows must pass, the rest must fail
/// without stopping the run, and the raw data must be saved.
pub fn check_without_a_gpu(sh: &Shell, root: &[&str]) -> Result<()> {
    let folder = make(sh)?;
    let scratch = sh.create_temp_dir()?;
    let (library, raw) =
        (scratch.path().join("libcuda.so.1"), sh.create_dir(scratch.path().join("raw"))?);
    sh.copy_file(sim::libcuda(), &library)?;
    sh.write_file(scratch.path().join("kernel.log"), "")?;
    let gpus = Gpus::new(scratch.path().join("gpus"), "gpu uuid=GPU-a")?;
    let python = crate::tools::python_linters(sh)?.join("python");
    let output = system::command_as(sh, root, "env")
        .arg(format!("LD_LIBRARY_PATH={}", scratch.path().display()))
        .args([
            python.as_os_str(),
            "-B".as_ref(),
            folder.join("check.py").as_ref(),
            "--output".as_ref(),
            raw.as_ref(),
        ])
        .env("WARPWATCH_LIBCUDA", &library)
        .env("WARPWATCH_NVML", sim::nvml())
        .env("WARPWATCH_PROBES", "on")
        .env("WARPWATCH_HOST_ROOT", scratch.path())
        .env("WARPWATCH_KERNEL_LOG", scratch.path().join("kernel.log"))
        .env(Gpus::VARIABLE, gpus.folder())
        .ignore_status()
        .output()?;
    let table = String::from_utf8_lossy(&output.stdout);
    let has =
        |verdict, row| table.lines().any(|line| line.starts_with(verdict) && line.contains(row));
    ensure!(
        output.status.code() == Some(1)
            && has("pass", "libcuda calls")
            && has("pass", "pause")
            && has("pass", "resume")
            && has("FAIL", "eager")
            && has("FAIL", "slowdown")
            && raw.join("table.json").exists(),
        "gpu-check went wrong:\n{table}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    eprintln!("gpu-check goes on after failed rows");
    Ok(())
}
