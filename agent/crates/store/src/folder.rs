//! The state folder: keeps other users and other agents out of it, and sets damaged files aside.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{
    DirBuilderExt as _, MetadataExt as _, OpenOptionsExt as _, PermissionsExt as _,
};
use std::path::{Path, PathBuf};

use rustix::fs::FlockOperation;
use rustix::io::Errno;

use crate::config::HistoryConfig;
use crate::error::{Cause, HistoryError, Result};

pub(crate) const LOCK_FILE: &str = "history.lock";
/// SQLite adds these to a database's name for the files that belong to it.
const COMPANION_SUFFIXES: [&str; 3] = ["-wal", "-shm", "-journal"];
/// No more are kept, and none is ever deleted, so the history stops at the next.
const MAX_DAMAGED_FILES: u32 = 3;
/// These can be empty, and still must not be closed to other users.
const SHARED_FOLDERS: [&str; 4] = ["/tmp", "/var/tmp", "/dev/shm", "/run/lock"];
/// The package leaves the first in the folder, and a file system of its own has the second.
const HARMLESS_NAMES: [&str; 2] = ["removed", "lost+found"];

/// While this lives, no other agent writes to the folder.
pub(crate) struct FolderLock(File);

impl FolderLock {
    pub fn take(folder: &Path) -> Result<Self> {
        let failure = |error| HistoryError::of_file(folder, error);
        check_links(folder)?;
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(failure)?;
        let metadata = check_folder(folder)?;
        if metadata.mode() & 0o7777 != 0o700 && is_dedicated(folder) {
            fs::set_permissions(folder, Permissions::from_mode(0o700)).map_err(failure)?;
        }
        let path = folder.join(LOCK_FILE);
        check_file(&path)?;
        let file = open_private(&path)?;
        // The kernel drops this kind of lock as soon as a killed agent's descriptors are closed.
        // One from flock could last until its probes are removed, which can take half a minute.
        match rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => Ok(Self(file)),
            Err(Errno::AGAIN | Errno::ACCESS) => {
                Err(HistoryError::new(Cause::InUse, "another agent is using it"))
            }
            Err(error) => Err(HistoryError::of_file(&path, error)),
        }
    }

    /// This is false once somebody has removed or replaced the folder.
    pub fn is_on(&self, folder: &Path) -> bool {
        let held = self.0.metadata().map(|file| (file.dev(), file.ino()));
        held.ok() == file_identity(&folder.join(LOCK_FILE))
    }
}

