//! `cargo xtask fuzz`: runs each target in fuzz under cargo-fuzz, from seeds that the tests have.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{system, tools};

const CARGO_FUZZ: &str = "0.13";
const TARGETS: [&str; 6] =
    ["events", "elf", "python_stacks", "native_stacks", "kernel_name", "text_parsers"];

#[derive(clap::Args)]
pub struct Options {
    /// How long to run each target
    #[arg(long, default_value_t = 180)]
    seconds: u32,
    /// Run only this target
    #[arg(value_parser = TARGETS)]
    target: Option<String>,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    system::install(sh, &[system::BUILD_PACKAGES, &["g++"]].concat())?;
    let tool = tools::cached(sh, "cargo-fuzz", CARGO_FUZZ, |folder| {
        Ok(cmd!(sh, "cargo install cargo-fuzz@^{CARGO_FUZZ} --root {folder}").run()?)
    })?;
    let limit = format!("-max_total_time={}", options.seconds);
    let seeds = sim::seeds::all()?;
    for target in TARGETS {
        if options.target.as_ref().is_none_or(|only| only == target) {
            let own = seeds.iter().filter(|seeds| seeds.target == target);
            for (number, seed) in own.flat_map(|seeds| &seeds.inputs).enumerate() {
                sh.write_file(format!("fuzz/corpus/{target}/seed-{number}"), seed)?;
            }
            // Sanitizers need nightly Rust, and the code under test has no unsafe.
            cmd!(sh, "{tool}/bin/cargo-fuzz run --sanitizer none {target} -- {limit} -timeout=2")
                .run()?;
        }
    }
    Ok(())
}
