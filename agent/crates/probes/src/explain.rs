//! Turns a failure to load or attach into its cause and its fix.

use std::io;

use aya::programs::ProgramError;
use warpwatch_model::source::SourceStatus;

use crate::kernel_layout::NoBtf;

const CAPABILITIES_FIX: &str = "run the agent as root, or with CAP_BPF, CAP_PERFMON, CAP_SYS_ADMIN, \
                            CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH";
const KERNEL_FIX: &str = "the probes need Linux 5.15 or later with CONFIG_UPROBE_EVENTS, \
                             CONFIG_BPF_EVENTS and CONFIG_DEBUG_INFO_BTF";

/// `paranoid` is the value of the kernel.perf_event_paranoid sysctl.
pub fn explain(error: &anyhow::Error, paranoid: Option<i32>) -> SourceStatus {
    // The verifier's log runs to thousands of lines, and goes to the debug log.
    log::debug!("{error:#}");
    let os_error = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>());
    let summary = match os_error {
        Some(cause) if cause.to_string() != error.to_string() => format!("{error}: {cause}"),
        _ => format!("{error:#}").lines().next().unwrap_or_default().to_owned(),
    };
    let was_rejected = error.chain().any(|cause| {
        matches!(cause.downcast_ref(), Some(ProgramError::LoadError { io_error, .. })
            if io_error.raw_os_error() != Some(libc::EPERM))
    });
    let is_denied = !was_rejected
        && os_error.is_some_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied);

    match paranoid {
        _ if error.is::<NoBtf>() => {
            SourceStatus::unsupported("no_btf", summary).with_fix(KERNEL_FIX)
        }
        Some(level @ 3..) if is_denied => {
            SourceStatus::failed("no_permission", summary).with_fix(format!(
                "kernel.perf_event_paranoid is {level}, and above 2 Debian and Ubuntu \
                 demand CAP_SYS_ADMIN: {CAPABILITIES_FIX}"
            ))
        }
        _ if is_denied => SourceStatus::failed("no_permission", summary).with_fix(CAPABILITIES_FIX),
        _ => SourceStatus::unsupported("kernel_feature", summary).with_fix(KERNEL_FIX),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn explained(errno: i32, paranoid: i32) -> SourceStatus {
        let error =
            anyhow::Error::from(io::Error::from_raw_os_error(errno)).context("cannot attach");
        explain(&error, Some(paranoid))
    }

    #[test]
    fn a_denied_attach_names_the_sysctl_and_the_capability() {
        let status = explained(libc::EACCES, 3);
        assert_eq!(status.reason, "no_permission");
        assert!(
            status.message().contains("perf_event_paranoid is 3")
                && status.message().contains("CAP_SYS_ADMIN")
        );
        assert!(!explained(libc::EPERM, 2).message().contains("perf_event_paranoid"));
    }

    #[test]
    fn a_missing_feature_is_not_blamed_on_privileges() {
        let status = explained(libc::EINVAL, 3);
        assert_eq!(status.reason, "kernel_feature");
        assert!(status.message().contains("Linux 5.15") && !status.message().contains("CAP_"));
    }
}
