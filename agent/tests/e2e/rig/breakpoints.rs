//! Finds the kernel's breakpoints in a process's memory. Where there is none, nothing traps.

use std::os::unix::fs::FileExt as _;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use object::{Object as _, ObjectSymbol as _};
use procfs::process::{MMapPath, MemoryMap, Process};

/// The file offsets at which the process's copy of this library's code differs from the file.
fn breakpoints(pid: u32, library: &Path) -> Result<Vec<u64>> {
    let maps = Process::new(pid.cast_signed())?.maps()?;
    let is_code = |map: &&MemoryMap| {
        map.perms.as_str().contains('x') && map.pathname == MMapPath::Path(library.into())
    };
    let code = maps.iter().find(is_code).context("the library is not mapped")?;
    let size = (code.address.1 - code.address.0) as usize;
    let (mut in_memory, mut on_disk) = (vec![0; size], vec![0; size]);
    std::fs::File::open(format!("/proc/{pid}/mem"))?
        .read_exact_at(&mut in_memory, code.address.0)?;
    let length = std::fs::File::open(library)?.read_at(&mut on_disk, code.offset)?;
    let changed = (0..length).filter(|index| in_memory[*index] != on_disk[*index]);
    Ok(changed.map(|index| code.offset + index as u64).collect())
}

pub fn has_breakpoints(pid: u32, library: &Path) -> Result<bool> {
    Ok(!breakpoints(pid, library)?.is_empty())
}

/// Waits until each of these functions has this many breakpoints in the process. The simulator's
/// code has the same addresses as offsets.
pub fn await_breakpoints(pid: u32, library: &Path, expected: &[(&str, usize)]) -> Result<()> {
    let bytes = std::fs::read(library)?;
    let file = object::File::parse(bytes.as_slice())?;
    sim::eventually(|| {
        let found = breakpoints(pid, library)?;
        for (name, expected) in expected {
            let symbol = file.dynamic_symbols().find(|symbol| symbol.name() == Ok(name));
            let code = symbol.map(|symbol| symbol.address()..symbol.address() + symbol.size());
            let code = code.with_context(|| format!("no function {name}"))?;
            let count = found.iter().filter(|offset| code.contains(offset)).count();
            ensure!(count == *expected, "{name} has {count} breakpoints in process {pid}");
        }
        Ok(())
    })
}
