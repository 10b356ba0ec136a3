//! Refuses to embed probe objects that are older than their source.

#[path = "../../bpf/source_hash.rs"]
mod source_hash;

use std::path::Path;

fn main() -> std::io::Result<()> {
    let workspace = Path::new("../../..");
    for input in source_hash::SOURCES.into_iter().chain([source_hash::FILE]) {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    let recorded = std::fs::read_to_string(workspace.join(source_hash::FILE))?;
    if recorded.trim() != source_hash::compute(workspace)?.trim() {
        println!(
            "cargo::error=the probes' source has changed since agent/bpf was built. \
             Run: cargo xtask build-ebpf"
        );
    }
    Ok(())
}
