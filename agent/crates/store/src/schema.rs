//! Makes the database, and tells a file of this version from a later or a damaged one.

use std::fs::{self, File};
use std::io::{ErrorKind, Read as _};
use std::path::Path;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use crate::error::{Cause, HistoryError, Result};
use crate::folder;

/// This is SQLite's `user_version`. The documents may gain fields without a new version.
pub(crate) const SCHEMA_VERSION: u32 = 1;
const APPLICATION_ID: u32 = u32::from_be_bytes(*b"WARP");
/// The layout of the header is at sqlite.org/fileformat.html.
const HEADER_BYTES: usize = 100;
const MAGIC: &[u8] = b"SQLite format 3\0";
const USER_VERSION_OFFSET: usize = 60;
const APPLICATION_ID_OFFSET: usize = 68;
/// Checking a larger file would delay the start. Its damage is found by a read or a write.
const LARGEST_CHECKED_BYTES: u64 = 32 << 20;

fn damage(path: &Path, fault: &str) -> HistoryError {
    HistoryError::new(Cause::Damaged, format!("{} {fault}", path.display()))
}

fn check_version(path: &Path, version: u32) -> Result<()> {
    if version <= SCHEMA_VERSION {
        return Ok(());
    }
    let detail = format!(
        "{} has schema version {version}, from a newer warpwatch, and this one knows version \
         {SCHEMA_VERSION}",
        path.display()
    );
    Err(HistoryError::new(Cause::NewerVersion, detail))
}

/// Reads the header without SQLite, which may write to a file that it opens. This process must not
/// have the database open, since closing any descriptor of a file drops SQLite's locks on it.
pub(crate) fn check_header(path: &Path) -> Result<()> {
    let mut header = [0; HEADER_BYTES];
    match File::open(path).and_then(|mut file| file.read_exact(&mut header)) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
            return Err(damage(path, "has been cut short"));
        }
        outcome => outcome.map_err(|error| HistoryError::of_file(path, error))?,
    }
    if !header.starts_with(MAGIC) {
        return Err(damage(path, "has no SQLite header"));
    }
    let field = |offset: usize| u32::from_be_bytes(std::array::from_fn(|i| header[offset + i]));
    let version = field(USER_VERSION_OFFSET);
    check_version(path, version)?;
    if field(APPLICATION_ID_OFFSET) != APPLICATION_ID || version == 0 {
        return Err(damage(path, "is not a history of warpwatch's"));
    }
    Ok(())
}

/// The file appears whole or not at all, so an empty one is always damage.
pub(crate) fn create(path: &Path) -> Result<()> {
    let draft = path.with_extension("new");
    // The log of a database that somebody has deleted must not be applied to the new one.
    folder::remove_files(path)?;
    folder::remove_files(&draft)?;
    drop(folder::open_private(&draft)?);
    let connection = connect(&draft, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.execute_batch(&format!(
        "PRAGMA auto_vacuum = INCREMENTAL;
         BEGIN;
         PRAGMA application_id = {APPLICATION_ID};
         PRAGMA user_version = {SCHEMA_VERSION};
         {}
         COMMIT;",
        include_str!("schema.sql")
    ))?;
    drop(connection);
    fs::rename(&draft, path).map_err(|error| HistoryError::of_file(path, error))
}

fn connect(path: &Path, access: OpenFlags) -> Result<Connection> {
    // SQLite would take a relative path that starts with `file:` for a URI.
    let path = std::path::absolute(path).map_err(|error| HistoryError::of_file(path, error))?;
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    // A connection to a damaged or a later file must not write to it as it closes.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    // The unit and the chart leave the agent no folder for temporary files.
    connection.execute_batch("PRAGMA temp_store = MEMORY; PRAGMA cell_size_check = ON")?;
    Ok(connection)
}

pub(crate) fn open_for_reading(path: &Path) -> Result<Connection> {
    // SQLite would take an empty file for a new database, and delete its log.
    if fs::metadata(path).is_ok_and(|file| file.len() == 0) {
        return Err(damage(path, "has been cut short"));
    }
    let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    connection.execute_batch("PRAGMA cache_size = -256")?;
    Ok(connection)
}

pub(crate) fn open_for_writing(path: &Path) -> Result<Connection> {
    check_header(path)?;
    let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    // A later agent that was killed may have left its version only in the log.
    check_version(path, connection.pragma_query_value(None, "user_version", |row| row.get(0))?)?;
    folder::make_private(path)?;
    connection.execute_batch("PRAGMA cache_size = -1024")?;
    if folder::file_bytes(path) <= LARGEST_CHECKED_BYTES {
        let verdict: String =
            connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Err(damage(path, "fails SQLite's check"));
        }
    }
    // The recursive triggers make a row that is replaced count as removed.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL;
         PRAGMA wal_autocheckpoint = 0;
         PRAGMA recursive_triggers = ON",
    )?;
    Ok(connection)
}
