//! Rule: each large outside library is used by one crate, so that replacing it touches only that crate.

use anyhow::Result;

use crate::report::assert_no_violations;
use crate::workspace::{self, Crate};

/// Each crate, with the libraries that no other crate may depend on.
const OWNERS: &[(&str, &[&str])] = &[
    ("warpwatch-probes", &["aya", "aya-log", "libbpf-rs", "libbpf-sys"]),
    ("warpwatch-devices", &["nvml-wrapper", "nvml-wrapper-sys"]),
    ("warpwatch-export", &["prometheus"]),
    ("warpwatch-store", &["rusqlite"]),
    ("warpwatch-tools", &["ratatui"]),
];

fn violations(crates: &[Crate]) -> Vec<String> {
    let mut found = Vec::new();
    for Crate { name, dependencies, .. } in crates {
        for used in dependencies {
            let owner = OWNERS.iter().find(|(_, libraries)| libraries.contains(&used.as_str()));
            if let Some((owner, _)) = owner.filter(|(owner, _)| owner != name) {
                found.push(format!("{name} depends on {used}, which only {owner} may use"));
            }
            if name == "warpwatch-model" && used.starts_with("clap") {
                found.push(format!("{name} depends on {used}, but knows no command line"));
            }
        }
    }
    found
}

#[test]
fn each_reserved_library_is_used_only_by_its_owner() -> Result<()> {
    assert_no_violations(
        &violations(&workspace::crates()?),
        "Move the code that needs the library into the crate that owns it, and pass plain data \
         from warpwatch-model in and out. To take a model type as a command-line option, implement \
         FromStr for it. Tests may use any library, through [dev-dependencies].",
    );
    Ok(())
}

#[test]
fn a_library_outside_its_owner_and_clap_in_the_model_are_found() {
    let crates = [
        Crate::made_up("warpwatch-probes", &["aya", "prometheus"]),
        Crate::made_up("warpwatch-tools", &["clap", "ratatui"]),
        Crate::made_up("warpwatch-model", &["clap", "serde"]),
    ];
    assert_eq!(
        violations(&crates),
        [
            "warpwatch-probes depends on prometheus, which only warpwatch-export may use",
            "warpwatch-model depends on clap, but knows no command line",
        ]
    );
}
