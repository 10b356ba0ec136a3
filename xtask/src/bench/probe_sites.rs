//! Finds the instructions of libcuda's exports on which the empty probes belong.

use std::fs::File;
use std::os::unix::fs::FileExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use object::{Object as _, ObjectSection as _, ObjectSymbol as _};

const BREAKPOINT: u8 = 0xcc;

/// One exported function, as its file has it.
pub struct Export {
    library: PathBuf,
    name: String,
    /// The distance from where the library is loaded.
    address: u64,
    file_offset: u64,
    code: Vec<u8>,
}

impl Export {
    pub fn read(library: &Path, name: &str) -> Result<Self> {
        let cache = object::ReadCache::new(File::open(library)?);
        let file = object::File::parse(&cache)?;
        let symbol = file.dynamic_symbols().find(|symbol| symbol.name() == Ok(name));
        let symbol = symbol.with_context(|| format!("the library lacks {name}"))?;
        let section = file.section_by_index(symbol.section_index().context("no section")?)?;
        let (section_offset, _) = section.file_range().context("the code is not in the file")?;
        let address = symbol.address();
        let file_offset = section_offset + address - section.address();
        let mut code = vec![0; symbol.size().try_into()?];
        File::open(library)?.read_exact_at(&mut code, file_offset)?;
        Ok(Self { library: library.canonicalize()?, name: name.into(), address, file_offset, code })
    }

    /// The file offsets of the breakpoints that a process has in this function, in order. Reading
    /// them there keeps the floor on the agent's instruction, whichever that is.
    pub fn breakpoints_in(&self, pid: u32) -> Result<Vec<u64>> {
        let maps = std::fs::read_to_string(format!("/proc/{pid}/maps"))?;
        let path = self.library.to_string_lossy();
        let first_mapping = maps.lines().find(|line| line.ends_with(&*path));
        let (base, _) =
            first_mapping.and_then(|line| line.split_once('-')).context("not mapped")?;
        let mut in_memory = vec![0; self.code.len()];
        let address = u64::from_str_radix(base, 16)? + self.address;
        File::open(format!("/proc/{pid}/mem"))?.read_exact_at(&mut in_memory, address)?;
        let pairs = (self.file_offset..).zip(in_memory.iter().zip(&self.code));
        let planted = pairs.filter(|(_, (now, before))| **now == BREAKPOINT && now != before);
        Ok(planted.map(|(offset, _)| offset).collect())
    }

    /// The file offset of the entry probe in a traced process.
    pub fn entry_in(&self, pid: u32) -> Result<u64> {
        let first = self.breakpoints_in(pid)?.first().copied();
        first.with_context(|| format!("{} has no probe", self.name))
    }

    /// The file offset of the conditional jump after `call *slot(%rip)` and `test %eax,%eax`.
    /// Matching bytes is enough for the benchmark's two drivers.
    pub fn exit(&self) -> Result<u64> {
        const CALL_LENGTH: usize = 6;
        const TEST_LENGTH: usize = 2;
        let is_test_and_jump = |at: &usize| {
            matches!(
                self.code[*at..],
                [0x85, 0xc0, 0x74 | 0x75, ..] | [0x85, 0xc0, 0x0f, 0x84 | 0x85, ..]
            )
        };
        let call = self.code.windows(2).position(|code| code == [0xff, 0x15]);
        let test = call.and_then(|at| (at + CALL_LENGTH..self.code.len()).find(is_test_and_jump));
        let test = test.with_context(|| format!("{} is not a wrapper", self.name))?;
        Ok(self.file_offset + (test + TEST_LENGTH) as u64)
    }
}
