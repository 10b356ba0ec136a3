//! `cargo xtask package`: a .deb and a tarball in target/dist.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use xshell::{Shell, cmd};

use crate::build;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

const FILES: [(&str, &str); 8] = [
    ("deploy/systemd/warpwatch.service", "usr/lib/systemd/system"),
    ("deploy/config.toml", "etc/warpwatch"),
    ("deploy/nccl.toml", "usr/share/doc/warpwatch"),
    ("deploy/prometheus/rules.yml", "usr/share/doc/warpwatch"),
    ("deploy/grafana/dashboard.json", "usr/share/doc/warpwatch"),
    ("deploy/slurm/epilog.sh", "usr/share/doc/warpwatch"),
    ("LICENSE-APACHE", "usr/share/doc/warpwatch"),
    ("LICENSE-MIT", "usr/share/doc/warpwatch"),
];
const GENERATED: [(&str, &str); 4] = [
    ("man", "usr/share/man/man1/warpwatch.1"),
    ("bash", "usr/share/bash-completion/completions/warpwatch"),
    ("zsh", "usr/share/zsh/vendor-completions/_warpwatch"),
    ("fish", "usr/share/fish/vendor_completions.d/warpwatch.fish"),
];

pub fn dist(sh: &Shell) -> Result<PathBuf> {
    Ok(sh.create_dir(build::target_dir(sh).join("dist"))?)
}

pub fn run(sh: &Shell) -> Result<()> {
    for file in make(sh, &build::release_agent(sh)?, VERSION, &dist(sh)?)? {
        println!("{}", file.display());
    }
    Ok(())
}

/// Returns the .deb and the tarball.
pub fn make(sh: &Shell, agent: &Path, version: &str, folder: &Path) -> Result<[PathBuf; 2]> {
    let scratch = sh.create_temp_dir()?;
    let root = scratch.path();
    let program = sh.create_dir(root.join("usr/bin"))?.join("warpwatch");
    cmd!(sh, "strip -o {program} {agent}").quiet().run()?;
    for (file, destination) in FILES {
        sh.copy_file(file, sh.create_dir(root.join(destination))?)?;
    }
    for (product, destination) in GENERATED {
        sh.write_file(
            root.join(destination),
            cmd!(sh, "{agent} generate {product}").read()? + "\n",
        )?;
    }
    cmd!(sh, "gzip -9n {root}/usr/share/man/man1/warpwatch.1").quiet().run()?;
    cmd!(sh, "chmod -R u=rwX,go=rX {root}").quiet().run()?;

    let tarball = folder.join(format!("warpwatch-{version}-{}.tar.gz", std::env::consts::ARCH));
    cmd!(
        sh,
        "tar --create --gzip --owner=0 --group=0 --sort=name --file {tarball} -C {root} etc usr"
    )
    .quiet()
    .run()?;

    let architecture = cmd!(sh, "dpkg --print-architecture").read()?;
    for file in sh.read_dir("deploy/debian")? {
        let text = sh
            .read_file(&file)?
            .replace("@VERSION@", version)
            .replace("@ARCHITECTURE@", &architecture);
        let destination = root.join("DEBIAN").join(file.file_name().unwrap_or_default());
        sh.write_file(&destination, text.replace("@GLIBC@", &newest_glibc(sh, agent)?))?;
        std::fs::set_permissions(
            destination,
            Permissions::from_mode(if text.starts_with("#!") { 0o755 } else { 0o644 }),
        )?;
    }
    std::fs::set_permissions(root.join("DEBIAN"), Permissions::from_mode(0o755))?;
    let deb = folder.join(format!("warpwatch_{version}_{architecture}.deb"));
    cmd!(sh, "dpkg-deb --root-owner-group -Zgzip --build {root} {deb}")
        .quiet()
        .ignore_stdout()
        .run()?;
    Ok([deb, tarball])
}

/// The newest version of glibc's symbols that the program uses.
fn newest_glibc(sh: &Shell, program: &Path) -> Result<String> {
    let versions = cmd!(sh, "readelf --version-info {program}").quiet().read()?;
    let minors = versions
        .split("GLIBC_2.")
        .skip(1)
        .filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok());
    Ok(format!("2.{}", minors.max().context("it does not use glibc")?))
}
