//! Sets up what the tests' emulated machine needs: QEMU, the distribution's kernel, busybox, and
//! the stand-in driver built for that kernel.

use std::os::unix::fs::{PermissionsExt as _, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use xshell::{Shell, cmd};

use crate::apt::Apt;
use crate::tools;

const DRIVER_SOURCE: &str = "sim/kernel";

/// Runs the unpacked QEMU with its own libraries and firmware.
const QEMU: &str = r#"#!/bin/sh
root="$(dirname "$0")/root"
export LD_LIBRARY_PATH="$root/usr/lib/x86_64-linux-gnu:$root/lib/x86_64-linux-gnu"
export QEMU_MODULE_DIR="$root/usr/lib/x86_64-linux-gnu/qemu"
exec "$root/usr/bin/qemu-system-x86_64" -L "$root/usr/share/qemu" -L "$root/usr/share/seabios" "$@"
"#;

pub fn set_up(sh: &Shell) -> Result<PathBuf> {
    ensure!(cfg!(target_arch = "x86_64"), "the guest is x86-64, and runs this machine's programs");
    let folder = tools::cached(sh, "guest", QEMU, |folder| unpack(sh, folder))?;
    let build = sh.create_dir(folder.join("driver"))?;
    for file in sh.read_dir(DRIVER_SOURCE)? {
        sh.copy_file(file, &build)?;
    }
    let headers = folder.join("headers").canonicalize()?;
    cmd!(sh, "make --silent -C {headers} M={build} modules CONFIG_DEBUG_INFO_BTF_MODULES=")
        .env("PATH", format!("{}:{}/root/usr/bin", sh.var("PATH")?, folder.display()))
        .quiet()
        .run()?;
    for module in ["nvidia.ko", "nvidia_uvm.ko"] {
        sh.copy_file(build.join(module), &folder)?;
    }
    Ok(folder)
}

fn unpack(sh: &Shell, folder: &Path) -> Result<()> {
    let (apt, root) = (Apt::new(sh)?, folder.join("root"));
    let release = apt.kernel_release(if apt.is_ubuntu {
        "linux-image-generic"
    } else {
        "linux-image-amd64"
    })?;
    let headers = format!("linux-headers-{release}");
    apt.unpack_with_dependencies(&root, &["qemu-system-x86", "seabios", &headers])?;
    apt.unpack_any(&root, &["busybox-static", &format!("linux-image-{release}")])?;

    sh.copy_file(root.join(format!("boot/vmlinuz-{release}")), folder.join("vmlinuz"))?;
    let busybox = ["bin/busybox", "usr/bin/busybox"].map(|path| root.join(path));
    let busybox = busybox.iter().find(|path| path.exists()).context("busybox is missing")?;
    sh.copy_file(busybox, folder)?;
    sh.write_file(folder.join("qemu"), QEMU)?;
    std::fs::set_permissions(folder.join("qemu"), std::fs::Permissions::from_mode(0o755))?;

    // Debian's Makefile includes the common headers' by an absolute path.
    let headers = root.join("usr/src").join(headers);
    let makefile = sh.read_file(headers.join("Makefile"))?;
    let relocated = makefile.replace("include /usr/", &format!("include {}/usr/", root.display()));
    sh.write_file(headers.join("Makefile"), relocated)?;
    // The guest loads none of the kernel's own modules, which are most of its size.
    ["lib/modules", "usr/lib/modules"]
        .iter()
        .try_for_each(|path| sh.remove_path(root.join(path)))?;
    Ok(symlink(headers, folder.join("headers"))?)
}

/// Debian's kernels, each with the suite that has it.
const KERNELS: [(&str, &str); 3] = [("5.10", "bullseye"), ("6.1", "bookworm"), ("6.12", "trixie")];

/// A folder with a subfolder for each of those, which has `vmlinuz` and the overlay module.
pub fn other_kernels(sh: &Shell) -> Result<PathBuf> {
    tools::cached(sh, "kernels", &format!("{KERNELS:?}"), |folder| {
        for (version, suite) in KERNELS {
            ensure!(!Apt::new(sh)?.is_ubuntu, "the kernels come from Debian's mirror");
            let (apt, unpacked) = (Apt::of_suite(sh, Some(suite))?, sh.create_temp_dir()?);
            let (release, root) = (apt.kernel_release("linux-image-amd64")?, unpacked.path());
            ensure!(release.starts_with(&format!("{version}.")), "{suite} has Linux {release}");
            apt.unpack_any(root, &[&format!("linux-image-{release}")])?;
            let kernel = sh.create_dir(folder.join(version))?;
            sh.copy_file(root.join(format!("boot/vmlinuz-{release}")), kernel.join("vmlinuz"))?;
            let pattern = "overlay.ko*";
            sh.copy_file(cmd!(sh, "find {root} -name {pattern}").read()?, kernel)?;
        }
        Ok(())
    })
}
