//! A BPF program that does nothing: the floor for what a uprobe costs.

use std::io::{BufRead as _, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, ensure};
use sim::Process;

/// Attaches with `multi` or `classic` links. The probes last as long as the process does.
pub fn attach(links: &str, library: &Path, file_offsets: &[u64]) -> Result<Process> {
    let mut command = Command::new(sim::empty_probe());
    command.arg(links).arg(library).args(file_offsets.iter().map(u64::to_string));
    let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
    let mut output = BufReader::new(process.0.stdout.take().context("no output")?);
    ensure!(output.read_line(&mut String::new())? > 0, "the empty probe was not attached");
    Ok(process)
}
