//! `cargo xtask fuzz`: runs each target in fuzz under cargo-fuzz, from seeds that the tests have.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{system, tools};

const CARGO_FUZZ: &str = "0.13";
const KERNEL_LOG: &str = "4,1,2,-;NVRM: Xid (PCI:0000:3b:00): 79, pid=7
[1.5] NVRM: GPU at PCI:0000:3b:00: GPU-a0a0a0a0-a0a0-a0a0-a0a0-a0a0a0a0a0a0
node kernel: NVRM: The NVIDIA GPU 0000:3b:00.0\\x0aNVRM: fallen off the bus";
const RECORD: &str =
    r#"{"type":"kernel","name":"void a<b>(c)","device":0,"duration_ns":1,"metrics":{"power":1}}"#;

#[derive(clap::Args)]
pub struct Options {
    /// How long to run each target
    #[arg(long, default_value_t = 180)]
    seconds: u32,
    /// Run only this target
    target: Option<String>,
}

type Seeds = Vec<Vec<u8>>;

fn seeds(sh: &Shell) -> Result<[(&'static str, Seeds); 4]> {
    let (id, uid) = ("ab".repeat(32), "0f0f0f0f_1111_2222_3333_444444444444");
    let paths =
        sh.read_file("agent/tests/data/cgroups.txt")?.replace("<C>", &id).replace("<P_>", uid);
    let paths = paths.lines().filter_map(|row| Some(format!("0::{}", row.split(' ').next()?)));
    let texts = paths.chain([
        KERNEL_LOG.to_owned(),
        RECORD.to_owned(),
        sh.read_file("agent/tests/data/rbln-smi.json")?,
    ]);
    // One call of each kind, as an allocation or a lookup that succeeded would be.
    let calls = (0..=u8::MAX).map(|api| [&[1, api, 1][..], &[0; 85]].concat().repeat(3));
    let names = ["_ZN3sim4gemmILi128EEEvPKfS2_Pf", "_ZN12_GLOBAL__N_1L1kB3abiEv"];
    Ok([
        ("events", calls.collect()),
        ("elf", vec![sh.read_binary_file(sim::libcuda())?]),
        ("kernel_name", names.map(Vec::from).into()),
        ("text_parsers", texts.map(Vec::from).collect()),
    ])
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    system::install(sh, &[system::BUILD_PACKAGES, &["g++"]].concat())?;
    let tool = tools::cached(sh, "cargo-fuzz", CARGO_FUZZ, |folder| {
        Ok(cmd!(sh, "cargo install cargo-fuzz@^{CARGO_FUZZ} --root {folder}").run()?)
    })?;
    let limit = format!("-max_total_time={}", options.seconds);
    for (target, seeds) in seeds(sh)? {
        if options.target.as_ref().is_none_or(|only| only == target) {
            for (number, seed) in seeds.iter().enumerate() {
                sh.write_file(format!("fuzz/corpus/{target}/seed-{number}"), seed)?;
            }
            // Sanitizers need nightly Rust, and the code under test has no unsafe.
            cmd!(sh, "{tool}/bin/cargo-fuzz run --sanitizer none {target} -- {limit} -timeout=2")
                .run()?;
        }
    }
    Ok(())
}
