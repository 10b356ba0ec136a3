//! Older builds of PyTorch, whose symbols and strings differ from today's.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::tools;

/// This wheel has the `std::string` from before C++11.
const WHEEL: &str = "torch==2.4.1";
const DEPENDENCIES: [&str; 7] =
    ["filelock", "fsspec", "jinja2", "networkx", "setuptools", "sympy", "typing-extensions"];
/// NVIDIA's libraries that the wheel links to, each with the start of its functions' names.
const NVIDIA_LIBRARIES: [(&str, &str); 11] = [
    ("libcublasLt.so.12", "cublasLt"),
    ("libcublas.so.12", "cublas"),
    ("libcudart.so.12", "cuda"),
    ("libcudnn.so.9", "cudnn"),
    ("libcufft.so.11", "cufft"),
    ("libcupti.so.12", "cupti"),
    ("libcurand.so.10", "curand"),
    ("libcusolver.so.11", "cusolver"),
    ("libcusparse.so.12", "cusparse"),
    ("libnccl.so.2", "nccl"),
    ("libnvToolsExt.so.1", "nvtx"),
];
/// Every stub returns `cudaErrorNoDevice`.
const NO_DEVICE: u32 = 100;

/// A Python with conda-forge's 1.13, which has `c10::optional` and begins ranges in another function.
pub fn from_conda_forge(sh: &Shell) -> Result<PathBuf> {
    let packages = ["pytorch=1.13.1=cpu_*"];
    Ok(tools::conda_environment(sh, "pytorch-1.13", &packages, &[])?.join("bin/python"))
}

/// A Python with an older wheel from PyPI. Stubs stand in for NVIDIA's wheels, which take gigabytes.
pub fn from_pypi(sh: &Shell) -> Result<PathBuf> {
    ensure!(cfg!(target_arch = "x86_64"), "it is fetched for x86-64 only");
    let python = tools::python_3_12(sh)?;
    let folder = tools::cached(sh, "pytorch-wheel", WHEEL, |folder| {
        cmd!(sh, "{python} -m venv {folder}").run()?;
        cmd!(sh, "{folder}/bin/pip install --quiet {DEPENDENCIES...}").run()?;
        cmd!(sh, "{folder}/bin/pip install --quiet --no-cache-dir --no-deps {WHEEL}").run()?;
        add_stubs(sh, &folder.join("lib/python3.12/site-packages/torch/lib"))
    })?;
    Ok(folder.join("bin/python"))
}

fn add_stubs(sh: &Shell, folder: &Path) -> Result<()> {
    let mut libraries = sh.read_dir(folder)?;
    libraries.retain(|path| path.extension().is_some_and(|extension| extension == "so"));
    let imports = cmd!(sh, "nm --dynamic --undefined-only {libraries...}").quiet().read()?;
    // The functions that each library has to have, by their version.
    let mut wanted = BTreeMap::<&str, BTreeMap<&str, BTreeSet<&str>>>::new();
    for import in imports.lines().filter_map(|line| line.trim().strip_prefix("U ")) {
        let (name, version) = import.split_once('@').unwrap_or((import, ""));
        let has_it = |(_, start): &&(&str, &str)| name.trim_start_matches('_').starts_with(start);
        if let Some((library, _)) = NVIDIA_LIBRARIES.iter().find(has_it) {
            wanted.entry(library).or_default().entry(version).or_default().insert(name);
        }
    }
    let _inside = sh.push_dir(folder);
    for (library, _) in NVIDIA_LIBRARIES {
        let (mut source, mut script) = (String::new(), "STUB {};\n".to_owned());
        for (version, names) in wanted.remove(library).unwrap_or_default() {
            let names = Vec::from_iter(names);
            source.extend(
                names.iter().map(|name| format!("int {name}() {{ return {NO_DEVICE}; }}\n")),
            );
            if !version.is_empty() {
                script += &format!("{version} {{ {}; }};\n", names.join("; "));
            }
        }
        sh.write_file("stub.map", script)?;
        let options = ["-shared", "-fPIC", "-Wl,--version-script=stub.map", "-xc", "-"];
        cmd!(sh, "cc {options...} -Wl,-soname,{library} -o {library}")
            .stdin(source)
            .quiet()
            .run()?;
    }
    Ok(())
}