pub(crate) fn file_identity(path: &Path) -> Option<(u64, u64)> {
    fs::symlink_metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

/// SQLite gives a database's log the same mode as the database.
pub(crate) fn open_private(path: &Path) -> Result<File> {
    let mut options = File::options();
    options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    options.open(path).map_err(|error| HistoryError::of_file(path, error))
}

fn own_user() -> u32 {
    rustix::process::geteuid().as_raw()
}

fn unsafe_path(path: &Path, fault: &str) -> HistoryError {
    HistoryError::new(Cause::UnsafeFolder, format!("{} {fault}", path.display()))
}

/// An operator may link the folder to another disk. Nobody else may choose where root writes.
pub(crate) fn check_links(folder: &Path) -> Result<()> {
    let is_foreign_link = |path: &&Path| {
        let metadata = fs::symlink_metadata(path.components().as_path());
        metadata.is_ok_and(|link| link.is_symlink() && ![0, own_user()].contains(&link.uid()))
    };
    match folder.ancestors().find(is_foreign_link) {
        Some(link) => Err(unsafe_path(link, "is another user's symbolic link")),
        None => Ok(()),
    }
}

pub(crate) fn check_folder(folder: &Path) -> Result<Metadata> {
    let metadata = fs::metadata(folder).map_err(|error| HistoryError::of_file(folder, error))?;
    if !metadata.is_dir() {
        return Err(HistoryError::of_file(folder, Errno::NOTDIR));
    }
    match metadata.uid() {
        owner if owner == own_user() => {}
        0 => return Err(HistoryError::new(Cause::NoPermission, "the folder is root's")),
        _ => return Err(unsafe_path(folder, "belongs to another user")),
    }
    if metadata.mode() & 0o022 != 0 && !is_dedicated(folder) {
        return Err(unsafe_path(folder, "has other uses, and other users can write to it"));
    }
    Ok(metadata)
}

/// Only a folder with no other use has its mode changed.
fn is_dedicated(folder: &Path) -> bool {
    let is_ours = |entry: io::Result<fs::DirEntry>| {
        let name = entry.map(|entry| entry.file_name()).unwrap_or_default();
        let name = name.to_string_lossy();
        name.starts_with("history.") || HARMLESS_NAMES.contains(&&*name)
    };
    let Ok(folder) = folder.canonicalize() else { return false };
    SHARED_FOLDERS.iter().all(|shared| folder != Path::new(shared))
        && fs::read_dir(folder).is_ok_and(|mut entries| entries.all(is_ours))
}

/// Refuses what may have been put there while the folder was open to others.
fn check_file(path: &Path) -> Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(HistoryError::of_file(path, error)),
        Ok(file) if !file.is_file() => Err(unsafe_path(path, "is a link, or no regular file")),
        Ok(file) if file.uid() != own_user() => Err(unsafe_path(path, "belongs to another user")),
        Ok(file) if file.nlink() > 1 => Err(unsafe_path(path, "has a second hard link")),
        Ok(_) => Ok(()),
    }
}

pub(crate) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The database comes last.
fn files_of(database: &Path) -> impl Iterator<Item = PathBuf> {
    COMPANION_SUFFIXES.into_iter().chain([""]).map(|suffix| with_suffix(database, suffix))
}

pub(crate) fn check_files(database: &Path) -> Result<()> {
    files_of(database).try_for_each(|path| check_file(&path))
}

fn unless_missing(path: &Path, outcome: io::Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(HistoryError::of_file(path, error))
        }
        _ => Ok(()),
    }
}

/// A file that was restored from a backup may be open to others.
pub(crate) fn make_private(database: &Path) -> Result<()> {
    files_of(database).try_for_each(|path| {
        unless_missing(&path, fs::set_permissions(&path, Permissions::from_mode(0o600)))
    })
}

pub(crate) fn remove_files(database: &Path) -> Result<()> {
    files_of(database).try_for_each(|path| unless_missing(&path, fs::remove_file(&path)))
}

pub(crate) fn file_bytes(path: &Path) -> u64 {
    fs::symlink_metadata(path).map_or(0, |file| file.len())
}

pub(crate) fn total_bytes(database: &Path) -> u64 {
    files_of(database).map(|path| file_bytes(&path)).sum()
}

fn damaged_paths(config: &HistoryConfig) -> impl Iterator<Item = PathBuf> {
    (1..=MAX_DAMAGED_FILES).map(|number| config.folder.join(format!("history.damaged-{number}.db")))
}

pub(crate) fn damaged_files(config: &HistoryConfig) -> Vec<PathBuf> {
    damaged_paths(config).filter(|path| file_identity(path).is_some()).collect()
}

/// Renames the database with its log, and returns its new path.
pub(crate) fn set_aside(config: &HistoryConfig, damage: &HistoryError) -> Result<PathBuf> {
    let Some(aside) = damaged_paths(config).find(|path| file_identity(path).is_none()) else {
        let detail = format!("{damage}, and {MAX_DAMAGED_FILES} damaged files are there already");
        return Err(HistoryError::new(Cause::Damaged, detail));
    };
    for (from, to) in files_of(&config.database_path()).zip(files_of(&aside)) {
        unless_missing(&from, fs::rename(&from, to))?;
    }
    Ok(aside)
}
