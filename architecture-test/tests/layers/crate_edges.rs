//! Rule: a crate of the agent depends only on the layers below it, and none is published.

use anyhow::Result;

use crate::report::assert_no_violations;
use crate::workspace::{self, Crate};

const ABI: &str = "agent-common";
const MODEL: &str = "warpwatch-model";
const ENGINE: &str = "warpwatch-engine";
const ANALYSIS: &str = "warpwatch-analysis";
const RUNTIME: &str = "warpwatch-runtime";
const HOST: &str = "warpwatch-host";
const DEVICES: &str = "warpwatch-devices";
const PROBES: &str = "warpwatch-probes";
const STACKS: &str = "warpwatch-stacks";
const STORE: &str = "warpwatch-store";
const EXPORT: &str = "warpwatch-export";
const TOOLS: &str = "warpwatch-tools";

/// Each crate of the agent, with the crates of this workspace that it may depend on.
const LAYERS: &[(&str, &[&str])] = &[
    (
        "warpwatch",
        &[
            TOOLS, EXPORT, STORE, PROBES, STACKS, DEVICES, HOST, RUNTIME, ANALYSIS, ENGINE, MODEL,
            ABI,
        ],
    ),
    (TOOLS, &[ANALYSIS, EXPORT, RUNTIME, MODEL, ABI]),
    (EXPORT, &[ANALYSIS, RUNTIME, MODEL, ABI]),
    (PROBES, &[HOST, RUNTIME, MODEL, ABI]),
    (STACKS, &[HOST, RUNTIME, MODEL, ABI]),
    (DEVICES, &[HOST, RUNTIME, MODEL, ABI]),
    (STORE, &[RUNTIME, MODEL, ABI]),
    (HOST, &[RUNTIME, MODEL, ABI]),
    (RUNTIME, &[MODEL, ABI]),
    (ANALYSIS, &[MODEL, ABI]),
    (ENGINE, &[MODEL, ABI]),
    (MODEL, &[ABI]),
    (ABI, &[]),
];

fn violations(layers: &[(&str, &[&str])], crates: &[Crate]) -> Vec<String> {
    let is_member = |name: &str| crates.iter().any(|krate| krate.name == name);
    let mut found = Vec::new();
    for (name, _) in layers.iter().filter(|(name, _)| !is_member(name)) {
        found.push(format!("{name} is in LAYERS, but not in the workspace"));
    }
    for Crate { name, folder, may_be_published, dependencies, .. } in crates {
        if *may_be_published {
            found.push(format!("{name} needs `publish.workspace = true` in its Cargo.toml"));
        }
        let Some((_, allowed)) = layers.iter().find(|(layer, _)| layer == name) else {
            if folder.starts_with("agent") {
                found.push(format!("{name} needs a row in LAYERS"));
            }
            continue;
        };
        for used in dependencies {
            if is_member(used) && !allowed.contains(&used.as_str()) {
                found.push(format!("{name} depends on {used}, but may use only {allowed:?}"));
            }
        }
    }
    found
}

#[test]
fn crates_depend_only_on_the_layers_below_them() -> Result<()> {
    assert_no_violations(
        &violations(LAYERS, &workspace::crates()?),
        "If two crates need the same data, move its type to warpwatch-model. If one needs the \
         other's behaviour, connect them in the `warpwatch` package, which may use every layer. \
         To change the architecture itself, edit LAYERS in architecture-test/tests/layers/crate_edges.rs and \
         docs/contributing/architecture.md together.",
    );
    Ok(())
}

#[test]
fn an_upward_edge_and_an_unlisted_missing_or_published_crate_are_found() {
    let layers: &[(&str, &[&str])] = &[("high", &["low"]), ("low", &[]), ("gone", &[])];
    let crates = [
        Crate { may_be_published: true, ..Crate::made_up("high", &["low", "serde"]) },
        Crate::made_up("low", &["high"]),
        Crate::made_up("new", &[]),
        Crate { folder: "sim".into(), ..Crate::made_up("sim", &["high"]) },
    ];
    assert_eq!(
        violations(layers, &crates),
        [
            "gone is in LAYERS, but not in the workspace",
            "high needs `publish.workspace = true` in its Cargo.toml",
            "low depends on high, but may use only []",
            "new needs a row in LAYERS",
        ]
    );
}
