//! `cargo xtask image`: the container image as an OCI archive, with no registry and no daemon.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use xshell::{Shell, cmd};

use crate::{build, package, system};

/// The agent in the image loads the host's NVML, which needs these libraries beside libc.
const FOR_NVML: [&str; 4] = ["libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"];
const CA_CERTIFICATES: &str = "/etc/ssl/certs/ca-certificates.crt";

pub fn run(sh: &Shell) -> Result<()> {
    let archive = make(sh, &build::release_agent(sh)?, &package::dist(sh)?)?;
    println!("{} holds localhost/warpwatch:{}", archive.display(), package::VERSION);
    Ok(())
}

pub fn make(sh: &Shell, agent: &Path, folder: &Path) -> Result<PathBuf> {
    system::install(sh, &["buildah", "ca-certificates"])?;
    let context = sh.create_temp_dir()?;
    let root = context.path().join("root");
    let program = sh.create_dir(root.join("usr/bin"))?.join("warpwatch");
    cmd!(sh, "strip -o {program} {agent}").quiet().run()?;
    let libraries = add_libraries(sh, agent, &root)?;
    for file in FOR_NVML.map(|name| libraries.join(name)).iter().chain([&CA_CERTIFICATES.into()]) {
        add(sh, file, &root)?;
    }
    sh.copy_file("deploy/Containerfile", context.path())?;
    let archive = folder.join(format!("warpwatch-{}.oci.tar", package::VERSION));
    build(sh, context.path(), &format!("localhost/warpwatch:{}", package::VERSION), &archive)?;
    Ok(archive)
}

fn add(sh: &Shell, file: &Path, root: &Path) -> Result<()> {
    let folder = file.strip_prefix("/")?.parent().context("no folder")?;
    Ok(sh.copy_file(file, sh.create_dir(root.join(folder))?)?)
}

/// Copies what a program needs to the same paths under `root`, and returns libc's folder.
pub fn add_libraries(sh: &Shell, program: &Path, root: &Path) -> Result<PathBuf> {
    let needed = cmd!(sh, "ldd {program}").quiet().env_remove("LD_LIBRARY_PATH").read()?;
    let files: Vec<_> =
        needed.split_whitespace().filter(|word| word.starts_with('/')).map(Path::new).collect();
    files.iter().try_for_each(|file| add(sh, file, root))?;
    let libc = files.iter().find(|file| file.ends_with("libc.so.6"));
    Ok(libc.and_then(|libc| libc.parent()).context("it does not use glibc")?.to_owned())
}

/// Builds the Containerfile in `context`, in a store that is thrown away.
pub fn build(sh: &Shell, context: &Path, name: &str, archive: &Path) -> Result<()> {
    let scratch = sh.create_temp_dir()?;
    let (store, root) = (scratch.path(), system::as_root()?);
    let buildah = || {
        let command = system::command_as(sh, root, "buildah").quiet().ignore_stdout();
        command
            .args(["--storage-driver", "vfs", "--root"])
            .arg(store.join("root"))
            .arg("--runroot")
            .arg(store.join("run"))
    };
    buildah()
        .args(["build", "--quiet", "--isolation", "chroot", "--pull-never", "--tag", name])
        .arg(context)
        .run()?;
    sh.remove_path(archive)?;
    buildah()
        .args(["push", "--quiet", name, &format!("oci-archive:{}:{name}", archive.display())])
        .run()?;
    Ok(buildah().args(["rmi", "--all"]).run()?)
}
