//! What `warpwatch doctor` finds out about one part of the agent.

use serde::Serialize;
use warpwatch_model::source::{Remedy, SourceState, SourceStatus};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckResult {
    Ok,
    /// The agent runs, and sees less.
    Warn,
    Fail,
    /// This is a warning if any collector has found something to watch, and else a failure.
    /// `doctor` settles that before it prints anything.
    #[serde(skip)]
    FailUnlessAnythingIsWatched,
}

#[derive(Debug, Serialize)]
pub struct Check {
    #[serde(rename = "check")]
    pub name: &'static str,
    pub result: CheckResult,
    pub detail: String,
    pub fix: Option<String>,
}

impl Check {
    pub fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, result: CheckResult::Ok, detail: detail.into(), fix: None }
    }

    pub fn problem(
        name: &'static str,
        result: CheckResult,
        detail: impl Into<String>,
        fix: &str,
    ) -> Self {
        Self { name, result, detail: detail.into(), fix: Some(fix.to_owned()) }
    }

    /// `general_fix` is given for a status that does not know a fix of its own.
    pub fn of_status(
        name: &'static str,
        status: &SourceStatus,
        if_down: CheckResult,
        general_fix: &str,
    ) -> Self {
        let result = match status.state {
            SourceState::Healthy => return Self::ok(name, &status.detail),
            SourceState::Failed | SourceState::Unsupported => if_down,
            SourceState::Starting | SourceState::Degraded | SourceState::Disabled => {
                CheckResult::Warn
            }
        };
        let fix = match &status.remedy {
            Some(Remedy::Fix(fix)) => fix,
            Some(Remedy::WaitFor(_)) | None => general_fix,
        };
        Self::problem(name, result, &status.detail, fix)
    }
}

/// The checks of one collector.
#[derive(Default)]
pub struct CheckReport {
    pub checks: Vec<Check>,
    /// Whether it has found a device or a library, which makes the agent useful on this host.
    pub has_something_to_watch: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fix_is_the_statuss_own_or_the_general_one_and_never_a_piece_of_the_detail() {
        let hung =
            SourceStatus::failed("stalled", "a call has not returned; the driver may be hung");
        for (status, fix) in [
            (hung.clone(), "reinstall"),
            (hung.clone().waiting_for("it"), "reinstall"),
            (hung.clone().with_fix("reboot; or reload"), "reboot; or reload"),
        ] {
            let check = Check::of_status("driver", &status, CheckResult::Fail, "reinstall");
            assert_eq!((&check.detail, check.fix.as_deref()), (&hung.detail, Some(fix)));
        }
    }
}
