//! Finds where in a library to attach. The file may be a tenant's, so it is read in bounded
//! pieces, and never mapped, loaded or run.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::fs::File;
use std::io::{Read, Seek};
use std::ops::Range;

use anyhow::{Context as _, Result, ensure};
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader as _, ProgramHeader as _, SectionHeader as _, Sym as _};
use object::{LittleEndian, ReadCache, ReadRef};

use crate::probe_sites::{self, FunctionSites, MAX_CODE_BYTES, PROLOGUE_BYTES};
use crate::symbol_search::SymbolSections;

const LE: LittleEndian = LittleEndian;
/// libcuda's headers, symbols and names come to less than 100 KiB, and libtorch's to some MiB.
const READ_BUDGET: u64 = 16 << 20;
const LONGEST_NAME: usize = 1024;
const MAX_IMPORTS: usize = 4096;
const GO_SECTIONS: [&str; 3] = [".go.buildinfo", ".gopclntab", ".note.go.buildid"];

/// The wanted functions that a file exports.
pub struct Exports {
    pub sites: HashMap<String, FunctionSites>,
    /// Go moves its stacks, and dies when it finds a return probe's address on one.
    pub is_go: bool,
}

pub fn exports(file: &File, wanted: &HashSet<&str>) -> Result<Exports> {
    // A framework's exports alone can be over the budget.
    if wanted.is_empty() {
        return Ok(Exports { sites: HashMap::new(), is_go: false });
    }
    find(&ReadCache::new(file), wanted)
}

/// What a library takes from others, and the text that it has for looking things up.
pub(crate) struct Imports {
    pub symbols: HashSet<String>,
    /// The `.rodata` section, or `None` if that is larger than was asked for.
    pub constants: Option<Vec<u8>>,
}

pub(crate) fn imports(file: &File, max_constant_bytes: u64) -> Result<Imports> {
    let data = BudgetedReader { data: &ReadCache::new(file), bytes_left: &Cell::new(READ_BUDGET) };
    let header = FileHeader64::<LittleEndian>::parse(data)?;
    let sections = header.sections(LE, data)?;
    let symbols = sections.symbols(LE, data, elf::SHT_DYNSYM)?;
    let names = sections.section(symbols.string_section())?.data(LE, data)?;
    let undefined = symbols.iter().filter(|symbol| symbol.is_undefined(LE)).take(MAX_IMPORTS);
    let symbols = undefined.filter_map(|symbol| name_at(names, symbol.st_name(LE)));

    let section_names =
        sections.section(header.section_strings_index(LE, data)?)?.data(LE, data)?;
    let rodata = sections
        .iter()
        .find(|section| name_at(section_names, section.sh_name(LE)) == Some(".rodata"));
    let constants = match rodata {
        Some(section) if section.sh_size(LE) > max_constant_bytes => None,
        Some(section) => Some(section.data(LE, data)?.to_vec()),
        None => Some(Vec::new()),
    };
    Ok(Imports { symbols: symbols.map(str::to_owned).collect(), constants })
}

/// Parses the file from any source of bytes, which lets the fuzzer call it too.
pub fn find<'a>(data: impl ReadRef<'a>, wanted: &HashSet<&str>) -> Result<Exports> {
    let data = BudgetedReader { data, bytes_left: &Cell::new(READ_BUDGET) };
    let header = native_header(data)?;
    let sections = header.sections(LE, data)?;
    let symbols = sections.symbols(LE, data, elf::SHT_DYNSYM)?;
    let names = sections.section(symbols.string_section()).context("it has no dynamic symbols")?;
    let names = names.data(LE, data)?;
    let segments = header.program_headers(LE, data)?;

    // A name is decoded only once, however many symbols have it.
    let functions: HashMap<_, _> = symbols
        .iter()
        .filter(|symbol| symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(LE))
        .filter_map(|symbol| {
            Some((name_at(names, symbol.st_name(LE)).filter(|name| wanted.contains(name))?, symbol))
        })
        .collect();
    let sites = functions.into_iter().filter_map(|(name, symbol)| {
        Some((name.to_owned(), FunctionCode::read(data, segments, symbol, MAX_CODE_BYTES)?.sites()))
    });
    let sites = sites.collect();
    let section_names = header
        .section_strings_index(LE, data)
        .and_then(|index| sections.section(index)?.data(LE, data));
    let section_names = section_names.unwrap_or_default();
    let is_go = sections
        .iter()
        .filter_map(|section| name_at(section_names, section.sh_name(LE)))
        .any(|name| GO_SECTIONS.contains(&name));
    Ok(Exports { sites, is_go })
}

