//! What can go wrong with the history, and the source's status for each case.

use std::path::Path;
use std::{fmt, io};

use rusqlite::ErrorCode;
use warpwatch_model::source::SourceStatus;

/// The names are the reasons in the source's status.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Cause {
    InUse,
    NoPermission,
    UnsafeFolder,
    NewerVersion,
    Damaged,
    DiskFull,
    Busy,
    Unusable,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HistoryError {
    pub(crate) cause: Cause,
    pub(crate) detail: String,
}

pub(crate) type Result<T> = std::result::Result<T, HistoryError>;

impl HistoryError {
    pub(crate) fn new(cause: Cause, detail: impl Into<String>) -> Self {
        Self { cause, detail: detail.into() }
    }

    pub(crate) fn of_file(path: &Path, error: impl Into<io::Error>) -> Self {
        use io::ErrorKind::{PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        let error = error.into();
        let cause = match error.kind() {
            PermissionDenied | ReadOnlyFilesystem => Cause::NoPermission,
            StorageFull | QuotaExceeded => Cause::DiskFull,
            _ => Cause::Unusable,
        };
        Self::new(cause, format!("{}: {error}", path.display()))
    }

    /// Whether the agent was never given a history, rather than that it cannot use the one it has.
    pub fn means_no_history(&self) -> bool {
        matches!(self.cause, Cause::InUse | Cause::NoPermission)
    }

    /// An agent that was given no folder of its own is `unsupported`, which does not count against
    /// the host's health. One that loses a history that it should have is `failed`.
    pub(crate) fn status(&self, folder: &Path) -> SourceStatus {
        let reason = self.cause.into();
        let detail = format!("the history in {} is not being kept: {self}", folder.display());
        let status = if self.means_no_history() {
            SourceStatus::unsupported(reason, detail)
        } else {
            SourceStatus::failed(reason, detail)
        };
        status.with_fix(match self.cause {
            Cause::InUse => "stop that agent, or set --state-dir",
            Cause::NoPermission => "run as root with that folder writable, or set --state-dir",
            Cause::UnsafeFolder => "set --state-dir to a folder that only the agent's user has",
            Cause::NewerVersion => "upgrade warpwatch, or move that file away",
            Cause::Damaged => "check the disk, and remove the damaged files",
            Cause::DiskFull => "free some space there",
            Cause::Busy => "close any other program that has the file open",
            Cause::Unusable => "check that folder and its disk, or set --state-dir",
        })
    }
}

impl From<rusqlite::Error> for HistoryError {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::Error::{FromSqlConversionFailure, InvalidColumnType, Utf8Error};
        let has_wrong_value =
            matches!(error, FromSqlConversionFailure(..) | InvalidColumnType(..) | Utf8Error(..));
        let extended_code = error.sqlite_error().map(|error| error.extended_code.get());
        let cause = match error.sqlite_error_code() {
            _ if has_wrong_value => Cause::Damaged,
            // No write of ours can break a constraint in a sound file.
            Some(
                ErrorCode::DatabaseCorrupt
                | ErrorCode::NotADatabase
                | ErrorCode::ConstraintViolation,
            ) => Cause::Damaged,
            Some(ErrorCode::DiskFull) => Cause::DiskFull,
            // The log's index could not grow.
            _ if extended_code == Some(rusqlite::ffi::SQLITE_IOERR_SHMSIZE) => Cause::DiskFull,
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Cause::Busy,
            _ => Cause::Unusable,
        };
        Self::new(cause, error.to_string())
    }
}

impl fmt::Display for HistoryError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.detail)
    }
}

impl std::error::Error for HistoryError {}
