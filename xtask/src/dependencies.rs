//! Checks the Rust dependencies against deny.toml, with cargo-deny.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::tools;

/// Checks the licences, the banned crates and the sources. This needs only the crates themselves.
pub fn check_policy(sh: &Shell, cargo_deny: &Path) -> Result<()> {
    Ok(cmd!(sh, "{cargo_deny} --locked --workspace check licenses bans sources").run()?)
}

/// `cargo xtask audit`. It is not part of the tests, because it fetches RustSec's database and so
/// can begin to fail with no change to the code.
pub fn check_advisories(sh: &Shell) -> Result<()> {
    let cargo_deny = tools::cargo_deny(sh)?;
    Ok(cmd!(sh, "{cargo_deny} --locked --workspace check advisories").run()?)
}