/// The wanted functions that a file defines, whether it exports them or only `.symtab` has them.
/// Each name has to start with `prefix`, and may have one `*`. Up to `max_bytes` of each function are read.
pub(crate) fn search<'w>(
    mut file: impl Read + Seek + Clone,
    prefix: &str,
    wanted: &HashSet<&'w str>,
    max_bytes: u64,
) -> Result<HashMap<&'w str, FunctionCode>> {
    let cache = ReadCache::new(file.clone());
    let data = BudgetedReader { data: &cache, bytes_left: &Cell::new(READ_BUDGET) };
    let header = native_header(data)?;
    let sections = header.sections(LE, data)?;
    let segments = header.program_headers(LE, data)?;
    let extent = |section: &SectionHeader64<LittleEndian>| {
        section.sh_offset(LE)..section.sh_offset(LE).saturating_add(section.sh_size(LE))
    };
    let mut functions = HashMap::new();
    for kind in [elf::SHT_DYNSYM, elf::SHT_SYMTAB] {
        let Some(symbols) = sections.iter().find(|section| section.sh_type(LE) == kind) else {
            continue;
        };
        let names = sections.section(symbols.link(LE))?;
        let table = SymbolSections { symbols: extent(symbols), names: extent(names) };
        for (name, symbol) in table.functions(&mut file, prefix, wanted)? {
            functions.entry(name).or_insert(symbol);
        }
        if functions.len() == wanted.len() {
            break;
        }
    }
    let read =
        |(name, symbol)| Some((name, FunctionCode::read(data, segments, &symbol, max_bytes)?));
    Ok(functions.into_iter().filter_map(read).collect())
}

/// The start of a function.
pub(crate) struct FunctionCode {
    pub file_offset: u64,
    size: u64,
    bytes: Vec<u8>,
}

impl FunctionCode {
    fn read<'a>(
        data: impl ReadRef<'a>,
        segments: &[ProgramHeader64<LittleEndian>],
        symbol: &Sym64<LittleEndian>,
        max_bytes: u64,
    ) -> Option<Self> {
        let mut code = segments.iter().filter(|segment| {
            segment.p_type(LE) == elf::PT_LOAD && segment.p_flags(LE).contains(elf::PF_X)
        });
        let file_offset = code.find_map(|segment| {
            let inside = symbol.st_value(LE).checked_sub(segment.p_vaddr(LE));
            inside
                .filter(|inside| *inside < segment.p_filesz(LE))?
                .checked_add(segment.p_offset(LE))
        })?;
        let rest = data.len().ok()?.checked_sub(file_offset).filter(|rest| *rest > 0)?;
        let size = symbol.st_size(LE);
        let length = size.clamp(PROLOGUE_BYTES, max_bytes).min(rest);
        Some(Self {
            file_offset,
            size,
            bytes: data.read_bytes_at(file_offset, length).ok()?.to_vec(),
        })
    }

    pub fn sites(&self) -> FunctionSites {
        probe_sites::find(&self.bytes, self.file_offset, self.size)
    }

    /// As much of its code as was read.
    pub fn start(&self) -> &[u8] {
        self.whole().unwrap_or(&self.bytes)
    }

    /// All its code, if that much was read.
    pub fn whole(&self) -> Option<&[u8]> {
        self.bytes.get(..self.size.try_into().ok()?)
    }
}

fn native_header<'a>(data: impl ReadRef<'a>) -> Result<&'a FileHeader64<LittleEndian>> {
    let header =
        FileHeader64::<LittleEndian>::parse(data).context("it is not a 64-bit ELF file")?;
    let machine = if cfg!(target_arch = "x86_64") { elf::EM_X86_64 } else { elf::EM_AARCH64 };
    ensure!(
        header.endian().is_ok() && header.e_machine(LE) == machine,
        "it is for another architecture"
    );
    Ok(header)
}

/// The search for the terminator is bounded, because a file could have many names that each run to
/// the end of a large table.
fn name_at(table: &[u8], offset: u32) -> Option<&str> {
    let rest = table.get(offset as usize..)?;
    CStr::from_bytes_until_nul(&rest[..rest.len().min(LONGEST_NAME)]).ok()?.to_str().ok()
}

/// Refuses reads beyond a total size, whatever sizes the file claims.
#[derive(Clone, Copy)]
struct BudgetedReader<'a, R> {
    data: R,
    bytes_left: &'a Cell<u64>,
}

impl<'a, R: ReadRef<'a>> ReadRef<'a> for BudgetedReader<'_, R> {
    fn len(self) -> Result<u64, ()> {
        self.data.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.bytes_left.set(self.bytes_left.get().checked_sub(size).ok_or(())?);
        self.data.read_bytes_at(offset, size)
    }

    /// Names are read from a table that is in memory already.
    fn read_bytes_at_until(self, _: Range<u64>, _: u8) -> Result<&'a [u8], ()> {
        Err(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(sim::seeded())]

        #[test]
        fn a_damaged_file_gives_no_point_outside_it(damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..200)) {
            let mut bytes = std::fs::read(sim::libcuda()).unwrap();
            for (index, byte) in damage {
                *index.get_mut(&mut bytes) = byte;
            }
            if let Ok(found) = find(bytes.as_slice(), &["cuLaunchKernel", "cuMemcpy"].into()) {
                prop_assert!(found.sites.values().flat_map(FunctionSites::all).all(|site| site.file_offset < bytes.len() as u64));
            }
        }
    }
}
