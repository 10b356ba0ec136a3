//! `warpwatch stack`: where every thread of some processes is.

use std::io::{self, Write};

use anyhow::{Context as _, Result};
use warpwatch_analysis::stack_document_lines;
use warpwatch_model::stack::StackDocument;
use warpwatch_model::text;

use crate::client::AgentFlags;
use crate::selector::SelectorFlags;

#[derive(clap::Args)]
pub struct StackFlags {
    /// Print the stacks as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    select: SelectorFlags,

    #[command(flatten)]
    agent: AgentFlags,
}

pub fn run(options: &StackFlags) -> Result<()> {
    let bytes = options.agent.control()?.post("/v1/stacks", &options.select.selector())?;
    let document: StackDocument =
        serde_json::from_slice(&bytes).context("the agent's answer cannot be read as stacks")?;
    let mut out = io::stdout().lock();
    if options.json {
        out.write_all(&bytes)?;
    } else {
        for line in stack_document_lines(&document) {
            writeln!(out, "{}", text::long_name(line.as_bytes()))?;
        }
    }
    let is_any_read = document.processes.iter().any(|process| !process.threads.is_empty());
    anyhow::ensure!(is_any_read, "no process could be read");
    Ok(())
}
