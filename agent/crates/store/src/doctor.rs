//! The history's check for `doctor`. It makes no file and takes no lock, so it disturbs no agent.

use std::fs::File;
use std::path::Path;

use rustix::fs::Access;
use rustix::process::{Flock, FlockType};
use warpwatch_model::units;
use warpwatch_runtime::check::{Check, CheckResult};

use crate::config::HistoryConfig;
use crate::error::{Cause, HistoryError, Result};
use crate::{folder, schema};

const NAME: &str = "history";
/// An empty history and its first write need about this much.
const LEAST_FREE_BYTES: u64 = 256 << 10;

/// The agent does its main job without a history, so no problem here is a failure.
pub(crate) fn check(config: &HistoryConfig) -> Check {
    match (describe(config), folder::damaged_files(config).first()) {
        (Err(error), _) => {
            Check::of_status(NAME, &error.status(&config.folder), CheckResult::Warn, "")
        }
        (Ok(_), Some(damaged)) => Check::problem(
            NAME,
            CheckResult::Warn,
            format!("a damaged history has been set aside as {}", damaged.display()),
            "check the disk, and remove that file once it is not needed",
        ),
        (Ok(detail), None) => Check::ok(NAME, detail),
    }
}

fn describe(config: &HistoryConfig) -> Result<String> {
    let (folder, database) = (&config.folder, config.database_path());
    folder::check_links(folder)?;
    let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    if nearest == folder {
        folder::check_folder(folder)?;
    }
    let failure = |error| HistoryError::of_file(nearest, error);
    // With the last part, the call fails for a file too.
    rustix::fs::access(nearest.join("."), Access::WRITE_OK).map_err(failure)?;
    folder::check_files(&database)?;
    let space = rustix::fs::statvfs(nearest).map_err(failure)?;
    if space.f_blocks > 0 && space.f_bfree.saturating_mul(space.f_frsize) < LEAST_FREE_BYTES {
        return Err(HistoryError::new(Cause::DiskFull, "the disk is full"));
    }
    if !database.exists() {
        return Ok(format!("a history can be started in {}", folder.display()));
    }
    schema::check_header(&database)?;
    let size = units::bytes(folder::total_bytes(&database) as f64);
    let holder = if is_locked(folder) { "a running agent keeps" } else { "there is" };
    Ok(format!("{holder} a history of {size} in {}", folder.display()))
}

fn is_locked(folder: &Path) -> bool {
    let path = folder.join(folder::LOCK_FILE);
    let wanted = Flock::from(FlockType::WriteLock);
    path.is_file()
        && File::open(path)
            .is_ok_and(|file| matches!(rustix::process::fcntl_getlk(file, &wanted), Ok(Some(_))))
}
