//! Real cgroups to put processes in. Mount them only in a mount namespace of your own.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::caller::Caller;

pub struct Cgroups(pub PathBuf);

impl Cgroups {
    /// A new v1 hierarchy with no controllers, so it changes nothing for the processes in it.
    pub fn of_our_own(folder: PathBuf) -> Result<Self> {
        let name = std::time::UNIX_EPOCH.elapsed()?.as_nanos();
        Self::mount(folder, "cgroup", &format!("none,name=test{name}"))
    }

    /// Mounts the v2 hierarchy. A machine has only one, so use this only in a guest.
    pub fn unified(folder: PathBuf) -> Result<Self> {
        Self::mount(folder, "cgroup2", "rw")
    }

    fn mount(folder: PathBuf, kind: &str, options: &str) -> Result<Self> {
        std::fs::create_dir_all(&folder)?;
        let status = Command::new("mount")
            .args(["-t", kind, "-o", options, "none"])
            .arg(&folder)
            .status()?;
        ensure!(status.success(), "cannot mount {kind}");
        Ok(Self(folder))
    }

    pub fn put(&self, path: &str, process: Caller) -> Result<Caller> {
        std::fs::create_dir_all(self.0.join(path))?;
        std::fs::write(self.0.join(path).join("cgroup.procs"), process.pid().to_string())?;
        Ok(process)
    }
}

/// Removes the cgroups before unmounting, because a hierarchy that has any outlives its mount.
impl Drop for Cgroups {
    fn drop(&mut self) {
        // A guest's find has no -delete.
        let remove = ["-mindepth", "1", "-depth", "-type", "d", "-exec", "rmdir", "{}", "+"];
        let _ = Command::new("find").arg(&self.0).args(remove).status();
        // Removed cgroups linger for a moment, and would also keep the hierarchy alive.
        std::thread::sleep(std::time::Duration::from_millis(500));
        let _ = Command::new("umount").arg(&self.0).status();
    }
}
