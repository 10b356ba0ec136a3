//! Real cgroups to put processes in. Mount them only in a mount namespace of your own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, ensure};

use crate::caller::Caller;

/// A hierarchy's name is this and the Unix time of its making, in nanoseconds.
const NAME_PREFIX: &str = "name=warpwatch-test-";
/// No test or benchmark uses a hierarchy for this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

pub struct Cgroups(pub PathBuf);

impl Cgroups {
    /// A new v1 hierarchy with no controllers, so it changes nothing for the processes in it.
    pub fn of_our_own(folder: PathBuf) -> Result<Self> {
        Self::remove_abandoned(&folder)?;
        Self::made_at(folder, UNIX_EPOCH.elapsed()?)
    }

    fn made_at(folder: PathBuf, time: Duration) -> Result<Self> {
        Self::mount(folder, "cgroup", &format!("none,{NAME_PREFIX}{}", time.as_nanos()))
    }

    /// A hierarchy stays until the next boot if a cgroup of it lingers when it is unmounted. The
    /// probes read only the oldest 64, so those of earlier runs would at last hide a test's own.
    fn remove_abandoned(folder: &Path) -> Result<()> {
        let now = UNIX_EPOCH.elapsed()?;
        for field in std::fs::read_to_string("/proc/self/cgroup")?.split(':') {
            let Some(nanoseconds) = field.strip_prefix(NAME_PREFIX) else { continue };
            let time = Duration::from_nanos(nanoseconds.parse()?);
            if time + ABANDONED_AFTER < now {
                drop(Self::made_at(folder.to_owned(), time)?);
            }
        }
        Ok(())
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
        std::thread::sleep(Duration::from_millis(500));
        let _ = Command::new("umount").arg(&self.0).status();
    }
}
