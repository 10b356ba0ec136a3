//! Root and distribution packages.

use std::io::IsTerminal as _;
use std::process::Command;

use anyhow::{Result, bail};
use xshell::{Shell, cmd};

/// What building the agent needs beside Rust.
pub const BUILD_PACKAGES: &[&str] = &["gcc", "make", "pkg-config", "libelf-dev", "zlib1g-dev"];

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The words that run a command as root: none for root itself, else `sudo`.
pub fn as_root() -> Result<&'static [&'static str]> {
    if is_root() {
        return Ok(&[]);
    }
    let check: &[&str] = if std::io::stdin().is_terminal() { &["true"] } else { &["-n", "true"] };
    if !Command::new("sudo").args(check).status().is_ok_and(|status| status.success()) {
        bail!("this needs root, and sudo is missing or refused");
    }
    Ok(&["sudo", "--preserve-env"])
}

/// Runs this same task again as root, with the agent that was built as the user.
pub fn rerun_as_root(agent: &std::path::Path) -> Result<()> {
    use std::os::unix::process::CommandExt as _;
    as_root()?;
    let error = Command::new("sudo")
        .arg("--preserve-env")
        .arg(std::env::current_exe()?)
        .args(std::env::args_os().skip(1))
        .arg("--agent")
        .arg(agent)
        .env(crate::tools::CACHE_VARIABLE, crate::tools::cache()?)
        .exec();
    Err(error.into())
}

/// Installs the packages that are missing, or names the one command that does.
pub fn install(sh: &Shell, packages: &[&str]) -> Result<()> {
    if !has_program("dpkg-query") {
        eprintln!("note: not Debian or Ubuntu; assuming the like of {}", packages.join(", "));
        return Ok(());
    }
    let format = "${db:Status-Status}";
    let is_installed = |package: &str| {
        let query = cmd!(sh, "dpkg-query --show --showformat={format} {package}");
        query.ignore_stderr().read().is_ok_and(|status| status.starts_with("installed"))
    };
    let missing: Vec<_> = packages.iter().copied().filter(|name| !is_installed(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let Ok(root) = as_root() else {
        bail!("packages are missing. As root, run: apt-get install {}", missing.join(" "));
    };
    let apt = [root, &["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]].concat();
    let (program, apt) = (apt[0], &apt[1..]);
    // An unrelated source that cannot be reached fails the update but not the install.
    cmd!(sh, "{program} {apt...} update").ignore_status().run()?;
    cmd!(sh, "{program} {apt...} install --yes --no-install-recommends {missing...}").run()?;
    Ok(())
}

pub fn has_program(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|directory| directory.join(name).is_file())
}
