//! Holds this build to every release: its names keep working, and what it stored still opens.
//! Each release has a folder in tests/data/releases. docs/contributing/development.md says how to add one.

mod documents;
mod names;
mod stored;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use sha2::{Digest as _, Sha256};

use crate::rig::isolated;

/// Each release with the SHA-256 of its folder's files. Rows are only ever added.
const RELEASES: [(&str, &str); 1] =
    [("106c00d", "ac8c4ddd794a3c4266a2d1529d3aa6aad0110bf04e4c5e17798af5a1cb9eb086")];
/// With this set to a commit's name, the interface test first writes that release's folder.
const RECORD_VARIABLE: &str = "RECORD_RELEASE";

fn folder(release: &str) -> PathBuf {
    sim::repository().join("agent/tests/data/releases").join(release)
}

fn folders() -> impl Iterator<Item = PathBuf> {
    RELEASES.iter().map(|(release, _)| folder(release))
}

/// The lines of a release's interface that this build does not have.
fn broken<'a>(released: &'a str, current: &BTreeSet<String>) -> Vec<&'a str> {
    let holds = |line: &str| current.contains(line) || documents::holds_but_for_null(line, current);
    released.lines().filter(|line| !holds(line)).collect()
}

#[test]
#[ignore = "needs root, Python"]
fn every_released_name_and_field_is_still_there() -> Result<()> {
    isolated(|rig| {
        let documents = documents::make_each(rig)?;
        let mut current = names::observe(rig)?;
        current.extend(documents.interface());
        if let Ok(release) = std::env::var(RECORD_VARIABLE) {
            documents.store(&folder(&release))?;
            let lines: String = current.iter().map(|line| format!("{line}\n")).collect();
            std::fs::write(folder(&release).join("interface.txt"), lines)?;
        }
        for folder in folders() {
            let released = std::fs::read_to_string(folder.join("interface.txt"))?;
            let mut missing = broken(&released, &current);
            missing.retain(|line| !names::is_accepted_unlisted(line));
            ensure!(missing.is_empty(), "{} had these:\n{}", folder.display(), missing.join("\n"));
            stored::expect_same_formats(&folder, &documents)?;
        }
        Ok(())
    })
}

#[test]
fn a_name_that_went_or_a_field_that_changed_its_type_is_a_break_and_an_addition_is_none() {
    let released = "command top\njson health a number\njson health b number\njson health c null";
    let lines = |text: &str| text.lines().map(str::to_owned).collect();
    let grown =
        "command top\ncommand why\njson health a number\njson health b null\njson health c string";
    assert_eq!(broken(released, &lines(grown)), [""; 0]);
    let changed = "command tops\njson health a string\njson health b number";
    assert_eq!(
        broken(released, &lines(changed)),
        ["command top", "json health a number", "json health c null"]
    );
}

#[test]
fn no_release_has_been_edited_or_left_out() -> Result<()> {
    assert_eq!(std::fs::read_dir(folder(""))?.count(), RELEASES.len());
    for (release, expected) in RELEASES {
        let files: BTreeSet<_> =
            std::fs::read_dir(folder(release))?.flatten().map(|file| file.path()).collect();
        let mut hash = Sha256::new();
        for file in files {
            hash.update(std::fs::read(file)?);
        }
        let found: String = hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(found, expected, "the files of {release} are a record, and never change");
    }
    Ok(())
}
