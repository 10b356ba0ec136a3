//! Prints a JSON document.

use std::io::{self, BufWriter, Write as _};

use anyhow::Result;
use serde::Serialize;

/// One line for each document keeps those of many hosts apart where srun writes them together.
pub fn print_json(document: &impl Serialize) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    // `main` knows a reader that has left by its plain I/O error.
    serde_json::to_writer(&mut out, document).map_err(io::Error::from)?;
    writeln!(out)?;
    Ok(out.flush()?)
}
