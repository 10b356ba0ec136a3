//! Builds the agent.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::system;

pub fn target_dir(sh: &Shell) -> PathBuf {
    sh.current_dir().join(sh.var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// Builds a release agent that needs only glibc. A wholly static one could not load NVML. Every
/// task uses this one build, since a second kind would compile libbpf and the agent again.
pub fn release_agent(sh: &Shell) -> Result<PathBuf> {
    system::install(sh, system::BUILD_PACKAGES)?;
    let library_dir = cmd!(sh, "pkg-config --variable=libdir libelf").read()?;
    let mut link_arguments = Vec::new();
    if cmd!(sh, "pkg-config --static --libs libelf").read()?.contains("-lzstd") {
        system::install(sh, &["libzstd-dev"])?;
        link_arguments.push(format!("-Clink-arg={library_dir}/libzstd.a"));
    }
    cmd!(sh, "cargo rustc --locked --release --package warpwatch --bin warpwatch --features static -- {link_arguments...}")
        .env("LIBBPF_SYS_LIBRARY_PATH", library_dir)
        .run()?;
    Ok(target_dir(sh).join("release/warpwatch"))
}

/// Builds the program that stores made-up records of jobs.
pub fn history_filler(sh: &Shell) -> Result<PathBuf> {
    cmd!(sh, "cargo build --locked --release --package warpwatch-store --example fill_history")
        .run()?;
    Ok(target_dir(sh).join("release/examples/fill_history"))
}
