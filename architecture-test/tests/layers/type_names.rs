//! Rule: no two public types of the agent have the same name, so that a name has one meaning.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use syn::{Item, Visibility};

use crate::modules;
use crate::report::assert_no_violations;
use crate::workspace::{self, Crate};

fn violations(workspace: &Path, crates: &[Crate]) -> Result<Vec<String>> {
    let mut files_by_name = BTreeMap::<String, Vec<String>>::new();
    let in_the_agent =
        |krate: &&Crate| krate.folder.starts_with("agent") || krate.name == "agent-common";
    for root_file in crates.iter().filter(in_the_agent).flat_map(|krate| &krate.root_files) {
        for module in modules::read(workspace, root_file)?.values() {
            for name in module.items.iter().filter_map(public_type_name) {
                files_by_name.entry(name).or_default().push(module.file.display().to_string());
            }
        }
    }
    let duplicates = files_by_name.iter().filter(|(_, files)| files.len() > 1);
    Ok(duplicates.map(|(name, files)| format!("{name}: {}", files.join(", "))).collect())
}

fn public_type_name(item: &Item) -> Option<String> {
    let (visibility, name) = match item {
        Item::Struct(item) => (&item.vis, &item.ident),
        Item::Enum(item) => (&item.vis, &item.ident),
        Item::Union(item) => (&item.vis, &item.ident),
        Item::Trait(item) => (&item.vis, &item.ident),
        Item::Type(item) => (&item.vis, &item.ident),
        _ => return None,
    };
    matches!(visibility, Visibility::Public(_)).then(|| name.to_string())
}

#[test]
fn no_two_public_types_have_the_same_name() -> Result<()> {
    assert_no_violations(
        &violations(workspace::root(), &workspace::crates()?)?,
        "If the types mean the same, keep one, in warpwatch-model if several crates need it. \
         Otherwise rename them to say how they differ, as in `ProcessRow` and `TrackedProcess`.",
    );
    Ok(())
}

#[test]
fn a_public_name_in_two_crates_is_found_and_a_private_one_is_not() -> Result<()> {
    let folder = workspace::made_up_files(&[
        ("agent/crates/a/src/lib.rs", "mod x; struct Private; pub enum Span {} pub struct Once;"),
        ("agent/crates/a/src/x.rs", "pub struct Status; #[cfg(test)] mod t { pub struct Once; }"),
        ("agent/crates/b/src/lib.rs", "pub trait Status {} pub type Span = u8; struct Private;"),
    ])?;
    assert_eq!(
        violations(folder.path(), &[Crate::made_up("a", &[]), Crate::made_up("b", &[])])?,
        [
            "Span: agent/crates/a/src/lib.rs, agent/crates/b/src/lib.rs",
            "Status: agent/crates/a/src/x.rs, agent/crates/b/src/lib.rs",
        ]
    );
    Ok(())
}
