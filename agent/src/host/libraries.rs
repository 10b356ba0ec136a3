//! Finds the driver's libraries among the host's files.

use std::fs::File;
use std::io::Read as _;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::sys;

/// Roots of their own inside the host's: the host itself, and the GPU Operator's driver container.
const DRIVER_ROOTS: [&str; 2] = ["/", "/run/nvidia/driver"];

const FOLDERS: &[&str] = &[
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
    "/lib64",
    // Debian's alternatives; GKE; Talos; NVIDIA's container images; NixOS; WSL.
    "/usr/lib/x86_64-linux-gnu/nvidia/current",
    "/home/kubernetes/bin/nvidia/lib64",
    "/usr/local/glibc/lib",
    "/usr/local/glibc/usr/lib",
    "/usr/local/nvidia/lib64",
    "/run/opengl-driver/lib",
    "/usr/lib/wsl/lib",
];

const MAX_CONFIG_BYTES: u64 = 64 * 1024;

/// The real paths of every library with this versioned name, the likeliest first: those on the
/// agent's own `LD_LIBRARY_PATH`, then the host's.
pub fn find_library(host_root: &Path, name: &str) -> Vec<PathBuf> {
    let own = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let own = std::env::split_paths(&own).filter(|folder| folder.is_absolute());
    let mut found: Vec<_> =
        own.filter_map(|folder| folder.join(name).canonicalize().ok()).collect();

    let host = Root::open(host_root);
    for root in DRIVER_ROOTS.iter().filter_map(|inner| host.as_ref()?.inner(inner)) {
        let folders =
            root.configured_folders().into_iter().chain(FOLDERS.iter().map(PathBuf::from));
        found.extend(folders.filter_map(|folder| root.real_path(&folder.join(name))));
    }
    let mut seen = std::collections::HashSet::new();
    // The toolkit's stubs exist for linking, and answer every call with an error.
    found.retain(|path| {
        !path.parent().is_some_and(|folder| folder.ends_with("stubs")) && seen.insert(path.clone())
    });
    found
}

/// A folder inside which absolute links resolve as they would for a process rooted there.
pub(super) struct Root(OwnedFd);

impl Root {
    const FLAGS: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

    pub(super) fn open(path: &Path) -> Option<Self> {
        rustix::fs::open(path, Self::FLAGS, Mode::empty()).ok().map(Self)
    }

    fn resolve(&self, path: &Path) -> Option<OwnedFd> {
        match rustix::fs::openat2(&self.0, path, Self::FLAGS, Mode::empty(), ResolveFlags::IN_ROOT)
        {
            // Before Linux 5.6, under some seccomp filters, and in a race with a rename anywhere.
            Err(Errno::NOSYS | Errno::PERM | Errno::AGAIN) => {
                let relative = Path::new(".").join(path.strip_prefix("/").ok()?);
                rustix::fs::openat(&self.0, relative, Self::FLAGS, Mode::empty()).ok()
            }
            other => other.ok(),
        }
    }

    pub(super) fn entries(&self) -> std::io::Result<std::fs::ReadDir> {
        sys::descriptor_path(&self.0).read_dir()
    }

    pub(super) fn inner(&self, path: &str) -> Option<Self> {
        self.resolve(Path::new(path)).map(Self)
    }

    fn real_path(&self, path: &Path) -> Option<PathBuf> {
        std::fs::read_link(sys::descriptor_path(&self.resolve(path)?)).ok()
    }

    /// The folders that ld.so.conf and ld.so.conf.d name.
    fn configured_folders(&self) -> Vec<PathBuf> {
        let parts = Path::new("/etc/ld.so.conf.d");
        let listing = self.real_path(parts).and_then(|folder| folder.read_dir().ok());
        let mut files: Vec<_> = listing
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| parts.join(entry.file_name()))
            .collect();
        files.retain(|file| file.extension() == Some("conf".as_ref()));
        files.sort();
        files.push("/etc/ld.so.conf".into());

        let mut text = String::new();
        for file in files.iter().filter_map(|file| File::open(self.real_path(file)?).ok()) {
            let _ = file.take(MAX_CONFIG_BYTES).read_to_string(&mut text);
            text.push('\n');
        }
        let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
        lines.filter(|line| line.starts_with('/')).map(PathBuf::from).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: &str = "libwarpwatch-test.so.1";

    fn put(root: &Path, path: &str, contents: &str) -> PathBuf {
        let path = root.canonicalize().unwrap().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, contents).unwrap();
        path
    }

    #[test]
    fn absolute_links_stay_inside_the_root() {
        let root = tempfile::tempdir().unwrap();
        let real = put(root.path(), "opt/driver/real.so.595", "");
        std::fs::create_dir_all(root.path().join("usr/lib64")).unwrap();
        std::os::unix::fs::symlink(
            "/opt/driver/real.so.595",
            root.path().join("usr/lib64").join(NAME),
        )
        .unwrap();
        assert_eq!(find_library(root.path(), NAME), [real]);
    }

    #[test]
    fn the_loaders_folders_count_but_never_stubs() {
        let root = tempfile::tempdir().unwrap();
        put(
            root.path(),
            "etc/ld.so.conf.d/cuda.conf",
            "# toolkit\n/opt/cuda/stubs\n/opt/nv # driver",
        );
        put(root.path(), &format!("opt/cuda/stubs/{NAME}"), "");
        let real = put(root.path(), &format!("opt/nv/{NAME}"), "");
        assert_eq!(find_library(root.path(), NAME), [real]);
    }
}
