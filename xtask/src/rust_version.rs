//! The one Rust release that builds the probe objects and that the lints are kept clean on.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

/// Another compiler makes other bytes, so the committed probe objects come from this one.
pub const PINNED: &str = "1.95.0";

/// Fails, with the command that fixes it, unless the active Rust is [`PINNED`].
pub fn check(sh: &Shell) -> Result<()> {
    check_output(&cmd!(sh, "rustc --version").read()?)
}

fn check_output(rustc_version: &str) -> Result<()> {
    ensure!(
        rustc_version.split(' ').nth(1) == Some(PINNED),
        "the probe objects and the lints need exactly Rust {PINNED}, and this is {rustc_version}. \
         To switch in this folder, run: rustup toolchain install {PINNED} --component \
         clippy,rustfmt && rustup override set {PINNED}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_rust_is_refused_with_the_command_that_installs_the_right_one() {
        assert!(check_output(&format!("rustc {PINNED} (59807616e 2026-04-14)")).is_ok());
        let fix = format!("rustup toolchain install {PINNED}");
        for other in ["rustc 1.94.1", &format!("rustc {PINNED}-nightly (e50aa6fba)"), ""] {
            assert!(check_output(other).is_err_and(|error| error.to_string().contains(&fix)));
        }
    }

    #[test]
    fn the_ci_script_and_the_documentation_name_the_same_release() {
        for text in
            [include_str!("../../.ci/run"), include_str!("../../docs/contributing/development.md")]
        {
            assert!(text.contains(PINNED));
        }
    }
}
