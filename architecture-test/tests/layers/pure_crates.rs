//! Rule: the model, the engine and the analysis compute only from their arguments, so that any
//! run of them can be replayed in a test.
//!
//! The compiler and clippy enforce that. This file checks that they are told to, and that no
//! dependency brings in the I/O that clippy would refuse.

use std::path::Path;

use anyhow::{Context as _, Result};
use syn::punctuated::Punctuated;
use toml::{Table, Value};

use crate::modules;
use crate::report::assert_no_violations;
use crate::workspace::{self, Crate};

const PURE_CRATES: &[&str] = &["warpwatch-model", "warpwatch-engine", "warpwatch-analysis"];

/// What a pure crate may depend on. None of these does I/O unless it is given a reader or writer.
const PURE_LIBRARIES: &[&str] = &[
    "agent-common",
    "anyhow",
    "bytemuck",
    "cpp_demangle",
    "flate2",
    // Only its patterns are used, and not its walk of folders.
    "glob",
    "humantime",
    "lru",
    "rustc-hash",
    "serde",
    "serde_json",
    "sha2",
    "strum",
    "warpwatch-model",
];

/// The commonest ways to reach files, sockets, processes, threads, the environment, clocks and
/// the terminal, each with the list in clippy.toml that must have it.
const MUST_BE_DISALLOWED: &[(&str, &str)] = &[
    ("disallowed-types", "std::fs::File"),
    ("disallowed-methods", "std::fs::read_to_string"),
    ("disallowed-methods", "std::path::Path::exists"),
    ("disallowed-types", "std::net::TcpStream"),
    ("disallowed-types", "std::os::unix::net::UnixStream"),
    ("disallowed-types", "std::process::Command"),
    ("disallowed-methods", "std::thread::spawn"),
    ("disallowed-methods", "std::env::var"),
    ("disallowed-methods", "std::time::Instant::now"),
    ("disallowed-methods", "std::time::SystemTime::now"),
    ("disallowed-macros", "std::println"),
];

fn violations(workspace: &Path, krate: &Crate) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for used in krate.dependencies.iter().filter(|used| !PURE_LIBRARIES.contains(&used.as_str())) {
        found.push(format!("{} depends on {used}, which is not in PURE_LIBRARIES", krate.name));
    }
    for file in &krate.root_files {
        if !forbids_unsafe_code(&modules::parse(workspace, file)?) {
            found.push(format!("{} lacks #![forbid(unsafe_code)]", file.display()));
        }
    }
    let file = krate.folder.join("clippy.toml");
    let missing = missing_clippy_settings(workspace, &file)?;
    found.extend(missing.iter().map(|setting| format!("{} lacks {setting}", file.display())));
    Ok(found)
}

fn forbids_unsafe_code(file: &syn::File) -> bool {
    let parse_lints = Punctuated::<syn::Path, syn::Token![,]>::parse_terminated;
    let forbids = file.attrs.iter().filter(|attribute| attribute.path().is_ident("forbid"));
    forbids
        .filter_map(|attribute| attribute.parse_args_with(parse_lints).ok())
        .flatten()
        .any(|lint| lint.is_ident("unsafe_code"))
}

fn missing_clippy_settings(workspace: &Path, file: &Path) -> Result<Vec<String>> {
    let settings = read_toml(&workspace.join(file))?;
    let list = |key: &str| settings.get(key).and_then(Value::as_array).into_iter().flatten();
    let mut missing = Vec::new();
    for (key, path) in MUST_BE_DISALLOWED {
        if !list(key).any(|entry| disallowed_path(entry) == Some(path)) {
            missing.push(format!("{path} in {key}"));
        }
    }
    // Clippy reads only the nearest clippy.toml, so a crate's own must repeat the workspace's.
    for (key, value) in read_toml(&workspace.join("clippy.toml"))? {
        let is_repeated = match value.as_array() {
            Some(entries) => entries.iter().all(|entry| list(&key).any(|own| own == entry)),
            None => settings.get(&key) == Some(&value),
        };
        if !is_repeated {
            missing.push(format!("what the workspace's clippy.toml has in {key}"));
        }
    }
    Ok(missing)
}

/// Clippy takes an entry as a path alone, or as a table with a path and a reason.
fn disallowed_path(entry: &Value) -> Option<&str> {
    entry.get("path").unwrap_or(entry).as_str()
}

fn read_toml(file: &Path) -> Result<Table> {
    let text = std::fs::read_to_string(file)
        .with_context(|| format!("{} is needed: copy a pure crate's", file.display()))?;
    text.parse().with_context(|| format!("cannot parse {}", file.display()))
}

#[test]
fn the_pure_crates_cannot_do_io() -> Result<()> {
    let crates = workspace::crates()?;
    let mut found = Vec::new();
    for name in PURE_CRATES {
        match crates.iter().find(|krate| krate.name == *name) {
            Some(krate) => found.extend(violations(workspace::root(), krate)?),
            None => found.push(format!("{name} is in PURE_CRATES, but not in the workspace")),
        }
    }
    assert_no_violations(
        &found,
        "Do the I/O in a collector or in the `warpwatch` package, and pass the result in as data. \
         That includes the time. If a new library uses no file, socket, thread or clock, add it \
         to PURE_LIBRARIES in architecture-test/tests/layers/pure_crates.rs.",
    );
    Ok(())
}

#[test]
fn an_io_library_allowed_unsafe_code_and_a_weak_clippy_file_are_found() -> Result<()> {
    let weak = "disallowed-types = ['std::fs::File', { path = 'std::net::TcpStream' }]";
    let folder = workspace::made_up_files(&[
        ("clippy.toml", "allow-unwrap-in-tests = true\ndisallowed-types = ['a::B']"),
        ("agent/crates/a/clippy.toml", weak),
        ("agent/crates/a/src/lib.rs", "#![deny(unsafe_code)] #![forbid(missing_docs)]"),
        ("agent/crates/b/src/lib.rs", "#![forbid(missing_docs, unsafe_code)]"),
    ])?;
    let found = violations(folder.path(), &Crate::made_up("a", &["serde", "libc"]))?.join("\n");
    for expected in [
        "a depends on libc",
        "lib.rs lacks #![forbid(unsafe_code)]",
        "lacks std::time::Instant::now in disallowed-methods",
        "has in allow-unwrap-in-tests",
        "has in disallowed-types",
    ] {
        assert!(found.contains(expected), "{expected} is not in {found}");
    }
    for allowed in ["serde", "std::fs::File", "TcpStream"] {
        assert!(!found.contains(allowed), "{allowed} is in {found}");
    }

    let without_clippy_file = Crate::made_up("b", &[]);
    let root_file = modules::parse(folder.path(), &without_clippy_file.root_files[0])?;
    assert!(forbids_unsafe_code(&root_file));
    assert!(violations(folder.path(), &without_clippy_file).is_err());
    Ok(())
}
