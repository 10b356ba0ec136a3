//! Custom metrics.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use sim::{Agent, Caller, Outside};

use crate::rig::{ATTACHED, Rig, await_log, await_sums, isolated, run};

const DURATION: &str = "kind = 'duration'\nallow-return-probe = true";

/// Five lines, and then `more`.
fn table(name: &str, library: &str, symbol: &str, more: &str) -> String {
    format!(
        "[[custom-metric]]\nname = '{name}'\nhelp = 'Help.'\nlibrary = '{library}'\nsymbol = '{symbol}'\n{more}\n"
    )
}

fn command(rig: &Rig, tables: &str) -> Result<Command> {
    std::fs::write(rig.path("config.toml"), tables)?;
    let mut command = rig.command(&[]);
    command.arg("--config").arg(rig.path("config.toml"));
    Ok(command)
}

pub fn agent(rig: &Rig, tables: &str) -> Result<Agent> {
    rig.start(&mut command(rig, tables)?)
}

/// A library that has the section by which Go's linker marks its output.
fn go_library(rig: &Rig) -> Result<std::path::PathBuf> {
    let library = rig.path("libgo.so");
    std::fs::write(rig.path("mark"), "\u{ff} Go buildinf:")?;
    let section = format!(".go.buildinfo={}", rig.path("mark").display());
    run(Command::new("objcopy")
        .args(["--add-section", &section])
        .arg(sim::collective_library())
        .arg(&library))?;
    Ok(library)
}

