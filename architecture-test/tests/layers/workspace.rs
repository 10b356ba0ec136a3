//! Reads the workspace's crates from `cargo metadata`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use cargo_metadata::{DependencyKind, MetadataCommand, Package};

pub struct Crate {
    pub name: String,
    /// The folder with its Cargo.toml, relative to the workspace's root.
    pub folder: PathBuf,
    pub may_be_published: bool,
    /// The package names of its normal and build dependencies. No rule limits dev-dependencies.
    pub dependencies: Vec<String>,
    /// The top files of its library and binaries, relative to the workspace's root.
    pub root_files: Vec<PathBuf>,
}

impl Crate {
    fn from_package(package: &Package) -> Result<Self> {
        let relative = |path: &Path| anyhow::Ok(path.strip_prefix(root())?.to_owned());
        let dependencies = package
            .dependencies
            .iter()
            .filter(|dependency| dependency.kind != DependencyKind::Development);
        let targets = package.targets.iter().filter(|target| target.is_lib() || target.is_bin());
        Ok(Self {
            name: package.name.to_string(),
            folder: relative(package.manifest_path.with_file_name("").as_std_path())?,
            // Cargo reports `publish = false` as an empty list of registries.
            may_be_published: package.publish != Some(Vec::new()),
            dependencies: dependencies.map(|dependency| dependency.name.clone()).collect(),
            root_files: targets
                .map(|target| relative(target.src_path.as_std_path()))
                .collect::<Result<_>>()?,
        })
    }

    /// A crate that exists only as input for the test of a rule.
    pub fn made_up(name: &str, dependencies: &[&str]) -> Self {
        let folder = Path::new("agent/crates").join(name.trim_start_matches("warpwatch-"));
        Self {
            name: name.to_owned(),
            root_files: vec![folder.join("src/lib.rs")],
            folder,
            may_be_published: false,
            dependencies: dependencies.iter().map(|name| (*name).to_owned()).collect(),
        }
    }
}

/// The root of the workspace that this test was built in.
pub fn root() -> &'static Path {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.parent().unwrap_or(package)
}

pub fn crates() -> Result<Vec<Crate>> {
    // `cargo xtask test` can run this program through sudo, where cargo is not on the PATH.
    let metadata =
        MetadataCommand::new().cargo_path(env!("CARGO")).current_dir(root()).no_deps().exec()?;
    metadata.packages.iter().map(Crate::from_package).collect()
}

/// Writes `(path, text)` pairs into a temporary folder, as input for the test of a rule.
pub fn made_up_files(files: &[(&str, &str)]) -> Result<tempfile::TempDir> {
    let (sh, folder) = (xshell::Shell::new()?, tempfile::tempdir()?);
    for (path, text) in files {
        sh.write_file(folder.path().join(path), text)?;
    }
    Ok(folder)
}

#[test]
fn dev_dependencies_are_left_out_and_the_others_are_read() -> Result<()> {
    let crates = crates()?;
    let uses = |user: &str, used: &str| {
        let user = crates.iter().find(|krate| krate.name == user);
        user.is_some_and(|krate| krate.dependencies.iter().any(|name| name == used))
    };
    assert!(uses("xtask", "xshell"));
    assert!(!uses("xtask", "syn"));
    Ok(())
}
