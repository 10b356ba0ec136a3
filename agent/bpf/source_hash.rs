//! Ties the committed probe objects to their source. The probes crate's build script and
//! `cargo xtask build-ebpf` both include this file.

use std::path::Path;
use std::{fs, io};

use sha2::{Digest as _, Sha256};

/// Paths are relative to the workspace.
pub const FILE: &str = "agent/bpf/source.sha256";
pub const SOURCES: [&str; 2] = ["agent-common/src", "agent-ebpf/src"];

pub fn compute(workspace: &Path) -> io::Result<String> {
    let mut hasher = Sha256::new();
    for folder in SOURCES {
        let mut files = fs::read_dir(workspace.join(folder))?
            .map(|entry| Ok(entry?.path()))
            .collect::<io::Result<Vec<_>>>()?;
        files.retain(|file| file.extension() == Some("rs".as_ref()));
        files.sort();
        for file in files {
            // A checkout with CRLF line ends is the same source.
            hasher.update(fs::read_to_string(file)?.replace("\r\n", "\n"));
        }
    }
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect::<String>() + "\n")
}