#[test]
#[ignore = "needs root; depends on the kernel"]
fn each_kind_is_measured_in_a_library_that_is_found_by_its_name() -> Result<()> {
    isolated(|rig| {
        let driver = rig.host_libcuda()?;
        let library = rig.install(&sim::collective_library(), "job/libcollective.so.1")?;
        let tables = [
            ("custom_calls_total", "allReduce", "kind = 'calls'"),
            ("custom_elements_total", "allReduce", "kind = 'sum'\nargument = 0"),
            (
                "custom_roots_total",
                "allReduce",
                "kind = 'sum'\nargument = 1\nargument-type = 'i32'",
            ),
            ("custom_last", "allReduce", "kind = 'histogram'\nargument = 8\nbuckets = [10, 1000]"),
            ("custom_barrier_seconds", "barrier", &format!("{DURATION}\nbuckets = [0.015, 60]")),
        ];
        let tables =
            tables.map(|(name, symbol, more)| table(name, "libcollective.so", symbol, more));
        let agent = agent(rig, &tables.concat())?;
        let mut caller = Caller::with_library(&driver)?;
        caller.open(&library)?;
        agent.await_sum(ATTACHED, 2.0)?.expect("custom_calls_total", None)?;

        caller.call(3, "allReduce 0x100000000 0xdead00000002 0 0 0 0 0 0 10")?;
        caller.call(1, "allReduce 5 -1 0 0 0 0 0 0 11")?;
        caller.call(1, "barrier 20000000 2")?;
        let page = await_sums(
            &agent,
            &[
                ("custom_calls_total", 4.0),
                ("custom_elements_total", 3.0 * 4_294_967_296.0 + 5.0),
                ("custom_roots_total", 6.0),
                ("custom_last_bucket le=10", 3.0),
                ("custom_last_sum", 41.0),
                ("custom_barrier_seconds_bucket le=0.015", 0.0),
                ("custom_barrier_seconds_count", 3.0),
                // The driver call inside keeps its own return probe.
                ("gpu_workload_call_duration_seconds_count operation=sync", 1.0),
            ],
        )?;
        assert!(page.sum("custom_barrier_seconds_sum") >= Some(0.12));
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn go_code_that_is_met_later_gets_no_return_probe() -> Result<()> {
    isolated(|rig| {
        let (driver, library) = (rig.host_libcuda()?, go_library(rig)?);
        let tables = table("custom_seconds", "libgo.so", "barrier", DURATION)
            + &table("custom_calls_total", "libgo.so", "barrier", "kind = 'calls'");
        let agent = agent(rig, &tables)?;
        let mut caller = Caller::with_library(&driver)?;
        caller.open(&library)?;
        agent.await_sum(ATTACHED, 2.0)?;
        caller.call(1, "barrier 0 0")?;
        agent.await_sum("custom_calls_total", 1.0)?.expect("custom_seconds_count", None)?;
        await_log(&agent, "has Go code")
    })
}

#[test]
fn a_bad_or_clashing_definition_is_refused_with_its_line() -> Result<()> {
    let rig = Rig::new()?;
    let (go, plain) = (go_library(&rig)?, sim::collective_library());
    let with = |name, more| table(name, "liba.so", "f", more);
    let good = with("a_total", "kind = 'calls'");
    for (tables, line, cause) in [
        (good.repeat(2), 8, "defined twice"),
        (with("gpu_up", DURATION), 2, "clash"),
        (with("a_count", DURATION), 2, "clash"),
        (with("a-b_total", "kind = 'calls'"), 2, "letters, digits"),
        (with("a", "kind = 'calls'"), 2, "_total"),
        (with("a", "kind = 'gauge'"), 6, "unknown variant"),
        (with("a", ""), 1, "missing field `kind`"),
        (with("a_total", "kind = 'calls'\nargumnet = 1"), 7, "unknown field"),
        (with("a_total", "kind = 'sum'"), 1, "needs an argument"),
        (with("a_total", "kind = 'sum'\nargument = 9"), 7, "0 to 8"),
        (with("a", "kind = 'histogram'\nargument = 0\nbuckets = [2, 1]"), 8, "rising"),
        (with("a", "kind = 'duration'"), 6, "allow-return-probe"),
        (table("a", "liba.so", "_ZN1a1bEv", DURATION), 5, "C++"),
        (table("a", go.to_str().unwrap(), "barrier", DURATION), 5, "Go code"),
        (table("a", plain.to_str().unwrap(), "absent", DURATION), 5, "exports no function"),
        (table("a", "lib/liba.so", "f", DURATION), 4, "absolute path"),
    ] {
        let output = command(&rig, &tables)?.output()?;
        let message = String::from_utf8(output.stderr)?;
        assert_eq!((output.status.code(), message.lines().count()), (Some(2), 1), "{message}");
        assert!(message.contains(&format!("line {line}:")) && message.contains(cause), "{message}");
    }
    Ok(())
}

/// Without a communicator each call fails at once, which the probes at its entry do not mind.
#[test]
#[ignore = "needs root, NVIDIA's files"]
fn the_example_counts_calls_of_nvidias_real_nccl() -> Result<()> {
    isolated(|rig| {
        let example = std::fs::read_to_string(
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/nccl.toml"),
        )?;
        let nccl = Outside::Nccl.path();
        let header = std::fs::read_to_string(nccl.parent().unwrap().join("../include/nccl.h"))?;
        let agent = agent(rig, &example)?;
        let mut caller = Caller::with_library(&rig.install(&nccl, "libnccl.so.2")?)?;
        agent.await_sum(ATTACHED, 1.0)?;

        let tables = example.parse::<toml::Table>()?;
        let tables = tables["custom-metric"].as_array().unwrap();
        let text = |table: &toml::Value, key| table[key].as_str().unwrap().to_owned();
        let sums: Vec<_> = tables.iter().filter(|table| text(table, "kind") == "sum").collect();
        assert_eq!(2 * sums.len(), tables.len());
        for table in sums {
            let (symbol, name) = (text(table, "symbol"), text(table, "name"));
            let parameters = header
                .split_once(&format!(" {symbol}(const"))
                .or(header.split_once(&format!(" {symbol}(void")));
            let count =
                parameters.unwrap().1.split(',').position(|parameter| parameter.contains("size_t"));
            caller.ask(&format!("call 2 {symbol} {}500", "0 ".repeat(count.unwrap())))?;
            await_sums(&agent, &[(&name, 1000.0), (&name.replace("elements", "calls"), 2.0)])?;
        }
        Ok(())
    })
}
