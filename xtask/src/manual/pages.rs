//! Finds the manual's pages.

use anyhow::Result;
use xshell::{Shell, cmd};

pub struct Page {
    /// The path from the repository's root.
    pub path: String,
    pub text: String,
}

/// Reads every Markdown file that git does not ignore.
pub fn read_all() -> Result<Vec<Page>> {
    let sh = Shell::new()?;
    sh.change_dir(sim::repository());
    let paths = cmd!(sh, "git ls-files --cached --others --exclude-standard *.md").read()?;
    let read = |path: &str| Ok(Page { path: path.to_owned(), text: sh.read_file(path)? });
    paths.lines().map(read).collect()
}
