//! Holds the layouts and the line tables to each real interpreter.

use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use sim::{Caller, KNOWN_PYTHONS, Outside, cpython};

use super::{interpreter, lines};
use crate::address_space::LiveAddressSpace;
use crate::process_folder::ProcessFolder;

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

#[test]
#[ignore = "needs root, every CPython"]
fn the_stack_readers_offsets_are_those_of_each_pythons_own_headers() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let program = folder.path().join("offsets");
    for version in KNOWN_PYTHONS {
        let headers = Outside::Pythons.path().join(format!("{version}/include/python{version}"));
        let mut compiler = Command::new("cc");
        compiler.arg("-I").arg(headers).arg(sim::c_source().join("python_offsets.c"));
        output_of(compiler.arg("-o").arg(&program))?;

        // From 3.13 the offsets come from a table in the running interpreter.
        let python =
            Caller::spawn(Command::new(cpython(version)).args(["-uc", "print(); input()"]))?;
        let process = ProcessFolder::of_child(python.pid())?;
        let found = interpreter::find(&LiveAddressSpace::open(&process)?, process.program_address);
        let found = found.map_err(anyhow::Error::msg)?.context("no interpreter")?;
        assert_eq!(found.version.to_string(), version);
        assert_eq!(format!("{:?}", found.layout), output_of(&mut Command::new(&program))?);
    }
    Ok(())
}

/// For each code object of a large module, prints its first line, its table, and the line of each
/// instruction.
const LIST_LINES: &str = "
import argparse, dis, json
def lines(code):
    if hasattr(code, 'co_lines'):
        return [line for start, end, line in code.co_lines() for _ in range(start, end, 2)]
    starts = dict(dis.findlinestarts(code))
    return [starts[max(s for s in starts if s <= at)] for at in range(0, len(code.co_code), 2)]
pending = [compile(open(argparse.__file__).read(), '', 'exec')]
for code in pending:
    pending += [inner for inner in code.co_consts if hasattr(inner, 'co_code')]
    table = code.co_linetable if hasattr(code, 'co_linetable') else code.co_lnotab
    print(json.dumps([code.co_firstlineno, list(table), lines(code)]))
";

#[test]
#[ignore = "needs every CPython"]
fn a_stack_has_the_line_that_python_gives_each_instruction_of_a_large_module() -> Result<()> {
    for version in KNOWN_PYTHONS {
        let minor = version[2..].trim_end_matches('t').parse()?;
        let mut instructions = 0;
        for code in output_of(Command::new(cpython(version)).args(["-c", LIST_LINES]))?.lines() {
            let (first_line, table, expected): (i32, Vec<u8>, Vec<Option<u32>>) =
                serde_json::from_str(code)?;
            for (line, offset) in expected.into_iter().zip((0..).step_by(2)) {
                // A module's first instruction is on line 0, which is no line.
                let line = line.filter(|line| *line != 0);
                assert_eq!(lines::line_at(minor, &table, first_line, offset), line, "{version}");
                instructions += 1;
            }
        }
        assert!(instructions > 5000, "{version}");
    }
    Ok(())
}
